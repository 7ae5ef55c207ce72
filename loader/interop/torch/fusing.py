"""torchvision's ToTensor and Normalize make six passes over an image. A table gives the same bytes in one."""

import functools
import sys
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from runflat.workers import reachable


def fuse_in(dataset: Any) -> None:
    """Only for a worker's own copy. Each Compose keeps its list of transforms, for code that reads or changes it."""
    if transforms := sys.modules.get("torchvision.transforms"):
        for _, value in reachable({"dataset": dataset}):
            if type(value) is transforms.Compose:
                value.__class__ = _fusing_compose(transforms)


@functools.cache
def _fusing_compose(transforms: Any) -> type:
    class Compose(transforms.Compose):  # type: ignore[misc]
        def __call__(self, image: Any) -> Any:
            steps = list(self.transforms)
            while steps:
                step = steps.pop(0)
                is_pair = type(step) is transforms.ToTensor and steps and type(steps[0]) is transforms.Normalize
                image = _looked_up(image, steps.pop(0)) if is_pair and _is_plain(image, steps[0]) else step(image)
            return image

    return Compose


def _is_plain(image: Any, normalize: Any) -> bool:
    return (
        isinstance(image, Image.Image)
        and image.mode == "RGB"
        and 0 not in image.size
        and torch.get_default_dtype() is torch.float32
        and all(type(values) in (list, tuple) and len(values) == 3 for values in (normalize.mean, normalize.std))
        and not (normalize._forward_hooks or normalize._forward_pre_hooks)
    )


def _looked_up(image: Image.Image, normalize: Any) -> Any:
    tables = _tables(tuple(normalize.mean), tuple(normalize.std))
    planes = np.empty((3, image.height, image.width), np.float32)
    for band, table, plane in zip("RGB", tables, planes, strict=True):
        cv2.LUT(np.frombuffer(image.tobytes("raw", band), np.uint8).reshape(plane.shape), table, dst=plane)
    return torch.from_numpy(planes)


@functools.lru_cache(maxsize=16)
def _tables(mean: tuple[float, ...], std: tuple[float, ...]) -> NDArray[np.float32]:
    """What torchvision itself makes of each level of each channel."""
    transforms = sys.modules["torchvision.transforms"]
    levels = Image.frombytes("L", (256, 1), bytes(range(256))).convert("RGB")
    tables: NDArray[np.float32] = transforms.Normalize(mean, std)(transforms.ToTensor()(levels)).numpy()
    return tables
