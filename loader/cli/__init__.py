"""The `runflat` command."""
