"""Pictures and pages of the data and its failures, for the command line and for notebooks."""
