"""Looking at a user's loader without disturbing it."""
