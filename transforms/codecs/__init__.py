"""From image files to pixels, and the basic passes over those."""
