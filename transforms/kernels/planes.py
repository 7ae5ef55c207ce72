"""From RGB bytes to three planes of normalised floats, in one pass."""

from numba import float32, int64, types

from runflat.transforms.kernels.jit import Array, inline, kernel
from runflat.transforms.kernels.vectors import TILE, finish_streaming, store_channel

_LINE = 64  # bytes of a cache line
_RGB, _LEVELS = (types.Array(dtype, 2, "A", readonly=True) for dtype in (types.uint8, float32))


@inline
def _write(rgb: Array, levels: Array, out: Array, streams: bool) -> None:
    red, green, blue = out[0], out[1], out[2]
    (scale0, scale1, scale2), (offset0, offset1, offset2) = _three(levels[0]), _three(levels[1])
    rows, columns = red.shape
    for row in range(rows):
        for start in range(0, columns, TILE):
            x = min(start, columns - TILE)
            store_channel(rgb, row, x, 0, scale0, offset0, red, streams)
            store_channel(rgb, row, x, 1, scale1, offset1, green, streams)
            store_channel(rgb, row, x, 2, scale2, offset2, blue, streams)


@inline
def _three(values: Array) -> tuple[float, float, float]:
    return values[0], values[1], values[2]


@kernel(types.void(_RGB, _LEVELS, float32[:, :, :]), _nrt=False)
def write_planes(rgb: Array, levels: Array, out: Array) -> None:
    """`levels` has the scales and then the offsets. Rows must be contiguous, and at least TILE pixels long."""
    if (int64(out.ctypes.data) | out.strides[0] | out.strides[1] | out.shape[2] * out.itemsize) % _LINE == 0:
        _write(rgb, levels, out, True)
        finish_streaming()
    else:
        _write(rgb, levels, out, False)
