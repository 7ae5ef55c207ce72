"""JPEG files of kinds that no installed library writes."""

import struct

import numpy as np
from pictures import encoded


def jpeg_410(image):
    """4:1:0, with the image's size rounded down to units of 32 x 16. The picture is a scramble of the image's blocks.

    A unit has ten blocks, and all use the same tables, so the data of a grey file with as many blocks fits.
    """
    down, across = image.shape[0] // 16, image.shape[1] // 32
    grey = encoded(np.resize(image[..., 1], (8 * down, 80 * across)), "JPEG", quality=95)
    frame, scan = grey.index(b"\xff\xc0"), grey.index(b"\xff\xda")
    new_frame = struct.pack(">HHBHHB", 0xFFC0, 17, 8, 16 * down, 32 * across, 3) + b"\1\x42\0\2\x11\0\3\x11\0"
    new_scan = b"\xff\xda\0\x0c\3\1\0\2\0\3\0\0\x3f\0"
    return grey[:frame] + new_frame + grey[frame + 13 : scan] + new_scan + grey[scan + 10 :]
