"""Images and image files for tests, and the shortest ways to put them through a loader."""

import io
import struct
import zlib

import cv2
import numpy as np
import tifffile
from PIL import Image

from runflat import DataLoader
from runflat import transforms as T
from runflat.sources import ImageFolder

SUBSAMPLINGS = ("444", "422", "420", "440", "411")
# What a camera does to an upright picture when it stores it with each EXIF orientation.
_AS_STORED = {
    1: lambda image: image,
    2: np.fliplr,
    3: lambda image: np.rot90(image, 2),
    4: np.flipud,
    5: lambda image: image.swapaxes(0, 1),
    6: np.rot90,
    7: lambda image: np.rot90(image, 2).swapaxes(0, 1),
    8: lambda image: np.rot90(image, -1),
}


def photo(height=48, width=64, channels=3, seed=0):
    """Broad patches of colour, finer texture and grain, so that a shift, a flip or swapped channels all show."""
    rng = np.random.default_rng(seed)

    def layer(cell, strength):
        grid = rng.normal(0, strength, (height // cell + 2, width // cell + 2)).astype(np.float32)
        return cv2.resize(grid, (width, height), interpolation=cv2.INTER_CUBIC)

    texture = layer(12, 16) + layer(2, 4)
    return np.dstack([128 + texture + layer(48, 45) for _ in range(channels)]).clip(0, 255).astype(np.uint8)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def difference(image, expected):
    """The mean distance in levels."""
    assert np.shape(image) == np.shape(expected)
    return np.abs(np.asarray(image, np.float64) - np.asarray(expected, np.float64)).mean()


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def tiff_encoded(values, **options):
    """For the TIFF files that neither Pillow nor OpenCV can write."""
    file = io.BytesIO()
    tifffile.imwrite(file, values, metadata=None, **options)
    return file.getvalue()


def opencv_encoded(image, suffix, *options):
    """For what Pillow cannot write: deep colour, and the rarer subsamplings."""
    return cv2.imencode(suffix, image[:, :, ::-1] if image.ndim == 3 else image, options)[1].tobytes()


def by_pillow(data, mode="RGB"):
    return np.asarray(Image.open(io.BytesIO(data)).convert(mode))


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags.tobytes()


def as_stored(image, orientation):
    return np.ascontiguousarray(_AS_STORED[orientation](image))


def jpeg(image, subsampling="420", orientation=1, progressive=False, restarts=0):
    """A file that shows this image once it is turned upright."""
    data = opencv_encoded(
        as_stored(image, orientation),
        ".jpg",
        *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{subsampling}")),
        *(cv2.IMWRITE_JPEG_PROGRESSIVE, int(progressive)),
        *(cv2.IMWRITE_JPEG_RST_INTERVAL, restarts),
    )
    return data if orientation == 1 else with_segment(data, 0xE1, exif(orientation))


def with_segment(jpeg_data, marker, content):
    return jpeg_data[:2] + struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content + jpeg_data[2:]


def with_chunk(png_data, kind, content):
    chunk = struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
    return png_data[:33] + chunk + png_data[33:]


def write_files(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def images_of(loader):
    """The images of one epoch."""
    return [image for batch in loader for image in batch["image"]]


def through_loader(images, steps, seed=0):
    loader = DataLoader([{"image": image} for image in images], transform=steps, seed=seed, num_workers=0)
    results = images_of(loader)
    assert not loader.quarantine, loader.quarantine[0].in_full()
    return results


def load_folder(root, steps=None, **options):
    """The images by file name, and the failures."""
    with DataLoader(ImageFolder(root), transform=steps or T.Decode(), **{"num_workers": 0, **options}) as loader:
        rows = [row for batch in loader for row in zip(batch["path"], batch["image"], strict=True)]
        return {path.removeprefix(f"{root}/"): image for path, image in rows}, list(loader.quarantine)
