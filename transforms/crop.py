import math
from collections.abc import Sequence

from runflat.transforms import geometry
from runflat.transforms.arguments import Fill, Size, colour, filter_name, margins, one_of, positive_range, size_pair
from runflat.transforms.base import Transform
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields


class CenterCrop(Transform):
    """Cut out the middle. A smaller image is padded with 0 first."""

    def __init__(self, size: Size) -> None:
        self.size = size_pair(size)

    def apply(self, fields: Fields, context: Context) -> None:
        height, width = self.size
        rows, columns = max(height - fields["image"].height, 0), max(width - fields["image"].width, 0)
        if rows or columns:
            geometry.pad(fields, columns // 2, rows // 2, (columns + 1) // 2, (rows + 1) // 2, 0)
        image = fields["image"]
        geometry.crop(fields, round((image.height - height) / 2), round((image.width - width) / 2), height, width)


class RandomCrop(Transform):
    """Pad if asked, then cut out a random part of the given size."""

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        self.size = size_pair(size)
        self.padding = None if padding is None else margins(padding)
        self.pad_if_needed = pad_if_needed
        self.fill = colour(fill)
        self.padding_mode = one_of("padding_mode", padding_mode, geometry.PADDING_MODES)

    def apply(self, fields: Fields, context: Context) -> None:
        height, width = self.size
        if self.padding:
            geometry.pad(fields, *self.padding, self.fill, self.padding_mode)
        image = fields["image"]
        if image.height < height or image.width < width:
            if not self.pad_if_needed:
                raise ValueError(
                    f"Cannot crop {height} x {width} from an image of {image.height} x {image.width}. "
                    "Resize it first, or pass pad_if_needed=True."
                )
            rows, columns = max(height - image.height, 0), max(width - image.width, 0)
            geometry.pad(fields, columns, rows, columns, rows, self.fill, self.padding_mode)
            image = fields["image"]
        top, left = context.below(image.height - height + 1), context.below(image.width - width + 1)
        geometry.crop(fields, top, left, height, width)


class RandomResizedCrop(Transform):
    """Cut out a random share of the area (`scale`) with a random width over height (`ratio`), and resize it."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
    ) -> None:
        self.size = size_pair(size)
        self.scale = positive_range("scale", scale)
        self.ratio = positive_range("ratio", ratio)
        self.interpolation = filter_name(interpolation)

    def apply(self, fields: Fields, context: Context) -> None:
        image = fields["image"]
        geometry.crop(fields, *self._draw(image.height, image.width, context))
        geometry.resize(fields, *self.size, self.interpolation)

    def _draw(self, rows: int, columns: int, context: Context) -> tuple[int, int, int, int]:
        narrowest, widest = self.ratio
        for _ in range(10):
            area = rows * columns * context.uniform(*self.scale)
            ratio = narrowest * (widest / narrowest) ** context.random()
            height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < height <= rows and 0 < width <= columns:
                return context.below(rows - height + 1), context.below(columns - width + 1), height, width
        # Nothing fitted, so take the most that the ratios allow from the middle.
        height, width = min(rows, round(columns / narrowest) or 1), min(columns, round(rows * widest) or 1)
        return (rows - height) // 2, (columns - width) // 2, height, width
