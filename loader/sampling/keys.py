"""What samplers group by, found without decoding an image: classes and aspect ratios."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runflat.dataset import Dataset, is_ours
from runflat.sampling.sampler import refuse_any
from runflat.sampling.shuffle import Slots
from runflat.transforms.errors import AnnotationError, DecodeError
from runflat.transforms.image_files import upright_size

_WAY_OUT = "Give a class number or name for each sample, or a multi-hot row."


class Classes(NamedTuple):
    """An entry for each class of each sample, in the order of the samples."""

    length: int
    owners: Slots
    classes: NDArray[Any]


def classes_of(data: Any) -> Classes:
    """From labels, or a dataset that has them."""
    if hasattr(data, "__array__") or isinstance(data, (list, tuple, range)):
        return _of_labels(data)
    for name in ("labels", "targets"):  # the latter is torchvision's
        if (labels := getattr(data, name, None)) is not None:
            return _of_labels(labels)
    if hasattr(data, "dataset") and hasattr(data, "indices"):
        return _of_subset(classes_of(data.dataset), np.asarray(data.indices, np.int64))
    if hasattr(data, "datasets"):
        parts = [classes_of(part) for part in data.datasets]
        starts = np.cumsum([0, *(part.length for part in parts)])
        owners = np.concatenate([part.owners + start for part, start in zip(parts, starts, strict=False)])
        return Classes(int(starts[-1]), owners, np.concatenate([part.classes for part in parts]))
    if is_ours(data) and not {"label", "labels"}.isdisjoint(getattr(data, "fields", ())):
        return _of_source(data)
    raise TypeError(f"{type(data).__name__} has no labels that can be read without loading its samples. {_WAY_OUT}")


def _of_labels(labels: Any) -> Classes:
    try:
        values = np.asarray(labels)
    except ValueError:
        raise ValueError(f"The labels have different lengths. {_WAY_OUT}") from None
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim == 2:
        refuse_any("labels", values, ((values != 0) & (values != 1)).any(axis=1), _WAY_OUT)
        return Classes(len(values), *values.nonzero())
    if values.ndim != 1:
        raise ValueError(f"The labels have the shape {values.shape}. {_WAY_OUT}")
    if values.dtype.kind == "f":
        refuse_any("labels", values, ~np.isfinite(values) | (values != values.round()), _WAY_OUT)
    if values.dtype == object:  # as pandas holds text
        refuse_any("labels", values, np.array([not isinstance(each, (str, int)) for each in values], bool), _WAY_OUT)
        values = values.astype(str)
    return Classes(len(values), np.arange(len(values)), values)


def _of_subset(whole: Classes, indices: Slots) -> Classes:
    counts = np.bincount(whole.owners, minlength=whole.length)
    starts, counts = (counts.cumsum() - counts)[indices], counts[indices]
    entries = np.arange(counts.sum()) + (starts - (counts.cumsum() - counts)).repeat(counts)
    return Classes(len(indices), np.arange(len(indices)).repeat(counts), whole.classes[entries])


def _of_source(source: Any) -> Classes:
    """A sample whose annotation is broken has no class, and the loader will quarantine it."""
    owners, classes = [], []
    for index in range(len(source)):
        with contextlib.suppress(AnnotationError, DecodeError, OSError):
            sample = source[index]
            if "label" not in sample:
                found = np.unique(sample["labels"])
            elif np.size(sample["label"]) > 1:
                found = _of_labels([sample["label"]]).classes
            else:
                found = np.ravel(sample["label"])
            owners += [index] * len(found)
            classes += found.tolist()
    return Classes(len(source), np.array(owners, np.int64), _of_labels(classes).classes)


def aspect_ratios(dataset: Dataset) -> NDArray[np.float64]:
    """Each image's width divided by its height, once it is upright, as keys for `Buckets`.

    A sample of `dataset` is an image's path or bytes, or a dict that has those as "image". The size comes from the
    annotations if they have it, and else from the file's header. A sample that cannot be read gets 1, and is left
    for the loader to quarantine.
    """
    ratios, errors, error = np.ones(len(dataset)), 0, None
    for index in range(len(dataset)):
        try:
            height, width = _size(dataset[index])
            ratios[index] = width / height
        except Exception as latest:
            errors, error = errors + 1, error or latest
    if error and errors == len(dataset):
        raise ValueError(f"No image's size could be read: {error}") from error
    return ratios


def _size(sample: Any) -> tuple[int, int]:
    if isinstance(sample, dict) and any(size := sample.get("annotated_size", ())):
        return size[0], size[1]
    return upright_size(sample["image"] if isinstance(sample, dict) else sample)
