"""Times Decode on each file format, small and large, against the faster of OpenCV and Pillow.

Every library has one thread, gets the file's bytes, and must return an RGB array. Neither peer checks for damage.
Times are CPU time. Numba is imported, as it is in a loader that resizes, which lets PNG files use a kernel.
"""

import argparse
import io
import time
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import cv2
import numpy as np
from PIL import Image

from photos import photo_like
from report import add_json_option, table, write_json
from runflat import transforms as T
from runflat.transforms import kernels
from runflat.workers.system import keep_freed_memory

SIZES = ((32, 32), (640, 480), (2592, 1944))
# The format, Pillow's mode, and the options to save it with.
FILES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "JPEG": ("JPEG", "RGB", {"quality": 90}),
    "JPEG, progressive": ("JPEG", "RGB", {"quality": 90, "progressive": True}),
    "JPEG, grey": ("JPEG", "L", {"quality": 90}),
    "JPEG, with EXIF": ("JPEG", "RGB", {"quality": 90, "exif": b"Exif\0\0II*\0\x08\0\0\0" + bytes(6)}),
    "PNG": ("PNG", "RGB", {"compress_level": 3}),
    "PNG, with alpha": ("PNG", "RGBA", {"compress_level": 3}),
    "PNG, grey": ("PNG", "L", {"compress_level": 3}),
    "PNG, palette": ("PNG", "P", {"compress_level": 3}),
    "WebP": ("WEBP", "RGB", {"method": 0}),
    "WebP, lossless": ("WEBP", "RGB", {"method": 0, "lossless": True}),
    "BMP": ("BMP", "RGB", {}),
    "TIFF": ("TIFF", "RGB", {}),
    "TIFF, LZW": ("TIFF", "RGB", {"compression": "tiff_lzw"}),
    "TIFF, Deflate": ("TIFF", "RGB", {"compression": "tiff_adobe_deflate"}),
    "GIF": ("GIF", "P", {}),
}


def decoders(data: bytes) -> Iterator[tuple[str, Callable[[], object]]]:
    decode = T.Decode()
    yield "runflat", lambda: decode(data)
    yield "OpenCV", lambda: cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    yield "Pillow", lambda: np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def microseconds(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The libraries take turns, so that a change in the machine's speed meets them all."""
    timers = {library: timeit.Timer(call, timer=time.process_time) for library, call in calls.items()}
    count = max(1, int(0.01 / max(min(timer.repeat(2, 1)) for timer in timers.values())))
    rounds = [{library: timer.timeit(count) for library, timer in timers.items()} for _ in range(5)]
    return {library: 1e6 * min(each[library] for each in rounds) / count for library in timers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_json_option(parser)
    options = parser.parse_args()
    cv2.setNumThreads(0)
    keep_freed_memory()
    kernels.load("png_rows")
    results = {}
    for width, height in SIZES:
        picture = photo_like((width, height), np.random.default_rng(0))
        rows = [[f"{width} x {height}, microseconds", "runflat", "OpenCV", "Pillow", "times the faster peer"]]
        for name, (kind, mode, settings) in FILES.items():
            picture.convert(mode).save(file := io.BytesIO(), kind, **settings)
            times = microseconds(dict(decoders(file.getvalue())))
            results[f"{name}, {width} x {height}"] = times
            ours, *theirs = times.values()
            rows.append([name, *(f"{taken:,.0f}" for taken in times.values()), f"{min(theirs) / ours:.2f}"])
        print(table(rows), end="\n\n", flush=True)
    write_json(options, results)


if __name__ == "__main__":
    main()
