"""Arrays of any layout, depth and number of bands, as pictures."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

Levels = tuple[NDArray[Any], NDArray[Any]]  # the mean and std that were taken out
_FAR_ABOVE_ONE = 4  # noise can take an image on the 0 to 1 scale somewhat past 1


def channels_last(array: NDArray[Any], layout: str = "") -> NDArray[Any]:
    """Channels are the shorter end axis. Where both are long, `layout` tells, if the chain has one."""
    if array.ndim == 2:
        return array[:, :, None]
    first, last = array.shape[0], array.shape[2]
    is_first = layout.endswith("CHW") if layout and min(first, last) > 4 else last > max(first, 4)
    return array.transpose(1, 2, 0) if is_first else array


def picture(image: NDArray[Any], levels: Levels | None) -> Image.Image:
    """From H x W x C. Of many bands, it shows the first three."""
    bands = slice(3 if image.shape[2] > 2 else 1)
    if image.dtype != np.uint8:
        values = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
        if levels and image.dtype.kind == "f" and len(levels[0]) in (1, image.shape[2]):
            values = values * levels[1] + levels[0]
        low, high = float(values[:, :, bands].min()), float(values[:, :, bands].max())
        if low < -0.25 and not levels:  # normalised in a way that cannot be known
            values = (values - low) / ((high - low) or 1)
        elif high > _FAR_ABOVE_ONE:
            values = values / (high if high > 2 * 255 else 255)
        image = (values.clip(0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(np.ascontiguousarray(image[:, :, bands if image.shape[2] > 2 else 0])).convert("RGB")


def false_colour(values: NDArray[Any]) -> tuple[Image.Image, str]:
    """An H x W x C map from blue to red, and its range in words.

    Of several channels, it shows their length as a vector. What is not a finite number is black.
    """
    values = values.astype(np.float64)
    plane = values[:, :, 0] if values.shape[2] == 1 else np.hypot.reduce(values, axis=2)
    finite = np.isfinite(plane)
    low, high = (plane[finite].min(), plane[finite].max()) if finite.any() else (np.nan, np.nan)
    shares = np.where(finite, (plane - low) / ((high - low) or 1), 0)
    colours = cv2.applyColorMap((shares * 255).round().astype(np.uint8), cv2.COLORMAP_TURBO)[:, :, ::-1]
    return Image.fromarray(colours * finite[:, :, None]), f"{low:.5g} to {high:.5g}"
