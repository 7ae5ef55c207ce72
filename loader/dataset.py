"""What the loader asks of a dataset. The optional parts of `Source` are looked up here, and nowhere else."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from runflat.storage.reads import Part
from runflat.storage.urls import redacted

_MAX_PATH = 2000
_MAX_WRAPPERS = 16  # a wrapper may refer to itself
_PLAIN_DATA = (list, tuple, range, np.ndarray, np.memmap)
_TORCH_DATA = (("torch", "Tensor"), ("torch.utils.data.dataset", "TensorDataset"))


class Dataset(Protocol):
    """Samples by index. An index is a position, or whatever key a sampler gives."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: Any, /) -> Any: ...


class Runs(int):
    """A `shuffle_block` whose neighbours stay together in a batch, and are not mixed within a window."""


class Source(Dataset, Protocol):
    """All that a dataset can tell the loader. Any of these parts may be left out."""

    classes: Sequence[str]  # by label, for previews and reports
    sample_facts: Mapping[str, str]  # what the chain check may assume, such as {"stage": "encoded"}
    keypoint_pairs: Sequence[Sequence[int]] | None  # the left and right keypoints that a flip swaps
    shuffle_block: int | None  # shuffle in blocks of this many neighbours, where those are quicker to read together

    def key(self, index: int) -> str:
        """The file or record behind a sample, for its failures to name."""

    def reads(self, index: int) -> Sequence[Any]:
        """The paths or `Url`s that `Decode` will read for a sample, so that a slow storage can be read ahead."""


Stream = Iterable[Any] | Callable[[], Iterable[Any]]


def is_indexed(dataset: object) -> bool:
    has_items = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    # The IterableDataset of torch and of others inherits a __getitem__ that only raises.
    return has_items and not any(kind.__name__ == "IterableDataset" for kind in type(dataset).__mro__)


def is_ours(value: object) -> bool:
    return type(value).__module__.startswith("runflat.")


def users_parts(dataset: object) -> list[object]:
    """The user's objects in a dataset. One of runflat's lists what it wraps in `wrapped`."""
    if not is_ours(dataset):
        return [dataset]
    return [part for inner in getattr(dataset, "wrapped", ()) for part in users_parts(inner)]


def is_plain_data(value: object) -> bool:
    """Whether indexing it runs no code of the user's."""
    return type(value) in _PLAIN_DATA or (type(value).__module__, type(value).__name__) in _TORCH_DATA


def facts_of(dataset: object) -> dict[str, str]:
    has_pairs = getattr(dataset, "keypoint_pairs", None) is not None
    return dict(getattr(dataset, "sample_facts", {})) | ({"keypoint_pairs": "present"} if has_pairs else {})


def shuffle_block_of(dataset: object) -> int | None:
    return getattr(dataset, "shuffle_block", None)


def reads_of(dataset: Any, index: object) -> list[Part]:
    with contextlib.suppress(Exception):  # if something is wrong with the sample, that shows in its own time
        return [each if isinstance(each, Part) else Part(os.fspath(each)) for each in dataset.reads(index)]
    return []


def some_names(dataset: Dataset) -> list[str] | None:
    """The first, middle and last keys, without their folders, which may move."""
    size, key = len(dataset), getattr(dataset, "key", None)
    if not size or not callable(key):
        return None
    with contextlib.suppress(LookupError):  # from a Subset of a dataset that has no keys
        return [os.path.basename(redacted(str(key(index)))) for index in (0, size // 2, size - 1)]
    return None


def name_checksums_of(dataset: Any) -> NDArray[np.uint32] | None:
    """One for each sample of a built-in source, wherever it lies. None for a subclass with other keys or samples."""
    if "name_checksums" not in next((vars(kind) for kind in type(dataset).__mro__ if "key" in vars(kind)), ()):
        return None
    checksums: NDArray[np.uint32] | None = dataset.name_checksums()
    return checksums if checksums is not None and len(checksums) == len(dataset) else None


def some_keys(dataset: Dataset) -> list[str | None]:
    """As `key_of` finds them, for the first, middle and last samples."""
    indices = (0, size // 2, size - 1) if (size := len(dataset)) else ()
    return [key_of(dataset, index, dataset[index] if type(dataset) is list else None) for index in indices]


def key_of(dataset: Any, index: object, sample: object) -> str | None:
    """The file or record behind a sample: the dataset's word for it, or a path in the sample."""
    with contextlib.suppress(Exception):
        return str(dataset.key(index))
    with contextlib.suppress(Exception):
        if path := path_in(dataset.samples[index]):  # as in torchvision's folders
            return path
    with contextlib.suppress(Exception):  # as in Ultralytics' datasets
        return str(dataset.im_files[index])
    with contextlib.suppress(Exception):  # as in PyTorch's Subset, which random_split gives
        return key_of(dataset.dataset, dataset.indices[index], sample)
    return path_in(sample)


def path_in(sample: Any) -> str | None:
    found = sample.get("path", sample.get("image")) if type(sample) is dict else sample
    if type(found) in (tuple, list) and found:  # as in (path, label)
        found = found[0]
    return os.fsdecode(found)[:_MAX_PATH] if isinstance(found, (str, os.PathLike)) else None


def class_names(dataset: object) -> Mapping[object, object]:
    """By label. `label_names` is for a dataset whose labels do not count from 0 in the order of its classes."""
    for _ in range(_MAX_WRAPPERS):
        if not hasattr(dataset, "classes"):
            dataset = getattr(dataset, "dataset", dataset)  # as in PyTorch's Subset
    classes = getattr(dataset, "label_names", None) or getattr(dataset, "classes", ())
    return classes if isinstance(classes, Mapping) else dict(enumerate(classes))
