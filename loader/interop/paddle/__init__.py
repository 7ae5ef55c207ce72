"""`paddle.reader`'s decorators and the image helpers of `paddle.dataset.image`. Paddle itself is not needed.

A reader is a function without arguments that returns a fresh iterable. Each decorator returns one.
"""

from runflat.interop.paddle.image import (
    center_crop,
    left_right_flip,
    load_and_transform,
    load_image,
    load_image_bytes,
    random_crop,
    resize_short,
    simple_transform,
    to_chw,
)
from runflat.interop.paddle.parallel import multiprocess_reader, xmap_readers
from runflat.interop.paddle.readers import (
    ComposeNotAligned,
    batch,
    buffered,
    cache,
    chain,
    compose,
    firstn,
    map_readers,
    shuffle,
)

__all__ = [
    "ComposeNotAligned",
    "batch",
    "buffered",
    "cache",
    "center_crop",
    "chain",
    "compose",
    "firstn",
    "left_right_flip",
    "load_and_transform",
    "load_image",
    "load_image_bytes",
    "map_readers",
    "multiprocess_reader",
    "random_crop",
    "resize_short",
    "shuffle",
    "simple_transform",
    "to_chw",
    "xmap_readers",
]
