"""Which samples do not fit their batch. The verdict never depends on what a worker saw before."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np
from PIL import Image

from runflat.collation.tree import Path, children, field_at, field_name
from runflat.errors import BatchError
from runflat.transforms.render.clip import LAZY

Examples = Callable[[], list[Any]]  # samples from across the dataset. It may have to fetch them, so call it last
MayLack = Callable[[Path], bool]  # whether a sample is whole without this field
_Kind = TypeVar("_Kind", bound=Hashable)

ARRAYS = frozenset((np.ndarray, *LAZY))
_NUMBERS = (int, float, complex, np.number, np.bool_)
_FRAMEWORKS = ("paddle", "jax", "tensorflow")
_TEXT = {"S": "bytes", "U": "str"}  # of any length
_JSON = (int, float, str, list, dict, type(None))
_TINY_BATCH = 3  # too few samples to say what most are like


class Mismatch(Exception):
    def __init__(self, path: Path, messages: dict[int, str], kind: Literal["mismatch", "none"] = "mismatch") -> None:
        self.path = path
        self.messages = messages  # by row
        self.kind = kind


@dataclass(frozen=True)
class _Form:
    """What must agree for values to be batched."""

    what: str
    shape: tuple[int, ...] | None = None
    family: str | None = None  # of dtypes
    in_words: str = field(default="", compare=False)

    def __str__(self) -> str:
        return self.in_words or self.what


_OBJECT, _NUMBER, _RECORD = _Form("text or an object"), _Form("a number"), _Form("a record")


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


def outline(value: Any) -> Any:
    """A sample's structure, shapes and dtypes, without the memory of its arrays."""
    value = as_numpy(value)
    if type(value) in ARRAYS:
        return np.broadcast_to(np.zeros((), value.dtype), value.shape)
    if (parts := children(value)) is None:
        return value if is_number(value) or is_tensor(value) or value is None else ""
    parts = {key: outline(part) for key, part in parts.items()}
    return parts if _form(value) == _RECORD else list(parts.values())


def standard_of(in_batch: Counter[_Kind], in_dataset: Counter[_Kind], examples: int) -> _Kind | None:
    """Which kind of sample stays in a mixed batch: the dataset's usual one, or else the batch's commonest."""
    size = in_batch.total()
    usual = [kind for kind in in_batch if 4 * in_dataset[kind] > 3 * examples]
    most = [kind for kind in in_batch if 2 * in_batch[kind] > size]
    tied = [kind for kind in in_batch if 2 * in_batch[kind] == size or size <= _TINY_BATCH]
    return next(iter(usual + most + [kind for kind in tied if 2 * in_dataset[kind] > examples]), None)


def judge(values: Sequence[Any], path: Path, examples: Examples, may_lack: MayLack = lambda path: False) -> None:
    """Raises Mismatch for the values that do not fit the others, and BatchError if there is no telling which."""
    forms = [_form(value) for value in values]
    standard: _Form | None = forms[0]
    if len(in_batch := Counter(forms)) > 1:
        others = [_form(field_at(sample, path)) for sample in examples()]
        standard = standard_of(in_batch, Counter(others), len(others))
    if standard is None:
        raise BatchError(_uneven(path, forms))
    _refuse(path, {row: (form, standard) for row, form in enumerate(forms) if form != standard})
    if standard == _RECORD:
        keys = [set(children(value) or ()) for value in values]
        if some_lack := set.union(*keys) - set.intersection(*keys):
            _refuse_lacking(path, keys, some_lack & _usual_keys(path, examples, values), may_lack)


def judge_alone(value: Any, path: Path, examples: Examples, may_lack: MayLack) -> None:
    """For a sample that has lost its batch-mates. It may be of a rare bucket, so all examples but one must agree."""
    others = Counter(_form(field_at(sample, path)) for sample in examples())
    for usual, count in others.most_common(1):
        if count > _TINY_BATCH and count >= others.total() - 1 and not (usual == _OBJECT and _is_blank(value)):
            _refuse(path, {0: (form, usual)} if (form := _form(value)) != usual else {})
            if usual == _RECORD:
                _refuse_lacking(path, [set(children(value) or ())], _usual_keys(path, examples, [value]), may_lack)


