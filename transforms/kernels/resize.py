"""`resize` for uint8."""

from numba import uint8

from runflat.transforms.kernels.jit import kernel
from runflat.transforms.kernels.resampling import resize as _resize
from runflat.transforms.kernels.resampling import signature

resize = kernel(signature(uint8))(_resize)
