"""`resize` for float32. Few programs need it, so the others do not wait for it to be compiled."""

from numba import float32

from runflat.transforms.kernels.jit import kernel
from runflat.transforms.kernels.resampling import resize as _resize
from runflat.transforms.kernels.resampling import signature

resize = kernel(signature(float32))(_resize)
