"""The JPEGs that the benchmarks read: the user's or generated ones, laid out as one epoch."""

import argparse
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

GENERATED_COUNT = 128
CLASSES = 10


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help="a folder of JPEGs, at any depth (default: generated images)")


@dataclass
class Photos:
    """Files are made on first use, under `scratch`. The user's folder is only read."""

    data: Path | None
    scratch: Path
    per_epoch: int

    @cached_property
    def epoch(self) -> list[Path]:
        """`per_epoch` files: a small folder is repeated, and a large one sampled evenly."""
        files = find_jpegs(self.data or generate(self.scratch / "generated"))
        stride = max(1, len(files) // self.per_epoch)
        return [files[position * stride % len(files)] for position in range(self.per_epoch)]

    @cached_property
    def folder(self) -> Path:
        """The epoch's files, in class folders."""
        return copy_into_classes(self.epoch, self.scratch / "epoch")


def find_jpegs(folder: Path) -> list[Path]:
    files = [path for path in folder.resolve().rglob("[!.]*") if path.suffix.lower() in (".jpg", ".jpeg")]
    if not files:
        raise SystemExit(f"There are no .jpg or .jpeg files under {folder}.")
    return sorted(files)


def own_copy(file: Path | str, target: Path) -> Path:
    """With a comment that makes its content its own too, so that no loader has met it before its first epoch."""
    data, comment = Path(file).read_bytes(), target.name.encode()
    target.parent.mkdir(parents=True, exist_ok=True)
    # After the first part of the header, since JFIF's or EXIF's must lead.
    at, part = 4 + int.from_bytes(data[4:6], "big"), b"\xff\xfe" + (2 + len(comment)).to_bytes(2, "big") + comment
    target.write_bytes(data[:at] + part + data[at:] if data.startswith(b"\xff\xd8") else data)
    return target


def copy_into_classes(files: list[Path], root: Path) -> Path:
    for position, file in enumerate(files):
        own_copy(file, root / str(position % CLASSES) / f"{position}.jpg")
    return root


def labelled_paths(root: Path) -> list[tuple[str, int]]:
    """List a folder made by `copy_into_classes`, for loaders that have no source of their own."""
    return [(str(path), int(path.parent.name)) for path in sorted(root.glob("*/*.jpg"))]


def generate(folder: Path) -> Path:
    """Write JPEGs that cost about as much to decode as ImageNet's: 500 x 375 and about 110 kB."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for number in range(GENERATED_COUNT):
        size = (375, 500) if number % 4 == 0 else (500, 375)
        # As in ImageNet, most files keep their colour at full resolution.
        subsampling = "4:2:0" if number % 5 == 0 else "4:4:4"
        photo_like(size, rng).save(folder / f"{number}.jpg", quality=96, subsampling=subsampling)
    return folder


def photo_like(size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    """Noise at every scale, fainter as it gets finer, and mostly in brightness: the spectrum of a photograph."""
    width, height = size
    planes = np.full((3, height, width), 128, np.float32)
    detail = rng.uniform(2.5, 9)
    for plane, strength in zip(planes, (detail, detail / 5, detail / 5), strict=True):
        for cell in (1, 2, 4, 8, 16, 32, 64, 128):
            noise = rng.standard_normal((height // cell + 1, width // cell + 1), np.float32)
            plane += strength * cell**0.3 * np.asarray(Image.fromarray(noise).resize(size, Image.Resampling.BILINEAR))
    channels = [Image.fromarray(plane) for plane in planes.clip(0, 255).astype(np.uint8)]
    return Image.merge("YCbCr", channels).convert("RGB")
