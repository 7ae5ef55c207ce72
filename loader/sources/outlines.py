"""What the sources with outlines share: a mask for each object, or one mask of class ids."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from runflat.sources.base import FileSource, facts_of
from runflat.sources.classes import checked_classes
from runflat.sources.coco_shapes import draw_masks
from runflat.sources.draft import Draft
from runflat.sources.objects import Objects
from runflat.transforms.codecs.mask_ids import IGNORE

Masks = bool | Literal["semantic"]
Draw = Callable[[Sequence[Any], tuple[int, int], str], NDArray[np.uint8]]
IGNORED = "__ignore__"  # LabelMe's label for what is not to be learned
_FIXED_IDS = dict.fromkeys(("background", "Background", "_background_", "__background__"), 0) | {IGNORED: IGNORE}


def classes_to_read(classes: Sequence[str] | None, masks: Masks) -> list[str] | None:
    """The labels of the objects to keep. A mask of class ids also needs those of the background and the ignored."""
    if isinstance(masks, str) and masks != "semantic":
        raise ValueError(f'masks must be True, False or "semantic", not {masks!r}.')
    if (names := checked_classes(classes)) is None or masks != "semantic":
        return names
    ordinary = ordinary_classes(names)
    if not names or _FIXED_IDS.get(names[0]) != 0 or names[1:] != ordinary:
        raise ValueError(f'With masks="semantic", class 0 is the background. Pass classes={["background", *ordinary]}.')
    return list(dict.fromkeys([*names, *_FIXED_IDS]))


def ordinary_classes(names: Sequence[str]) -> list[str]:
    return [name for name in names if name not in _FIXED_IDS]


class OutlineSource(FileSource):
    def __init__(
        self, draft: Draft, classes: Sequence[str], masks: Masks, objects: Objects | None, **rest: Any
    ) -> None:
        super().__init__(draft, classes, objects=objects, **rest)
        self._class_ids: NDArray[np.uint8] | None = None  # by the objects' labels
        if masks != "semantic" or objects is None:
            return
        self.classes = ["background", *ordinary_classes(classes)]
        if len(self.classes) > IGNORE:
            raise ValueError(
                f"{draft.origin} has {len(self.classes):,} classes with the background, but a mask holds {IGNORE}, "
                f"since the id {IGNORE} marks pixels to ignore. Choose some with classes=, or pass masks=True."
            )
        ids = {name: number for number, name in enumerate(self.classes)} | _FIXED_IDS
        self._class_ids = np.array([ids[name] for name in classes], np.uint8)
        self.fields = ("image", "mask", *(name for name in self.fields[1:] if name not in objects.fields))
        self.sample_facts = facts_of(self.fields, "encoded")

    def _with_masks(
        self, sample: dict[str, Any], outlines: Sequence[Any], size: tuple[int, int], path: str, draw: Draw = draw_masks
    ) -> dict[str, Any]:
        """`outlines` has one for each object of the sample, as `draw` takes them."""
        if self._class_ids is None:
            return sample | {"masks": draw(outlines, size, path)}
        mask = np.zeros(draw([], size, path).shape[1:], np.uint8)  # `draw` refuses a size that is too large
        ids = np.where(sample.get("iscrowd", False), np.uint8(IGNORE), self._class_ids[sample["labels"]])
        for outline, class_id in zip(outlines, ids, strict=True):  # one at a time, so that memory does not grow
            np.copyto(mask, class_id, where=draw([outline], size, path)[0].view(bool))
        return {name: mask if name == "mask" else sample[name] for name in self.fields}
