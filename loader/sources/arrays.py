import os
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runflat.sources.base import facts_of
from runflat.sources.classes import MAX_UNNAMED_CLASSES, checked_classes, read_labels
from runflat.sources.draft import Draft
from runflat.sources.packed import PackedStrings
from runflat.sources.text import class_name
from runflat.storage.urls import StorageOptions, Url, is_url, redacted

Values = Collection[object]  # an array, a tensor or a list, with an entry for each image
_FILES = ("mask", "image")


class Arrays:
    """Images in memory. Samples are dicts of read-only views, so nothing is copied and no step can change the data.

    Args:
        images: One array, or a list of arrays of any sizes, of paths or of encoded bytes. Samples have it as `image`.
        labels: A class number or name for each image, as `label`. With `boxes`, the classes of its boxes, as `labels`.
        classes: The class names, in the order of their numbers. By default they are found from `labels`.
        storage_options: For a URL, obstore's options, such as `endpoint` or `skip_signature`.
        urls: Whether to fetch the URLs among `images` and `mask`.
        **fields: Further fields, with a value for each image, such as `boxes` (N x 4, as x1, y1, x2, y2) or `mask`.
    """

    def __init__(
        self,
        images: Values,
        labels: Values | None = None,
        classes: Sequence[str] | None = None,
        *,
        storage_options: StorageOptions | None = None,
        urls: bool = False,
        **fields: Values,
    ) -> None:
        self.classes = checked_classes(classes) or []
        given = {"image": images, **fields}
        for name in given.keys() & _FILES if urls else ():
            given[name] = [Url(str(each), storage_options) if _is_plain_url(each) else each for each in given[name]]
        if labels is not None:
            given["labels" if "boxes" in fields else "label"] = labels
        if len(set(map(len, given.values()))) > 1:
            lengths = {name: len(values) for name, values in given.items()}
            raise ValueError(f"Every field needs one value for each image, but their lengths are {lengths}.")
        if "boxes" in given:
            given["boxes"] = [_boxes(index, boxes) for index, boxes in enumerate(given["boxes"])]
            if "labels" in given:
                given["labels"] = [np.asarray(labels, np.int64) for labels in given["labels"]]
        if "label" in given:
            given["label"] = self._numbered(np.asarray(given["label"]))
        self._columns = {name: _read_only(values) for name, values in given.items()}
        self.wrapped = list(self._columns.values())
        self.fields = tuple(given)
        self.sample_facts = self._facts()

    def _numbered(self, labels: NDArray[Any]) -> NDArray[np.generic]:
        """Class numbers, from numbers or names. Other labels, such as probabilities, stay as they are."""
        if labels.dtype.kind in "OU":
            draft = Draft("labels", "")
            names = [class_name(label) for label in labels.tolist()]
            self.classes, numbers = read_labels(
                draft, names, range(len(names)), "labels[{}]".format, self.classes or None
            )
            if draft.errors:
                raise ValueError(draft.errors[min(draft.errors)])
            return np.array(numbers, np.int64)
        if labels.dtype.kind not in "iu" or labels.size != len(labels):
            return labels
        count = int(labels.max()) + 1 if len(labels) else 0
        if self.classes and count > len(self.classes):
            raise ValueError(f"labels go up to {count - 1}, but classes has {len(self.classes)} names. Count from 0.")
        if not self.classes and count <= MAX_UNNAMED_CLASSES:
            self.classes = [str(number) for number in range(count)]
        return labels.astype(np.int64).ravel()

    def _facts(self) -> dict[str, str]:
        images, labels = self._columns["image"], self._columns.get("label")
        first = images[0] if len(images) else None
        encoded = isinstance(first, (str, bytes, os.PathLike))
        facts = facts_of(self.fields, "encoded" if encoded else "decoded")
        if labels is not None and (labels.ndim > 1 or labels.dtype != np.int64):
            del facts["label"]
        if isinstance(first, np.ndarray) and first.ndim in (2, 3):
            facts["depth"] = first.dtype.name
            facts["layout"] = "CHW" if first.ndim == 3 and first.shape[0] <= 4 < first.shape[2] else "HWC"
        elif not encoded:
            del facts["stage"]
        return facts

    def __len__(self) -> int:
        return len(self._columns["image"])

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample = {name: values[index] for name, values in self._columns.items()}
        if type(sample.get("label")) is np.int64:
            sample["label"] = int(sample["label"])
        return sample

    def key(self, index: int) -> str:
        """What a failure calls the sample at this `index`."""
        image = self._columns["image"][index]
        return redacted(str(image)) if isinstance(image, (str, os.PathLike)) else f"images[{index}]"

    def name_checksums(self) -> NDArray[np.uint32]:
        """One for each sample's name, by which the loader notices that files have moved."""
        images = self._columns["image"]
        if not (len(self) and isinstance(images[0], (str, os.PathLike))):
            return np.arange(len(self), dtype=np.uint32)
        names = (str(each) if isinstance(each, (str, os.PathLike)) else "" for each in images)
        return PackedStrings(names).path_checksums()

    def reads(self, index: int) -> list[Any]:
        """The files of the sample at this `index`, for the loader to read ahead."""
        values = (self._columns[name][index] for name in _FILES if name in self._columns)
        return [value for value in values if isinstance(value, (str, os.PathLike))]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy of a read-only array is writable."""
        vars(self).update(state, _columns={name: _read_only(values) for name, values in state["_columns"].items()})

    def __repr__(self) -> str:
        return f"Arrays({', '.join(self.fields)}): {len(self)} images, {len(self.classes)} classes"


def _is_plain_url(value: object) -> bool:
    return is_url(value) and not isinstance(value, Url)


def _boxes(index: int, values: object) -> NDArray[np.float32]:
    boxes = np.asarray(values, np.float32)
    if boxes.size and boxes.shape[1:] != (4,):
        raise ValueError(f"boxes[{index}] must have the shape N x 4, as x1, y1, x2, y2, not {boxes.shape}.")
    return boxes.reshape(-1, 4)


def _read_only(values: Values) -> Any:
    if not hasattr(values, "__array__") or getattr(values, "dtype", None) == np.dtype(object):
        # A nested list becomes an array too, since a step could change it.
        return [_locked(value) if hasattr(value, "__array__") or isinstance(value, list) else value for value in values]
    return _locked(values)


def _locked(values: object) -> NDArray[np.generic]:
    view = np.asarray(values).view()
    view.flags.writeable = False
    return view
