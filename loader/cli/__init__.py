"""The `runflat` command. docs/command-line.md is the reference."""
