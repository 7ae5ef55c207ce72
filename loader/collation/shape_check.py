"""Which samples do not fit their batch. The verdict never depends on what a worker saw before."""

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from runflat.collation.tree import Path, children, field_at, field_name
from runflat.errors import BatchError
from runflat.transforms.render.pending import Pending

_NUMBERS = (int, float, complex, np.number, np.bool_)
_FRAMEWORKS = ("paddle", "jax", "tensorflow")
_TEXT = {"S": "bytes", "U": "str"}  # of any length
_TINY_BATCH = 3  # too few samples to say what most are like


class Mismatch(Exception):
    def __init__(self, path: Path, messages: dict[int, str], kind: Literal["mismatch", "none"] = "mismatch") -> None:
        self.path = path
        self.messages = messages  # by row
        self.kind = kind


class _Form(NamedTuple):
    """What must agree for values to be batched."""

    what: str
    shape: tuple[int, ...] | None = None
    dtype: Any = None

    def __str__(self) -> str:
        return self.what if self.shape is None else f"{'an array' if self.dtype is None else self.dtype} {self.shape}"

    def holds(self, other: "_Form") -> bool:
        """Whether the other is this, or the same kind of number in fewer bits."""
        if self[:2] != other[:2]:
            return False
        if isinstance(self.dtype, np.dtype) and isinstance(other.dtype, np.dtype):
            # Not uint8 among uint16: such pixels are on another scale.
            widens = self.dtype.kind == other.dtype.kind in "ifc" and self.dtype.itemsize > other.dtype.itemsize
            return widens or self.dtype == other.dtype
        return str(self.dtype) == str(other.dtype)


_OBJECT = _Form("text or an object")


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS) or (type(value) is np.ndarray and not value.ndim and value.dtype.kind in "biufc")


def as_numpy(value: Any) -> Any:
    """A plain array for a tensor, a Pillow image or a kind of array, where that loses nothing."""
    if is_tensor(value):
        try:
            return value.numpy(force=True)
        except TypeError:  # bfloat16, say
            return value
    plain = isinstance(value, (np.ndarray, Image.Image)) and not hasattr(value, "mask")
    foreign = type(value).__module__.startswith(_FRAMEWORKS) and hasattr(value, "__array__")
    return np.asarray(value) if plain or (foreign and "bfloat" not in str(value.dtype).lower()) else value


def common_dtype(dtypes: Counter[np.dtype[Any]]) -> np.dtype[Any]:
    """For arrays that passed `judge`. Only empty ones can be of different kinds, and there the commonest wins."""
    if len({dtype.kind for dtype in dtypes}) > 1:
        return dtypes.most_common(1)[0][0]
    return np.result_type(*dtypes)


def judge(values: list[Any], path: Path, first_samples: Callable[[], list[Any]]) -> None:
    """By a strict majority within the batch, and on a tie by the first samples of the dataset."""
    forms = [_form(value) for value in values]
    standard = _majority(forms)
    if standard is None:
        standard = _majority([_form(field_at(sample, path)) for sample in first_samples()])
        fitting = sum(map(standard.holds, forms)) if standard else 0
        if standard is None or (2 * fitting < len(forms) > _TINY_BATCH):
            standard = next((form for form in forms if all(map(form.holds, forms))), None)
    if standard is None:
        raise BatchError(_uneven(path, forms))
    name = field_name(path)
    odd = {row: form for row, form in enumerate(forms) if not standard.holds(form)}
    if odd:
        raise Mismatch(
            path, {row: f"{name} is {form}, but in the others it is {standard}." for row, form in odd.items()}
        )


def judge_nones(values: list[Any], path: Path, first_samples: Callable[[], list[Any]]) -> None:
    """None among arrays or numbers is a failure, however many have it. Among text, or in every sample, it is data."""
    others = [value for value in values if value is not None] or [field_at(each, path) for each in first_samples()]
    standard = next((form for form in map(_form, others) if form.shape is not None or form.what == "a number"), None)
    if standard:
        message = f"{field_name(path)} is None, but in the others it is {standard}."
        raise Mismatch(path, {row: message for row, value in enumerate(values) if value is None}, "none")


def _form(value: Any) -> _Form:
    value = as_numpy(value)
    if is_number(value):
        return _Form("a number")
    if type(value) in (np.ndarray, Pending):
        dtype = _TEXT.get(value.dtype.kind) or value.dtype.newbyteorder("=")
        return _Form("an array", value.shape, None if 0 in value.shape else dtype)
    if is_tensor(value):
        return _Form("an array", tuple(value.shape), value.dtype)
    if (parts := children(value)) is None:
        return _OBJECT
    if isinstance(value, (tuple, list)) and not hasattr(value, "_fields"):
        return _Form(f"a sequence of {len(value)}")
    return _Form(f"a record of {', '.join(sorted(map(repr, parts)))}")


def _majority(forms: list[_Form]) -> _Form | None:
    return next((form for form, count in Counter(forms).items() if 2 * count > len(forms)), None)


def _uneven(path: Path, forms: list[_Form]) -> str:
    name = field_name(path)
    seen = ", ".join(str(form) for form, _ in Counter(forms).most_common(4))
    keep = f"pass ragged=[{name!r}] to get it as a list" if path else "return a dict, and name the field in ragged="
    return (
        f"Most samples differ in {name}, so they cannot be stacked: {seen}. "
        f"Resize, crop or pad it to one size and dtype, or {keep}."
    )
