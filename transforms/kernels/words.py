"""What Numba cannot say in Python: loads and stores of many bytes at once.

With NUMBA_BOUNDSCHECK=1 they check their bounds, as indexing does.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from runflat.transforms.kernels.jit import intrinsic

RUN = 32
_WORD, _RUN = ir.IntType(64), ir.VectorType(ir.IntType(8), RUN)


def _address(context: Any, builder: Any, kind: Any, value: Any, at: Any, as_type: Any = _WORD, count: int = 8) -> Any:
    array = context.make_array(kind)(context, builder, value)
    if context.enable_boundscheck:
        for index in (at, builder.add(at, _WORD(count - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [at]), as_type.as_pointer())


@intrinsic
def load_word(_: Any, data: Any, at: Any) -> Any:
    """Eight bytes as one number, the first byte highest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bswap(builder.load(_address(context, builder, data, values[0], values[1]), align=1))

    return types.uint64(data, types.int64), emit


@intrinsic
def store_word(_: Any, data: Any, at: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(builder.bswap(values[2]), _address(context, builder, data, values[0], values[1]), align=1)
        return context.get_dummy_value()

    return types.void(data, types.int64, types.uint64), emit


@intrinsic
def copy_run(_: Any, source: Any, at: Any, out: Any, to: Any) -> Any:
    """Copy RUN bytes, and return how many of them come before the first 0xFF."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        run = builder.load(_address(context, builder, source, values[0], values[1], _RUN, RUN), align=1)
        builder.store(run, _address(context, builder, out, values[2], values[3], _RUN, RUN), align=1)
        found = builder.bitcast(builder.icmp_signed("==", run, _RUN([-1] * RUN)), ir.IntType(RUN))
        return builder.zext(builder.cttz(found, ir.IntType(1)(0)), _WORD)

    return types.int64(source, types.int64, out, types.int64), emit
