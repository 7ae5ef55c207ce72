"""Failures and statistics as HTML, for `runflat report` and for notebooks."""
