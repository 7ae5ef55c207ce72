"""The ways in which functions here are compiled. None checks for a division by zero, which would stop vectorising."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numba.extending
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def _compiled(**options: object) -> Callable[[Function], Function]:
    decorator: Callable[[Function], Function] = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)
    return decorator


def _internal(**options: object) -> Callable[[Function], Function]:
    """What Python never calls needs no wrapper for that, which would take as long to compile as the function."""
    return _compiled(no_cpython_wrapper=True, **options)


def kernel(signature: object, **options: object) -> Callable[[Function], Function]:
    """For a function that Python calls. It is compiled on import, and kept on disk with all that it calls."""

    def compile_now(function: Any) -> Any:
        dispatcher = _compiled(nogil=True, **options)(function)
        if numba.config.CACHE_DIR:  # which `load` has checked. Numba's own choice of a folder would not be
            with contextlib.suppress(RuntimeError):  # it can no longer be written
                dispatcher.enable_caching()
        try:
            dispatcher.compile(signature)
        except OSError:  # it was compiled, but the disk has no room for it
            dispatcher.get_overload(signature)
        dispatcher.disable_compile()
        return dispatcher

    return compile_now


def allocating(function: Function) -> Function:
    return _internal()(function)


def helper(function: Function) -> Function:
    """For a function that allocates nothing. Counting references to its arrays would take longer than its work."""
    return _internal(_nrt=False)(function)


def inline(function: Function) -> Function:
    return _internal(_nrt=False, forceinline=True)(function)


def fast_inline(function: Function) -> Function:
    """For arithmetic that meets no NaN, and whose last bit does not matter."""
    return _internal(_nrt=False, forceinline=True, fastmath=True)(function)


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that gets its arguments' types, and returns its signature and what emits its instructions."""
    compiled: Callable[..., Any] = numba.extending.intrinsic(function)
    return compiled
