from runflat.transforms import geometry
from runflat.transforms.arguments import probability
from runflat.transforms.base import Transform
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields


class _RandomFlip(Transform):
    horizontal: bool

    def __init__(self, p: float = 0.5) -> None:
        self.p = probability(p)

    def apply(self, fields: Fields, context: Context) -> None:
        if context.random() < self.p:
            geometry.flip(fields, self.horizontal)


class RandomHorizontalFlip(_RandomFlip):
    """Swap left and right, with probability `p`."""

    horizontal = True


class RandomVerticalFlip(_RandomFlip):
    """Swap top and bottom, with probability `p`."""

    horizontal = False
