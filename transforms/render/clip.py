"""Several pending images in one field: the frames of a clip, and the views of an image."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from runflat.transforms.codecs.pixels import Array
from runflat.transforms.render.pending import Pending
from runflat.transforms.render.resample import AnyFilter

_SHARED = frozenset(("height", "width", "channels", "dtype", "depth", "range", "layout", "stage", "came_as_chw"))
_SHARED |= {"colour", "per_channel"}


class Clip:
    """Frames of one form, which every step changes alike. It renders as T x H x W x C, or as T x C x H x W."""

    __slots__ = ("frames",)

    def __init__(self, frames: Iterable[Pending]) -> None:
        self.frames = tuple(frames)
        if len(forms := {(frame.shape, frame.dtype) for frame in self.frames}) != 1:
            found = ", ".join(f"{dtype} {shape}" for shape, dtype in forms) or "there are none"
            raise ValueError(f"The frames of a clip must have one size and dtype: {found}.")

    def __getattr__(self, name: str) -> Any:
        if name not in _SHARED:
            raise AttributeError(f"A clip has no {name}. Change its frames with each().")
        return getattr(self.frames[0], name)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.frames), *self.frames[0].shape

    def each(self, change: Callable[[Pending], Pending]) -> "Clip":
        return Clip(map(change, self.frames))

    def crop(self, top: int, left: int, height: int, width: int) -> "Clip":
        return self.each(lambda frame: frame.crop(top, left, height, width))

    def resize(self, height: int, width: int, interpolation: AnyFilter) -> "Clip":
        return self.each(lambda frame: frame.resize(height, width, interpolation))

    def flip(self, horizontal: bool) -> "Clip":
        return self.each(lambda frame: frame.flip(horizontal))

    def pad(self, left: int, top: int, right: int, bottom: int, fill: float | Sequence[float]) -> "Clip":
        return self.each(lambda frame: frame.pad(left, top, right, bottom, fill))

    def array(self) -> Array:
        out = np.empty(self.shape, self.dtype)
        Pending.write_all(self.frames, out)
        return out


class PerView(list[Any]):
    """A field's value in each of the views that `Views` made."""


Image = Pending | Clip
LAZY = (Pending, Clip)  # both have `frames`, `each` and `array`
