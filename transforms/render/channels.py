"""Values with one number for each channel: fills, scales and offsets."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

Channels = tuple[float, ...]
Levels = tuple[Channels, Channels]  # scale and offset
NUMBERS = (int, float, np.generic)


def per_channel(name: str, values: float | Sequence[float], channels: int) -> Channels:
    given: Channels = (values,) if isinstance(values, NUMBERS) else tuple(values)
    if len(given) not in (1, channels):
        raise ValueError(f"{name} has {len(given)} values, but the image has {channels} channels.")
    return given * (channels // len(given))


@lru_cache(maxsize=64)
def fill_colour(fill: float | Channels, channels: int, dtype: np.dtype[Any]) -> Channels:
    colour = per_channel("fill", fill, channels)
    with np.errstate(invalid="ignore"):
        if dtype.kind != "f" and not np.array_equal(np.array(colour).astype(dtype), colour):
            raise ValueError(f"fill is {fill}, which a {dtype.name} image cannot hold. Give it in the image's units.")
    return colour
