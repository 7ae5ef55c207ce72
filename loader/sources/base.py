"""What the sources share. A reader parses its files into a `Draft`, and `FileSource` packs and serves that."""

import contextlib
import gc
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runflat.sources import paths
from runflat.sources.draft import Draft
from runflat.sources.mask_values import NO_FILE, Values, background_id, meaning_of
from runflat.sources.objects import Objects
from runflat.sources.packed import PackedStrings, PackedValues
from runflat.storage.reads import read_file
from runflat.storage.urls import Url
from runflat.transforms.codecs.mask_ids import with_meaning
from runflat.transforms.errors import AnnotationError
from runflat.transforms.image_files import upright_size

_FACTS = {"boxes": "xyxy", "label": "hard", "mask": "present", "keypoints": "present"}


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


class FileSource:
    """Samples whose images are files. Everything that grows with their number is packed in arrays."""

    def __init__(
        self,
        draft: Draft,
        classes: Sequence[str],
        *,
        labels: Sequence[int] | None = None,
        label_sets: Sequence[Collection[int]] | None = None,
        masks: Sequence[str] | None = None,
        values: Values | None = None,
        objects: Objects | None = None,
        extras: Mapping[str, Sequence[object]] | None = None,
        further_files: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """`label_sets` has the classes of each sample, where one may have several. Its `label` is then multi-hot."""
        draft.conclude()
        self.root = draft.root
        self._storage = paths.storage()
        self.classes = list(classes)
        self.counts = draft.counts
        self.labels = None if labels is None else np.array(labels, np.int64)
        self.unread = draft.unread
        self._label_sets = None if label_sets is None else PackedValues(map(list, label_sets))
        self._files = PackedStrings(draft.files)
        self._origin = draft.origin
        self._problems = PackedStrings(draft.problems)
        self._images = PackedStrings(draft.images)
        self._errors = PackedStrings(draft.errors.get(n, "") for n in range(len(self))) if draft.errors else None
        self._masks = None if masks is None else PackedStrings(masks)
        if masks is None and values is not None:
            raise ValueError(f"values= is for the pixels of masks, and {draft.origin} has none. Leave it out.")
        names_masks = labels is None and label_sets is None and objects is None  # else the classes are of those
        self._meaning = meaning_of(draft, masks or (), len(classes) if names_masks else 0, values)
        self._objects = objects
        self._extras = {name: PackedValues(values) for name, values in (extras or {}).items()}
        self._further_files = {name: PackedStrings(files) for name, files in (further_files or {}).items()}
        given = (("label", labels), ("label", label_sets), ("mask", masks))
        targets = [name for name, values in given if values is not None]
        targets += objects.fields if objects else ()
        self.fields: tuple[str, ...] = ("image", *targets, *self._extras, *self._further_files, "path")
        self.sample_facts = facts_of(targets, "encoded") | ({} if label_sets is None else {"label": "soft"})

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path = self.key(index)
        if self._errors is not None and (error := self._errors[index]):
            raise AnnotationError(error)
        sample: dict[str, Any] = {"image": self._image(path)}
        if self.labels is not None:
            sample["label"] = self.labels.item(index)
        if self._label_sets is not None:
            sample["label"] = np.zeros(len(self.classes), np.float32)
            sample["label"][self._label_sets[index]] = 1
        if self._masks is not None and self._masks[index] == NO_FILE:
            class_id = background_id(self.classes, self._meaning)
            sample["mask"] = np.full(
                self._image_size(sample, path), class_id, np.uint8 if class_id <= 255 else np.int32
            )
        elif self._masks is not None:
            mask = paths.join(self.root, self._masks[index])
            sample["mask"] = with_meaning(self._storage.for_sample(mask), mask, self._meaning)
        if self._objects is not None:
            sample.update(self._objects[index])
        for name, values in self._extras.items():
            sample[name] = values[index]
        for name, files in self._further_files.items():
            sample[name] = self._storage.for_sample(files[index])
        sample["path"] = path
        return sample

    def _image(self, path: str) -> str | bytes:
        return self._storage.for_sample(path)

    def _image_size(self, sample: dict[str, Any], path: str) -> tuple[int, int]:
        """A remote image stays in the sample as its bytes, so that it is fetched only once."""
        if isinstance(sample["image"], Url):
            sample["image"] = read_file(sample["image"])
        is_bytes = isinstance(sample["image"], bytes)
        return upright_size({"bytes": sample["image"], "path": path} if is_bytes else sample["image"])

    def key(self, index: int) -> str:
        """The image's path, or the file and line of a sample that names none."""
        return self._storage.shown(paths.join(self.root, self._images[index]))

    def name_checksums(self) -> NDArray[np.uint32]:
        """One for each sample's name, by which the loader notices that files have moved."""
        return self._images.path_checksums()

    def reads(self, index: int) -> list[Any]:
        """The files of the sample at this `index`, for the loader to read ahead."""
        columns = filter(None, (self._images, self._masks, *self._further_files.values()))
        image, *others = (names[index] for names in columns)
        image, *others = (paths.join(self.root, name) for name in (image, *filter(None, others)))
        # Decode begins with the labels. Those in a zip file are read here, after the image.
        files = [image, *others] if self._storage.archives else [*others, image]
        parts = [self._storage.part(file) for file in files if not self._storage.refusal(file)]
        return [part.file if part.end is None else part for part in parts]

    def files(self) -> Iterator[str]:
        """The path of every image, mask and annotation file that the source stands on."""
        for names in filter(None, (self._images, self._masks, self._files)):
            listed = filter(None, map(names.__getitem__, range(len(names))))
            yield from (self._storage.shown(paths.join(self.root, name)) for name in listed)

    @property
    def problems(self) -> list[str]:
        """What was wrong and belongs to no sample."""
        return [self._problems[number] for number in range(len(self._problems))]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._origin!r}): {len(self)} images, {len(self.classes)} classes"
