from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np

import runflat.transforms.geometry as geometry
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.errors import ChainError
from runflat.transforms.fields import Fields
from runflat.transforms.ops.pillow import for_pillow
from runflat.transforms.ops.wrapper import Wrapper
from runflat.transforms.render.pending import Pending

_FROM_PILLOW = ("ToTensor", "PILToTensor")
_ASKS_FOR_CHW = (*_FROM_PILLOW, "ToImage", "ToPureTensor")
_NEEDS_TENSOR = ("ToPILImage", "Normalize", "RandomErasing", "ConvertImageDtype", "LinearTransformation")
_VERSION_1 = "has a version 1 transform, which moves the image alone. Use torchvision.transforms.v2."


class Torchvision(Wrapper):
    """Run a torchvision transform on a sample, and keep its boxes, masks and keypoints in step with the image.

    The image comes back as an array with its channels last, or first if a step such as ToTensor asks for a tensor.

    Args:
        transform: A transform or a list. Those of version 1 are refused on samples with boxes, masks or keypoints.
        keypoint_pairs: The (left, right) keypoint indices that swap in a mirror image. The default is the dataset's.
    """

    def __init__(self, transform: Any, keypoint_pairs: geometry.Pairs | None = None) -> None:
        super().__init__(transform, keypoint_pairs)
        self._steps = _in_a_row(transform)
        steps = list(_nested(self._steps))
        names = [type(step).__name__ for step in steps]
        modules = {kind.__module__ for step in steps for kind in type(step).__mro__}
        is_old = "torchvision.transforms.transforms" in modules or "torchvision.transforms.autoaugment" in modules
        # The first step that cares decides what goes in. Otherwise, each version gets what it was made for.
        first = next((name for name in names if name in (*_ASKS_FOR_CHW, *_NEEDS_TENSOR)), None)
        self._takes_pillow = first in _FROM_PILLOW or (is_old and first in (None, "ToImage"))
        self._layout = "CHW" if set(names) & set(_ASKS_FOR_CHW) else "HWC"
        formats = [step.format for step in steps if type(step).__name__ == "ConvertBoundingBoxFormat"]
        if formats and getattr(formats[-1], "name", formats[-1]).upper() != "XYXY":
            self.refuses = self.refuses | {"boxes": "must leave the boxes as XYXY. Use ConvertBoxes after it."}
        self._is_old = is_old
        if is_old:
            self.refuses = self.refuses | dict.fromkeys(("boxes", "mask", "masks", "keypoints"), _VERSION_1)

    def call(self, given: Fields) -> Fields:
        import torch
        from torchvision import tv_tensors
        from torchvision.transforms.v2 import functional

        def wrapped(pixels: Array) -> Any:
            if self._takes_pillow and pixels.dtype == np.uint8:
                return for_pillow(pixels)
            return tv_tensors.Image(torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1))

        size, (image, *further) = given["images"][0].shape[:2], map(wrapped, given["images"])
        if self._is_old and (further or given["planes"]):
            raise ChainError(f"{self.name} {_VERSION_1}")
        target: Fields = {f"image{number}": each for number, each in enumerate(further)}
        target |= {f"plane{number}": _semantic_mask_type()(each) for number, each in enumerate(given["planes"])}
        if len(given.get("masks", ())):
            target["masks"] = tv_tensors.Mask(given["masks"])
        if "boxes" in given:
            target["boxes"] = tv_tensors.BoundingBoxes(given["boxes"], format="XYXY", canvas_size=size)
            target["labels"] = torch.arange(len(given["boxes"]))
        if "points" in given:
            target["points"] = tv_tensors.KeyPoints(given["points"], canvas_size=size)

        for step in self._steps:
            image, target = step(image, target) if target else (step(image), target)
            if isinstance(image, (tuple, list)):
                raise ChainError("Torchvision must give one image. For several, call torchvision in your own function.")
            if further and type(image) is torch.Tensor:  # of several plain tensors, it would change only the first
                image = tv_tensors.Image(image)
                target |= {name: tv_tensors.Image(each) for name, each in target.items() if name.startswith("image")}
            for name in target.keys() & {"boxes", "points"}:  # an expanding rotation leaves them with a wrong size
                target[name].canvas_size = tuple(functional.get_size(image))

        results = [image, *(target.pop(f"image{number}") for number in range(len(further)))]
        result = given | {name: value.numpy() for name, value in target.items()}
        result["planes"] = [result[f"plane{number}"] for number in range(len(given["planes"]))]
        if "boxes" in given:
            result["rows"] = result["labels"].astype(np.intp)
        if "points" in given and result["points"].shape != given["points"].shape:
            raise ChainError("Torchvision must keep every keypoint. Remove SanitizeKeyPoints: lost ones are hidden.")
        if not isinstance(image, torch.Tensor):
            return result | {"images": [Pending.of(each).hwc() for each in results], "layout": "HWC"}
        return result | {"images": [each.permute(1, 2, 0).numpy() for each in results], "layout": self._layout}


@cache
def _semantic_mask_type() -> type:
    """SanitizeBoundingBoxes takes any mask with as many rows as there are boxes for a stack of instance masks."""
    import torch
    from torchvision.tv_tensors import Mask

    def unless_by_box(mask: Any, index: object) -> Any:
        by_box = isinstance(index, torch.Tensor) and index.dtype == torch.bool and index.ndim == 1
        return mask if by_box else Mask.__getitem__(mask, index)

    return type("SemanticMask", (Mask,), {"__getitem__": unless_by_box})


def _in_a_row(transform: Any) -> list[Any]:
    kind = type(transform)
    if kind.__name__ == "Compose" and kind.__module__.startswith("torchvision"):
        return _in_a_row(list(transform.transforms))
    if isinstance(transform, (list, tuple)) or kind.__name__ == "Sequential":
        return [step for each in transform for step in _in_a_row(each)]
    return [transform]


def _nested(steps: Iterable[Any]) -> Iterator[Any]:
    for step in steps:
        yield step
        yield from _nested(step if type(step).__name__ == "Sequential" else getattr(step, "transforms", ()))
