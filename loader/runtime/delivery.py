"""Batches as a framework's tensors, over the same memory."""

import importlib
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runflat.collation.tree import map_leaves
from runflat.config import Output


def converter(output: Output) -> Callable[[Any], Any]:
    if output == "numpy":
        return lambda batch: batch
    try:
        framework = importlib.import_module(output)
    except ImportError as error:
        raise ImportError(f'output="{output}" needs {output}, which cannot be imported: {error}') from error
    makers: dict[str, Callable[[Any], Any]] = {
        "torch": lambda array: framework.from_numpy(array),
        "paddle": lambda array: _to_paddle(framework, array),
        "jax": lambda array: _to_jax(framework, array),
    }
    return partial(map_leaves, partial(_convert, makers[output]))


def _convert(make: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is not np.ndarray or value.dtype.kind not in "biufc":
        return value
    return make(np.require(value, value.dtype.newbyteorder("="), ["C", "W"]))


def _to_jax(jax: ModuleType, array: NDArray[Any]) -> Any:
    kept = jax.dtypes.canonicalize_dtype(array.dtype)
    if array.dtype.kind in "iu" and kept != array.dtype and (array != array.astype(kept)).any():
        raise OverflowError(
            f"A batch has {array.dtype} values up to {abs(array).max()}, which JAX would wrap round in {kept}. "
            'Call jax.config.update("jax_enable_x64", True), or make that field a string.'
        )
    return jax.device_put(array, may_alias=True)


def _to_paddle(paddle: ModuleType, array: NDArray[Any]) -> Any:
    if array.dtype.kind == "u" and array.itemsize > 1:  # Paddle lacks these, and would read uint16 as bfloat16
        array = array.astype(np.int32 if array.itemsize == 2 else np.int64)
    return paddle.base.core.eager.Tensor(value=array, place=paddle.CPUPlace(), zero_copy=True)
