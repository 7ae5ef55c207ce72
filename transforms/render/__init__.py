"""The pending image, and the passes that turn it into pixels."""
