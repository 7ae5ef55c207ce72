class DecodeError(ValueError):
    """The bytes are not a whole image."""


class ChainError(ValueError):
    """The steps cannot work as they are arranged, whatever the sample."""


class AnnotationError(ValueError):
    """A sample's labels are broken, or do not belong to its image."""
