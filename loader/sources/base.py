"""What the sources share. A reader parses its files into a `Draft`, and `FileSource` packs and serves that."""

import contextlib
import gc
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from runflat.log import logger
from runflat.sources.packed import PackedStrings, PackedValues
from runflat.transforms.errors import AnnotationError

if TYPE_CHECKING:
    from runflat.sources.objects import Objects


_FACTS = {"boxes": "xyxy", "label": "hard", "mask": "present", "keypoints": "present"}
# The counts that are worth a line in the log.
_LOSSES = {
    "broken": "samples with broken annotations, which will be quarantined",
    "dropped_boxes": "boxes with no area dropped",
    "duplicates": "repeated rows dropped",
    "other_classes": "objects left out, as they are not in classes",
    "crowds": "crowds left out",
    "unannotated": "images left out, as they have no annotation file",
    "missing_label_files": "images with no label file taken for background",
    "title_lines": "lines taken for a title or header",
}
_PROBES = 32


def facts_of(fields: Iterable[str], stage: str) -> dict[str, str]:
    """What the chain check may assume of samples with these fields."""
    return {"container": "dict", "stage": stage} | {name: _FACTS[name] for name in fields if name in _FACTS}


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """While a file is parsed, it would search millions of new objects again and again, and none is in a cycle."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


class Draft:
    """The samples that a reader has found so far, and what was wrong."""

    def __init__(self, origin: str, root: str) -> None:
        self.origin = origin  # the file or folder that is being read
        self.root = root
        self.images: list[str] = []  # absolute, or from the root
        self.errors: dict[int, str] = {}
        self.problems: list[str] = []
        self.counts = Counter[str]()

    def add(self, image: str) -> int:
        """Returns the new sample's index. Where there is no image, give the file and line."""
        self.images.append(image)
        return len(self.images) - 1

    def fail(self, sample: int, place: str, cause: object, mend: str = "Correct or remove it.") -> None:
        self.errors.setdefault(sample, f"{place}: {str(cause).rstrip('.')}. {mend}")

    def look_for_images(self, mend: str) -> None:
        """Refuse a list whose paths lead nowhere. Only a few are tried, since there may be millions."""
        tried = range(0, len(self.images), len(self.images) // _PROBES + 1)
        paths = [os.path.join(self.root, self.images[sample]) for sample in tried if sample not in self.errors]
        if paths and not any(map(os.path.isfile, paths)):
            raise FileNotFoundError(f"{self.origin} names images that do not exist, such as {paths[0]!r}. {mend}")

    def conclude(self) -> None:
        """Raise if nothing can be used, and otherwise log what was lost."""
        if not self.images:
            raise ValueError(f"{self.origin} has no samples. {' '.join(self.problems[:1]) or 'Check the path.'}")
        if len(self.errors) == len(self.images):
            raise AnnotationError(f"No sample of {self.origin} can be used. The first: {self.errors[0]}")
        self.counts["broken"] = len(self.errors)
        if losses := [f"{self.counts[name]} {words}" for name, words in _LOSSES.items() if self.counts[name]]:
            logger.warning("runflat: %s: %s.", self.origin, "; ".join(losses))
        if self.problems:
            more = f" ({len(self.problems) - 1} more in the source's .problems)" if self.problems[1:] else ""
            logger.warning("runflat: %s%s", self.problems[0], more)


class FileSource:
    """Samples whose images are files. Everything that grows with their number is packed in arrays."""

    def __init__(
        self,
        draft: Draft,
        classes: Sequence[str],
        *,
        labels: Sequence[int] | None = None,
        masks: Sequence[str] | None = None,
        objects: "Objects | None" = None,
        extras: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        draft.conclude()
        self.root = draft.root
        self.classes = list(classes)
        self.counts = draft.counts
        self.labels = None if labels is None else np.array(labels, np.int64)
        self._origin = draft.origin
        self._problems = PackedStrings(draft.problems)
        self._images = PackedStrings(draft.images)
        self._errors = PackedStrings(draft.errors.get(n, "") for n in range(len(self))) if draft.errors else None
        self._masks = None if masks is None else PackedStrings(masks)
        self._objects = objects
        self._extras = {name: PackedValues(values) for name, values in (extras or {}).items()}
        present = [name for name, values in (("label", labels), ("mask", masks)) if values is not None]
        self.fields: tuple[str, ...] = ("image", *present, *(objects.fields if objects else ()), *self._extras, "path")
        self.sample_facts = facts_of((*present, *(objects.fields if objects else ())), "encoded")

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path = self.key(index)
        if self._errors is not None and (error := self._errors[index]):
            raise AnnotationError(error)
        sample: dict[str, Any] = {"image": path}
        if self.labels is not None:
            sample["label"] = self.labels.item(index)
        if self._masks is not None:
            sample["mask"] = os.path.join(self.root, self._masks[index])
        if self._objects is not None:
            sample.update(self._objects[index])
        for name, values in self._extras.items():
            sample[name] = values[index]
        sample["path"] = path
        return sample

    def key(self, index: int) -> str:
        """The image's path, or the file and line of a sample that names none."""
        return os.path.join(self.root, self._images[index])

    @property
    def problems(self) -> list[str]:
        """What was wrong and belongs to no sample."""
        return [self._problems[number] for number in range(len(self._problems))]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._origin!r}): {len(self)} images, {len(self.classes)} classes"
