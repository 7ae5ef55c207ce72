"""What Numba cannot say in Python: loads and stores of eight bytes at once.

With NUMBA_BOUNDSCHECK=1 they check their bounds, as indexing does.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from runflat.transforms.kernels.jit import intrinsic

_WORD = ir.IntType(64)


def _address(context: Any, builder: Any, kind: Any, value: Any, at: Any) -> Any:
    array = context.make_array(kind)(context, builder, value)
    if context.enable_boundscheck:
        for index in (at, builder.add(at, _WORD(7))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [at]), _WORD.as_pointer())


@intrinsic
def load_word(_: Any, data: Any, at: Any) -> Any:
    """Eight bytes as one number, the first byte highest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bswap(builder.load(_address(context, builder, data, *values), align=1))

    return types.uint64(data, types.int64), emit


@intrinsic
def store_word(_: Any, data: Any, at: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(builder.bswap(values[2]), _address(context, builder, data, *values[:2]), align=1)
        return context.get_dummy_value()

    return types.void(data, types.int64, types.uint64), emit
