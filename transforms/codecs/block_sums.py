import numpy as np
from numpy.typing import NDArray

_BLOCK = 2048


def block_sums(buffer: bytes | memoryview) -> tuple[NDArray[np.uint64], memoryview]:
    """A sum for each block, and the bytes that are left over: a short stand-in for the whole, to make a checksum of.

    Sums take a fraction of a CRC's time, and one for each block notices blocks that have changed places.
    """
    data = memoryview(buffer)
    whole = len(data) // _BLOCK * _BLOCK
    return np.add.reduce(np.frombuffer(data, "<u8", whole // 8).reshape(-1, _BLOCK // 8), 1), data[whole:]
