from numbers import Integral

import runflat.transforms.geometry as geometry
from runflat.transforms.arguments import filter_name, positive_number
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.ops.resize import by_short_side
from runflat.transforms.render.resample import Filter


class RandomResize(geometry.Geometric):
    """Resize the image and its labels so that the short side has a random length, keeping the aspect ratio.

    With `RandomCrop` after it, this is the scale jitter of segmentation recipes.

    Args:
        min_size, max_size: The length is drawn evenly from `range(min_size, max_size)`.
        interpolation, antialias: The resampling filter. It always antialiases, so `antialias=False` is refused.
    """

    kernels = ("resize",)

    def __init__(
        self, min_size: int, max_size: int, interpolation: Filter = "bilinear", antialias: bool = True
    ) -> None:
        self.min_size, self.max_size = positive_number("min_size", min_size), positive_number("max_size", max_size)
        if not (isinstance(min_size, Integral) and isinstance(max_size, Integral) and min_size < max_size):
            raise ValueError(
                f"min_size and max_size are whole pixels, and the first is smaller, not {min_size!r} and {max_size!r}."
            )
        self.interpolation: Filter = filter_name(interpolation, antialias)

    def apply(self, fields: Fields, context: Context) -> None:
        image, short = fields["image"], self.min_size + context.below(self.max_size - self.min_size)
        geometry.resize(fields, context, *by_short_side(image.height, image.width, short, None), self.interpolation)
