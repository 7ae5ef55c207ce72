"""Records of what went wrong."""