def has_gaps(values: Sequence[Any], kinds: set[type], path: Path, examples: Examples) -> bool:
    """Whether it is text or nested JSON with values missing, which stays a list.

    None among other arrays or numbers is a failure, however many have it.
    """
    if str in kinds and len(kinds) > 1 and all(type(value) is str or _is_blank(value) for value in values):
        return True
    if type(None) not in kinds:
        return False
    others = [value for value in values if value is not None] or [field_at(each, path) for each in examples()]
    if [type(key) for key in path[:2]] == [str, str] and all(isinstance(value, _JSON) for value in others):
        return True
    standard = next((form for form in map(_form, others) if form.shape is not None or form == _NUMBER), None)
    if standard:
        message = f"{field_name(path)} is None, but in the others it is {standard}."
        raise Mismatch(path, {row: message for row, value in enumerate(values) if value is None}, "none")
    return False


def common_dtype(arrays: Sequence[Any], path: Path, examples: Examples) -> np.dtype[Any]:
    """For arrays that passed `judge`: the usual dtype if their values fit it, and else one that holds them all."""
    dtypes = Counter([array.dtype for array in arrays])
    if len(dtypes) == 1:
        return np.result_type(*dtypes)
    if 0 in arrays[0].shape:  # these may be of any dtypes
        return np.result_type(dtypes.most_common(1)[0][0])
    widest = np.result_type(*dtypes)
    if widest.kind not in "iufc":
        return widest
    others = [getattr(as_numpy(field_at(sample, path)), "dtype", None) for sample in examples()]
    usual = standard_of(dtypes, Counter([each for each in others if isinstance(each, np.dtype)]), len(others))
    return np.result_type(usual) if usual is not None and all(_fits(each, usual) for each in arrays) else widest


def _fits(array: Any, dtype: np.dtype[Any]) -> bool:
    """Integers must keep their values. Floats may be rounded, as those of the other samples were."""
    if np.can_cast(array.dtype, dtype):
        return True
    array = array.array() if type(array) in LAZY else array
    with np.errstate(over="ignore"):
        cast = array.astype(dtype)
    return np.array_equal(cast, array) if dtype.kind in "iu" else np.array_equal(np.isinf(cast), np.isinf(array))


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))  # pandas has NaN for an empty cell


def _usual_keys(path: Path, examples: Examples, values: Sequence[Any]) -> set[Any]:
    """Those of most samples in the dataset, or failing that in the batch."""
    records = [parts for sample in examples() if (parts := children(field_at(sample, path)))]
    records = records or [children(value) or {} for value in values]
    return {key for key, count in Counter(key for each in records for key in each).items() if 2 * count > len(records)}


def _refuse(path: Path, odd: dict[int, tuple[_Form, _Form]]) -> None:
    if odd:
        name = field_name(path)
        raise Mismatch(
            path, {row: f"{name} is {form}, but in the others it is {usual}." for row, (form, usual) in odd.items()}
        )


def _refuse_lacking(path: Path, keys: list[set[Any]], usual: set[Any], may_lack: MayLack) -> None:
    needed = {key for key in usual if not may_lack((*path, key))}
    if lacking := {row: ", ".join(sorted(map(repr, needed - own))) for row, own in enumerate(keys) if needed - own}:
        name = field_name(path)
        raise Mismatch(path, {row: f"{name} lacks {names}, which the others have." for row, names in lacking.items()})


def _form(value: Any) -> _Form:
    value = as_numpy(value)
    if is_number(value):
        return _NUMBER
    if type(value) in ARRAYS:
        if 0 in value.shape:
            return _Form("an array", value.shape, None, f"an array {value.shape}")
        dtype = value.dtype.newbyteorder("=")
        return _Form("an array", value.shape, _family(dtype), f"{_TEXT.get(dtype.kind, dtype)} {value.shape}")
    if is_tensor(value):
        return _Form("an array", tuple(value.shape), str(value.dtype), f"{value.dtype} {tuple(value.shape)}")
    if children(value) is None:
        return _OBJECT
    if isinstance(value, (tuple, list)) and not hasattr(value, "_fields"):
        return _Form(f"a sequence of {len(value)}")
    return _RECORD


def _family(dtype: np.dtype[Any]) -> str:
    """Not uint8 among other integers: such pixels are on another scale. Nor uint64, which no signed one holds."""
    if dtype in (np.uint16, np.uint32):
        return "i"
    return dtype.kind if dtype.kind in "ifcSU" else str(dtype)


def _uneven(path: Path, forms: list[_Form]) -> str:
    name = field_name(path)
    seen = ", ".join(str(form) for form, _ in Counter(forms).most_common(4))
    keep = f"pass ragged=[{name!r}] to get it as a list" if path else "return a dict, and name the field in ragged="
    return (
        f"Most samples differ in {name}, so they cannot be stacked: {seen}. "
        f"Resize, crop or pad it to one size and dtype, or {keep}."
    )
