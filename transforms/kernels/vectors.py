"""Vector operations on two-dimensional arrays whose rows are contiguous. LLVM maps them to each processor's own.

Numba vectorises only innermost loops, and would keep neither a sum nor a tile in registers.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from runflat.transforms.kernels.jit import intrinsic

LANES, TILE = 64, 16
_INDEX, _FLOATS = ir.IntType(64), ir.VectorType(ir.FloatType(), LANES)
_INT32, _BYTES = ir.IntType(32), ir.IntType(8).as_pointer()
_INTEGERS = ir.VectorType(_INT32, LANES)


class _Floats(types.Type):  # type: ignore[misc]
    pass


@register_model(_Floats)
class _FloatsModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


floats = _Floats("floats")


def _address(context: Any, builder: Any, kind: Any, value: Any, row: Any, at: Any, count: int) -> Any:
    """Of array[row, at : at + count], as a vector."""
    array = context.make_array(kind)(context, builder, value)
    if context.enable_boundscheck:
        rows, columns = cgutils.unpack_tuple(builder, array.shape)
        for index, limit in ((row, rows), (at, columns), (builder.add(at, _INDEX(count - 1)), columns)):
            cgutils.do_boundscheck(context, builder, index, limit)
    start = builder.bitcast(array.data, _BYTES)
    start = builder.gep(start, [builder.mul(row, builder.extract_value(array.strides, 0))])
    element = context.get_data_type(kind.dtype)
    start = builder.gep(builder.bitcast(start, element.as_pointer()), [at])
    return builder.bitcast(start, ir.VectorType(element, count).as_pointer())


def _shuffled(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(order))(order))


def _repeated(builder: Any, value: Any, count: int) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, _INDEX(0))
    return _shuffled(builder, one, one, [0] * count)


@intrinsic
def prefetch(_: Any, array: Any, row: Any, at: Any) -> Any:
    """Start to bring array[row, at] into the processor's cache, without waiting for it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, array, values[0], values[1], values[2], 1), _BYTES)
        kind = ir.FunctionType(ir.VoidType(), [_BYTES, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0i8")
        builder.call(function, [address, _INT32(0), _INT32(2), _INT32(1)])  # to read, into the second level, as data
        return context.get_dummy_value()

    return types.void(array, types.int64, types.int64), emit


@intrinsic
def zeros(_: Any) -> Any:
    return floats(), lambda *_: _FLOATS([0.0] * LANES)


@intrinsic
def add_weighted(_: Any, total: Any, array: Any, row: Any, at: Any, weight: Any) -> Any:
    """total + array[row, at : at + LANES] * weight"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        loaded = builder.load(_address(context, builder, array, values[1], values[2], values[3], LANES), align=1)
        if array.dtype != types.float32:
            loaded = builder.sitofp(builder.zext(loaded, _INTEGERS), _FLOATS)
        product = builder.fmul(loaded, _repeated(builder, values[4], LANES), flags=["contract"])
        return builder.fadd(values[0], product, flags=["contract"])

    return floats(floats, array, types.int64, types.int64, types.float32), emit


@intrinsic
def store(_: Any, array: Any, row: Any, at: Any, total: Any) -> Any:
    """array[row, at : at + LANES] = total, rounded and clipped for integers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, result = _address(context, builder, array, values[0], values[1], values[2], LANES), values[3]
        if array.dtype != types.float32:
            result = builder.fptosi(builder.fadd(result, _FLOATS([0.5] * LANES)), _INTEGERS)
            for beyond, limit in (("<", 0), (">", array.dtype.maxval)):
                limits = _INTEGERS([limit] * LANES)
                result = builder.select(builder.icmp_signed(beyond, result, limits), limits, result)
            result = builder.trunc(result, ir.VectorType(context.get_data_type(array.dtype), LANES))
        builder.store(result, address, align=1)
        return context.get_dummy_value()

    return types.void(array, types.int64, types.int64, floats), emit


@intrinsic
def transpose_tile(_: Any, source: Any, top: Any, left: Any, out: Any, out_top: Any, out_left: Any) -> Any:
    """Write the TILE x TILE values from source[top, left], transposed, to out[out_top, out_left]."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def addresses(kind: Any, array: Any, row: Any, at: Any) -> list[Any]:
            return [_address(context, builder, kind, array, builder.add(row, _INDEX(n)), at, TILE) for n in range(TILE)]

        rows, half = [builder.load(each, align=1) for each in addresses(source, *values[:3])], TILE // 2
        zips = [[start + n // 2 + n % 2 * TILE for n in range(TILE)] for start in (0, half)]
        for _ in range(half.bit_length()):  # interleaving the upper rows with the lower so often transposes them
            rows = [_shuffled(builder, rows[n], rows[n + half], order) for n in range(half) for order in zips]
        for row, address in zip(rows, addresses(out, *values[3:]), strict=True):
            builder.store(row, address, align=1)
        return context.get_dummy_value()

    return types.void(source, types.int64, types.int64, out, types.int64, types.int64), emit


@intrinsic
def store_channel(
    _: Any, rgb: Any, row: Any, x: Any, channel: Any, scale: Any, offset: Any, plane: Any, streams: Any
) -> Any:
    """plane[row, x : x + TILE] = one channel of those pixels of `rgb` * scale + offset

    If it `streams`, they must fill a cache line, which is then written to memory without being read first.
    """
    if not isinstance(channel, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pixels = _address(context, builder, rgb, values[0], values[1], builder.mul(values[2], _INDEX(3)), 3 * TILE)
        loaded = builder.load(pixels, align=1)
        picked = _shuffled(builder, loaded, loaded, list(range(channel.literal_value, 3 * TILE, 3)))
        result = builder.uitofp(picked, ir.VectorType(ir.FloatType(), TILE))
        result = builder.fmul(result, _repeated(builder, values[4], TILE), flags=["contract"])
        result = builder.fadd(result, _repeated(builder, values[5], TILE), flags=["contract"])
        address = _address(context, builder, plane, values[6], values[1], values[2], TILE)
        with builder.if_else(values[7]) as (streaming, cached):
            with streaming:
                builder.store(result, address, 64).set_metadata("nontemporal", builder.module.add_metadata([_INT32(1)]))
            with cached:
                builder.store(result, address, 4)
        return context.get_dummy_value()

    return types.void(rgb, types.int64, types.int64, channel, types.float32, types.float32, plane, types.boolean), emit


@intrinsic
def finish_streaming(_: Any) -> Any:
    """Only after this does another processor see what was stored past the cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.void(), emit
