"""Feeds the kernels damaged files and odd shapes. It runs as a program of its own, with Numba's bounds checks on."""

import random
import sys
from collections import Counter

import numpy as np
from pictures import SUBSAMPLINGS, encoded, jpeg, noise, photo

from runflat import transforms as T
from runflat.transforms import kernels
from runflat.transforms.codecs import jpeg as decoder
from runflat.transforms.codecs.jpeg_header import parts_of
from runflat.transforms.codecs.seek_index import make_index
from runflat.transforms.kernels import seek_format

decoder._MIN_SPLICED_BYTES = 0
FILES = [jpeg(photo(70, 90), sampling, restarts=restarts) for sampling in SUBSAMPLINGS for restarts in (0, 3)]
FILES += [encoded(picture, "JPEG", optimize=True, quality=98) for picture in (noise(50, 60, 3), noise(64, 64))]
FILES += [data[:-2] + b"\xff" * fill + data[-2:] for data, fill in zip(FILES, (1, 2, 40), strict=False)]


class EachTime:
    splices = True

    def of(self, data, make, kind=0):
        return make()


def damaged(data, draw):
    data, body = bytearray(data), parts_of(data, "")[-1][2]
    for _ in range(draw.choice([1, 1, 1, 2, 9])):
        at = draw.randrange(2, body) if draw.random() < 0.3 else draw.randrange(body, max(len(data), body + 1))
        length = draw.choice([1, 1, 2, 8, 300])
        data[at : at + length * draw.choice([1, 1, 1, 0])] = draw.choice(
            [draw.randbytes(length), bytes(length), b"\xff\0" * length, b"", bytes([0xFF, draw.randrange(0xD0, 0xDA)])]
            + [bytes([data[at % len(data)] ^ 1 << draw.randrange(8)]) + data[at + 1 : at + length]] * 4
        )
    return bytes(data)


def crop_of(data, indexes, window, reduction):
    """The pixels, or None if the file is refused."""
    try:
        image = decoder.Jpeg(data, "", 3, indexes)
        height, width, _ = image.shape
        if image.precision != 8 or height * width > 1_000_000 or min(height, width) < 17:
            return None
        left, right = sorted(int(share * (width - 1)) for share in window[:2])
        top, bottom = sorted(int(share * (height - 1)) for share in window[2:])
        reduction = image.reduction(reduction)
        pixels, x, y = image.decode(reduction, (left, top, right + 1, bottom + 1))
    except T.DecodeError:
        return None
    rows, columns = ((start + by, end + by) for start, end, by in ((top, bottom, y), (left, right, x)))
    return pixels[tuple(slice(start // reduction, end // reduction + 1) for start, end in (rows, columns))]


def try_damaged_file(draw, tally):
    """A splice refuses what the whole decode refuses, and otherwise gives its pixels."""
    data, window, reduction = (
        damaged(draw.choice(FILES), draw),
        [draw.random() for _ in range(4)],
        2 ** draw.randrange(4),
    )
    spliced, whole = (crop_of(data, indexes, window, reduction) for indexes in (EachTime(), None))
    assert np.array_equal(spliced, whole), (data, window, reduction)
    tally["refused" if whole is None else "decoded"] += 1


def try_wrong_index(draw, tally):
    """As if two files had one hash."""
    own = draw.choice(FILES)
    index = make_index(own, parts_of(own, ""))
    data = draw.choice([damaged(own, draw), draw.choice(FILES), draw.randbytes(len(own)), b"\xff" * len(own)])
    rows, columns = (
        sorted(draw.randint(-1, index.item(at) + 1) for _ in "ab") for at in (seek_format.ROWS, seek_format.COLUMNS)
    )
    part = kernels.load("seek").splice(
        np.frombuffer(data, np.uint8), index, rows[0], columns[0], rows[1], columns[1], 8, 8
    )
    tally["spliced" if len(part) else "not spliced"] += 1


def try_resize(draw, tally):
    def side():
        return draw.choice([1, 2, 15, 16, 17, 63, 64, 65, draw.randint(1, 200)])

    level, dtype = draw.randrange(256), draw.choice(["uint8", "uint16", "float32"])
    image, size = np.full((side(), side(), draw.choice([1, 2, 3, 4, 9])), level, dtype), (side(), side())
    steps = [T.Resize(size, draw.choice(["bilinear", "bicubic", "lanczos"])), T.RandomHorizontalFlip()]
    steps.append(T.RandomCrop([draw.randint(1, length) for length in size]))
    np.testing.assert_allclose(T.Compose([T.Layout("HWC"), *steps])(image), level, rtol=1e-4)
    tally["resized"] += 1


def try_png_rows(draw, tally):
    pixel_bytes, height, width = draw.choice([1, 1, 2, 3, 4, 6, 8]), draw.randint(1, 9), draw.choice([1, 2, 31, 70])
    rows = np.random.randint(draw.choice([2, 256]), size=(height, 1 + width * pixel_bytes), dtype=np.uint8)
    rows[:, 0] = np.random.randint(draw.choice([5, 6, 256]), size=height)
    out = np.zeros((height + 1, width * pixel_bytes), np.uint8)
    assert kernels.load("png_rows").unfilter(rows, pixel_bytes, out) == (rows[:, 0].max() < 5)
    tally["unfiltered"] += 1


if __name__ == "__main__":
    tally = Counter()
    for seed in range(int(sys.argv[1])):
        np.random.seed(seed)
        for case in (try_damaged_file, try_damaged_file, try_wrong_index, try_resize, try_png_rows):
            case(random.Random(f"{seed} {tally.total()}"), tally)
    assert min(tally[name] for name in ("refused", "decoded", "spliced", "not spliced", "resized")) > 50, tally
    print(dict(tally))
