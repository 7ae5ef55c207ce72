"""Turns an exception, and what each step was given, into a record that says what to do."""

import contextlib
import os
import re
import traceback
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any, Protocol

import numpy as np

from runflat.collation import shape_check
from runflat.collation.tree import Path, field_at, field_name, leaves
from runflat.dataset import class_names
from runflat.failures.failure import Failure, Kind, Step
from runflat.storage.changes import FileChanged
from runflat.storage.urls import redacted
from runflat.transforms import AnnotationError, DecodeError
from runflat.transforms.render.clip import LAZY

History = dict[int, Any]  # what each step got, by its position
NONE_HINT = "cv2.imread gives None for a file that it cannot read; Decode says why."
_MAX_FIELDS, _MAX_MESSAGE, _MAX_TRACEBACK = 24, 2000, 8000
_MAX_BOXES = 100
_PILLOW_REFUSALS = ("cannot identify image file", "image file is truncated", "broken data stream")
_SHORTAGE = re.compile(r"MemoryError: |\[Errno (12|23|24)\]|can't allocate memory|Insufficient memory")
_SYSTEM_ERROR = re.compile(r"\[Errno \d+\]|^[\w.]*(OSError|Connection\w*Error|Timeout\w*): ", re.MULTILINE)
# What torch, CuPy and the driver say.
_CUDA_AFTER_FORK = (
    " in forked subprocess",
    "CUDA error: initialization error",
    "cudaErrorInitializationError",
    "CUDA_ERROR_NOT_INITIALIZED",
)
_NAMES_NONE = ("NoneType", "empty()")  # OpenCV takes None for an empty image
_TRIPPED_ON_NONE = (*_NAMES_NONE, "dtype('O')", "'object'", "|O")


class Chain(Protocol):
    """The steps by position: the dataset, the transforms, the batch steps, and then the collation."""

    @property
    def collate_position(self) -> int: ...

    def step_names(self) -> list[str]: ...

    def step(self, position: int) -> Step: ...


def boxes_in(sample: Any, dataset: object) -> list[list[Any]]:
    """The dataset's own boxes with their class names, for a report to draw on the file."""
    for boxes, labels in (("boxes", "labels"), ("gt_bbox", "gt_class")):
        with contextlib.suppress(Exception):
            corners = np.nan_to_num(np.reshape(sample[boxes], (-1, 4))[:_MAX_BOXES].astype(float)).round(1).tolist()
            names, numbers = class_names(dataset), np.ravel(sample.get(labels, [""] * len(corners))).tolist()
            return [[*box, str(names.get(number, number))] for box, number in zip(corners, numbers, strict=False)]
    return []


def describe(sample: object) -> dict[str, dict[str, Any]]:
    try:
        return {field_name(path): _facts(value) for path, value in islice(leaves(sample), _MAX_FIELDS)}
    except Exception:  # a record with less in it is better than none
        return {"sample": {"type": type(sample).__name__}}


def with_error(failure: Failure, error: BaseException, chain: Chain, history: History) -> Failure:
    """Fill in what the exception says. The blame may move to an earlier step."""
    message = message_of(error)
    failure = replace(
        failure,
        kind=_kind(error, message),
        error_type=type(error).__name__,
        message=message,
        traceback=traceback_of(error),
    )
    if failure.key is None and isinstance(error, OSError) and isinstance(error.filename, (str, os.PathLike)):
        failure = replace(failure, key=os.fsdecode(error.filename))
    position = failure.step.position
    if failure.kind != "error":
        return failure
    nones = none_makers(history, position) if position in history else {}
    if nones and any(sign in message for sign in _TRIPPED_ON_NONE):
        path, maker = max(nones.items(), key=lambda item: (item[0] == ("image",), item[1]))
        return replace(
            failure,
            kind="none",
            step=chain.step(maker),
            inputs=describe(history[maker]) if maker else {},
            hint=f"{_label(chain, maker)} made {field_name(path)} None, and {_label(chain, position)} tripped over it. "
            + NONE_HINT,
        )
    if any(sign in message for sign in _NAMES_NONE):  # made within this step, so there is no telling which value
        return replace(failure, hint=f"an earlier line may have given None. {NONE_HINT}")
    return replace(failure, hint=_hint(error, message, chain, history, position)) if position in history else failure


def none_makers(history: History, position: int) -> dict[Path, int]:
    """For each field that is None in what this step got, the step that made it so."""
    paths = [path for path, value in leaves(history[position]) if value is None]
    return {path: _maker(history, position, path, _is_none_field) for path in paths}


