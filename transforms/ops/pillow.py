import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

import runflat.transforms.images as images
from runflat.transforms.base import PLAIN_IMAGE, Transform
from runflat.transforms.check import Review
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.context import Context
from runflat.transforms.errors import ChainError
from runflat.transforms.fields import Fields
from runflat.transforms.render.pending import Pending

_MAY_MOVE = (
    'cannot tell how its function moves the image. If it only changes colours, use OnField("image", Pillow(fn)).'
)


class Pillow(Transform):
    """Run a function of a Pillow image, such as timm's RandAugment, on a uint8 image.

    The frames of a clip and further images get the same draws from the global generators of Python, numpy and torch.
    Samples with boxes, masks, keypoints or maps are refused, since the function might move the image without them.

    Args:
        fn: Takes a Pillow image, and returns a Pillow image, an array or a tensor.
    """

    needs = {**PLAIN_IMAGE, "depth": "uint8"}  # noqa: RUF012
    refuses = dict.fromkeys(("boxes", "mask", "masks", "keypoints", "to_original"), _MAY_MOVE)
    runs_user_code = True

    def __init__(self, fn: Callable[[Image.Image], Any]) -> None:
        if not callable(fn):
            raise TypeError(f"Pillow takes a function of a Pillow image, not {fn!r}.")
        self.fn = fn

    def apply(self, fields: Fields, context: Context) -> None:
        images.refuse_without_role(fields, context, self.name)
        if any(fields.get(name) is not None for name in context.roles.maps):
            raise ChainError(f"{self.name} {_MAY_MOVE}")
        frames = [frame for name in context.roles.images if fields.get(name) for frame in fields[name].frames]
        if len({(frame.height, frame.width) for frame in frames}) > 1:
            raise ChainError(f"{self.name} cannot keep images of different sizes in step. Use built-in steps.")
        rewind = _rewinder() if frames[1:] else None

        def changed(frame: Pending) -> Pending:
            if rewind:
                rewind()
            result = self.fn(for_pillow(frame.hwc()))
            new = Pending.of(result)
            return (
                frame.replaced(new.hwc()) if isinstance(result, Image.Image) and new.channels == frame.channels else new
            )

        images.change(fields, context, changed)

    def review(self, review: Review) -> None:
        super().review(review)
        for name in ("depth", "range", "layout"):
            review.known.pop(name, None)

    def __repr__(self) -> str:
        return f"Pillow({getattr(self.fn, '__name__', type(self.fn).__name__)})"


def for_pillow(pixels: Array) -> Image.Image:
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels)


def _rewinder() -> Callable[[], None]:
    """A function that puts the global generators back to where they are now."""
    torch = sys.modules.get("torch")
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()

    def rewind() -> None:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if torch:
            torch.set_rng_state(torch_state)

    return rewind
