"""Adapters for programs written for other loaders. Each imports its framework only when it is used."""
