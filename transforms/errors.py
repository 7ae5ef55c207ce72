class DecodeError(ValueError):
    """An image file is damaged, cut short, too large, or not in a known format."""


class ChainError(ValueError):
    """The steps cannot work as they are arranged, whatever the sample."""


class AnnotationError(ValueError):
    """A sample's labels are broken, or do not belong to its image."""
