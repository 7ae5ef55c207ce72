"""Datasets that PyTorch's default collation accepts, and a deep comparison of batches.

A form is a function from a random generator to one sample. All samples of a form fit in one batch.
"""

import collections
import enum
import types
from collections.abc import Mapping, MutableMapping, Sequence

import numpy as np
import torch
from hypothesis import strategies as st

Pair = collections.namedtuple("Pair", "left right")
Level = enum.IntEnum("Level", "LOW HIGH")


class Row(list): ...


class Record(tuple): ...


class Name(str): ...


class Blob(bytes): ...


class Pixels(np.ndarray): ...


class Tagged(torch.Tensor): ...


class FrozenList(Sequence):
    def __init__(self, items):
        self.held = list(items)

    def __getitem__(self, index):
        return self.held[index]

    def __len__(self):
        return len(self.held)


class FrozenDict(Mapping):
    def __init__(self, items):
        self.held = dict(items)

    def __getitem__(self, key):
        return self.held[key]

    def __iter__(self):
        return iter(self.held)

    def __len__(self):
        return len(self.held)


class Keywords(FrozenDict):
    """Cannot be built from a dict."""

    def __init__(self, **items):
        super().__init__(items)


class Wrapper(FrozenDict, MutableMapping):
    """Its copy shares its items, so PyTorch's collation overwrites the first sample. It is never drawn."""

    def __setitem__(self, key, value):
        self.held[key] = value

    def __delitem__(self, key):
        del self.held[key]


SEQUENCES = [tuple, list, Row, Record, FrozenList, collections.deque, collections.UserList]
MAPPINGS = [
    dict,
    FrozenDict,
    types.MappingProxyType,
    collections.OrderedDict,
    collections.UserDict,
    lambda items: collections.defaultdict(list, items),
    lambda items: Keywords(**items),
]
ARRAYS = [
    np.asarray,
    np.ma.masked_array,
    torch.tensor,
    lambda array: array.T,
    lambda array: array.view(Pixels),
    lambda array: torch.tensor(array.T),
    lambda array: torch.tensor(array).as_subclass(Tagged),
    lambda array: torch.nn.Parameter(torch.tensor(array), requires_grad=False),
    lambda array: torch.tensor(array != 0).bfloat16(),
]
_DTYPES = ["bool", "uint8", "int16", "int32", "int64", "float16", "float32", "float64", "complex64"]
# Each sample picks one type from its group.
_SCALARS = [
    *([np.dtype(name).type] for name in _DTYPES),
    *([kind] for kind in (int, float, bool, str, np.str_, Name)),
    [int, float, bool],
    [int, bool],
    [np.float32, np.float64, float],
    [np.int32, np.int64, int],
    [lambda x: np.array(x, np.float32), lambda x: np.array(int(x))],
    [lambda x: torch.tensor(float(x)), lambda x: torch.tensor(int(x))],
    [lambda x: np.zeros((0, 4), np.float32), lambda x: np.zeros((0, 4), np.int64)],
    [lambda x: str(x).encode()],
    [lambda x: Blob(str(x).encode())],
    [lambda x: Level(int(x) % 2 + 1)],
    [lambda x: range(int(x), int(x) + 2)],
    [lambda x: torch.Size([int(x), 3])],
]


def _scalar(kinds):
    return lambda random: kinds[random.integers(len(kinds))](int(random.integers(40)) / 4)


def _array(kind, dtype, shape):
    return lambda random: kind(np.asarray(random.integers(40, size=shape) / 4).astype(dtype))


def _sequence(kind, forms):
    return lambda random: kind([form(random) for form in forms])


def _mapping(kind, forms):
    return lambda random: kind({key: form(random) for key, form in forms.items()})


def _containers(forms):
    keys = st.sampled_from(["image", "labels", "boxes", "a"])
    return st.one_of(
        st.builds(_sequence, st.sampled_from(SEQUENCES), st.lists(forms, max_size=3)),
        st.builds(_sequence, st.just(Pair._make), st.tuples(forms, forms)),
        st.builds(_mapping, st.sampled_from(MAPPINGS), st.dictionaries(keys, forms, max_size=3)),
    )


@st.composite
def clean_datasets(draw, max_size=7):
    """A list of nested samples that all have one structure."""
    shapes = st.sampled_from([(), (0,), (1,), (3,), (0, 4), (2, 0), (2, 3), (3, 40, 40)])
    arrays = st.builds(_array, st.sampled_from(ARRAYS), st.sampled_from(_DTYPES), shapes)
    form = draw(st.recursive(st.sampled_from(_SCALARS).map(_scalar) | arrays, _containers, max_leaves=6))
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    return [form(random) for _ in range(draw(st.integers(1, max_size)))]


def assert_same(ours, theirs, where="batch"):
    """Equal types and values at every depth."""
    assert type(ours) is type(theirs), f"{where} is {type(ours)}, not {type(theirs)}"
    if isinstance(theirs, torch.Tensor):
        assert ours.requires_grad == theirs.requires_grad, where
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True, msg=lambda why: f"{where}: {why}")
    elif isinstance(theirs, (np.ndarray, np.generic)):
        np.testing.assert_array_equal(ours, theirs, where, strict=True)
    elif isinstance(theirs, Mapping):
        assert list(ours) == list(theirs), f"{where} has the keys {list(ours)}, not {list(theirs)}"
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{where}[{key!r}]")
    elif isinstance(theirs, Sequence) and not isinstance(theirs, (str, bytes)):
        assert len(ours) == len(theirs), f"{where} has {len(ours)} items, not {len(theirs)}"
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{where}[{index}]")
    else:
        assert ours == theirs, f"{where} is {ours!r}, not {theirs!r}"