def is_shortage(failure: Failure) -> bool:
    """Of memory or descriptors, which the worker may have leaked."""
    return bool(_SHORTAGE.search(f"{failure.error_type}: {failure.message}"))


def may_be_outage(failure: Failure) -> bool:
    """An error of the system or the network, also under another error; or a None, as cv2.imread gives for those."""
    if failure.kind not in ("error", "none"):
        return failure.kind == "read"
    is_none = failure.kind == "none" or NONE_HINT in (failure.hint or "")
    return is_none or is_shortage(failure) or bool(_SYSTEM_ERROR.search(failure.traceback))


def storage_has_answered(failure: Failure) -> bool:
    """A control that fails in this way shows that there is no outage."""
    return failure.error_type == FileChanged.__name__


def is_cuda_after_fork(error: BaseException) -> bool:
    return any(sign in message_of(error) for sign in _CUDA_AFTER_FORK)


def message_of(error: BaseException) -> str:
    try:
        return redacted(str(error)).strip()[:_MAX_MESSAGE]
    except BaseException:
        return "(its message cannot be shown)"


def traceback_of(error: BaseException) -> str:
    try:
        return redacted("".join(traceback.format_exception(error)))[-_MAX_TRACEBACK:]
    except BaseException:
        return "".join(traceback.format_tb(error.__traceback__))[-_MAX_TRACEBACK:]


def _kind(error: BaseException, message: str) -> Kind:
    if isinstance(error, DecodeError):
        return "decode"
    if isinstance(error, AnnotationError):
        return "annotation"
    if isinstance(error, OSError):
        return "decode" if message.startswith(_PILLOW_REFUSALS) else "read"
    return "error"


def _hint(error: BaseException, message: str, chain: Chain, history: History, position: int) -> str | None:
    got, names = history[position], chain.step_names()
    floats = [path for path, value in leaves(got) if _is_float_image(value)]
    if floats and any(sign in message for sign in ("Cannot handle this data type", "uint8", "CV_8U")):
        maker = _maker(history, position, floats[0], lambda sample, path: _is_float_image(field_at(sample, path)))
        who = "Pillow" if "Cannot handle" in message else names[position]
        mend = f"Move {names[maker]} after {names[position]}." if maker else "Convert it first."
        if names[maker] == "Decode":
            mend = "Give Decode value_range=, or leave out keep_depth."
        dtype = field_at(got, floats[0]).dtype
        return f"{_label(chain, maker)} made the {field_name(floats[0])} {dtype}, and {who} needs uint8. {mend}"
    if isinstance(error, (AttributeError, TypeError)) and isinstance(field_at(got, ("image",)), (str, bytes)):
        return (
            None
            if "Decode" in message
            else f"the image is still a path or bytes. Put Decode() before {names[position]}."
        )
    return None


def _maker(history: History, position: int, path: Path, has_it: Callable[[Any, Path], bool]) -> int:
    """The step since whose output the field has been as it is now."""
    earlier = [step for step in sorted(history, reverse=True) if step < position]
    return next((step for step in earlier if not has_it(history[step], path)), 0)


def _is_none_field(sample: Any, path: Path) -> bool:
    return any(found == path and value is None for found, value in leaves(sample))


def _is_float_image(value: Any) -> bool:
    if not isinstance(value, (np.ndarray, *LAZY)) or value.dtype.kind != "f":
        return False
    return len(value.shape) == 3 or (len(value.shape) == 2 and value.shape[1] != 4)  # but not boxes


def _label(chain: Chain, position: int) -> str:
    name = chain.step_names()[position]
    return f"step {position}, {name}," if 0 < position < chain.collate_position else f"the {name}"


def _facts(value: Any) -> dict[str, Any]:
    facts: dict[str, Any] = {"type": "None" if value is None else type(value).__name__}
    value = shape_check.as_numpy(value)
    if isinstance(value, LAZY):
        facts["type"] = "ndarray"
        if all(isinstance(frame.source, np.ndarray) for frame in value.frames):  # decoding may be what failed
            value = value.array()
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        facts |= {"dtype": str(value.dtype), "shape": [int(side) for side in value.shape]}
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        finite = value[np.isfinite(value)] if value.dtype.kind == "f" else value
        if finite.size:
            facts["range"] = [float(finite.min()), float(finite.max())]
        if finite.size < value.size:
            facts["finite"] = False
    return facts
