"""Times opening each source and fetching its samples, at two sizes, on generated files.

No image is decoded. For scale: an ImageNet JPEG takes about a thousand microseconds.
"""

import argparse
import io
import json
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from report import add_json_option, table, write_json
from runflat import sources

BOXES = 7  # in each image, as in COCO
VOC_HEAD = """
    <folder>JPEGImages</folder>
    <filename>{0}.jpg</filename>
    <path>/data/JPEGImages/{0}.jpg</path>
    <source>
        <database>Unknown</database>
    </source>
    <size>
        <width>64</width>
        <height>48</height>
        <depth>3</depth>
    </size>
    <segmented>0</segmented>"""
VOC_OBJECT = """
    <object>
        <name>c{}</name>
        <pose>Unspecified</pose>
        <truncated>0</truncated>
        <difficult>0</difficult>
        <bndbox>
            <xmin>1</xmin>
            <ymin>2</ymin>
            <xmax>20</xmax>
            <ymax>30</ymax>
        </bndbox>
    </object>"""


def write_sources(root: Path, count: int) -> Iterator[tuple[str, Callable[[], Any]]]:
    Image.new("RGB", (64, 48)).save(picture := io.BytesIO(), "JPEG")
    for folder in ("images/0", "labels/0", "masks/0", "Annotations"):
        (root / folder).mkdir(parents=True)
    (root / "JPEGImages").symlink_to("images/0")
    names = [f"images/0/{number}.jpg" for number in range(count)]
    objects = "".join(map(VOC_OBJECT.format, range(BOXES)))
    labels = "".join(f"{n} 0.512345 0.487654 0.203125 0.312500\n" for n in range(BOXES))
    with tarfile.open(root / "shard.tar", "w") as shard:
        for number, name in enumerate(names):
            (root / name).write_bytes(picture.getvalue())
            (root / f"masks/0/{number}.png").touch()
            (root / f"labels/0/{number}.txt").write_text(labels)
            (root / f"Annotations/{number}.xml").write_text(
                f"<annotation>{VOC_HEAD.format(number)}{objects}</annotation>"
            )
            shard.add(root / name, f"{number}.jpg")
    (root / "list.txt").write_text("".join(f"{name} {number % 10}\n" for number, name in enumerate(names)))
    rows = (f"{name},c{n},1,2,20,30\n" for name in names for n in range(BOXES))
    (root / "boxes.csv").write_text("image,label,xmin,ymin,xmax,ymax\n" + "".join(rows))
    lines = ({"image": name, "boxes": [[1, 2, 20, 30]] * BOXES, "labels": list(range(BOXES))} for name in names)
    (root / "boxes.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    coco = {
        "images": [{"id": n, "file_name": name, "width": 64, "height": 48} for n, name in enumerate(names)],
        "annotations": [
            {"id": n, "image_id": n // BOXES, "category_id": 1, "bbox": [n % BOXES, 2, 19, 28]}
            for n in range(BOXES * count)
        ],
        "categories": [{"id": 1, "name": "thing"}],
    }
    (root / "coco.json").write_text(json.dumps(coco))

    yield "ImageFolder", lambda: sources.ImageFolder(root / "images")
    yield "MaskFolder", lambda: sources.MaskFolder(root / "images", root / "masks")
    yield "ListFile", lambda: sources.ListFile(root / "list.txt")
    yield "CSV, with boxes", lambda: sources.CSV(root / "boxes.csv")
    yield "JSONLines, with boxes", lambda: sources.JSONLines(root / "boxes.jsonl")
    yield "COCO", lambda: sources.COCO(root, root / "coco.json")
    yield "VOC", lambda: sources.VOC(root)
    yield "YOLO", lambda: sources.YOLO(root / "images")
    yield "TarShards", lambda: sources.TarShards(root / "shard.tar", index_dir=root / "indexes")
    yield "Arrays", lambda: sources.Arrays(np.zeros((count, 8, 8, 3), np.uint8), np.arange(count) % 10)
    yield (
        "Concat of a split",
        lambda: sources.Concat(sources.split(sources.ImageFolder(root / "images"), (0.8, 0.2), seed=0)),
    )


def measure(open_source: Callable[[], Any]) -> tuple[float, float]:
    """Microseconds for each sample: to open the source, and to fetch one."""
    started = time.perf_counter()
    source = open_source()
    opened = time.perf_counter()
    indices = np.random.default_rng(0).integers(len(source), size=2000).tolist()
    for index in indices:
        source[index]
    return 1e6 * (opened - started) / len(source), 1e6 * (time.perf_counter() - opened) / len(indices)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 50_000], help="default: %(default)s")
    add_json_option(parser)
    options = parser.parse_args()
    results: dict[str, dict[int, tuple[float, float]]] = {}
    for count in options.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            for name, open_source in write_sources(Path(scratch), count):
                results.setdefault(name, {})[count] = measure(open_source)
    rows = [["microseconds a sample", *(f"{what}, {size:,}" for size in options.sizes for what in ("open", "fetch"))]]
    rows += [[name, *(f"{each:.1f}" for pair in sizes.values() for each in pair)] for name, sizes in results.items()]
    print(table(rows))
    write_json(options, results)


if __name__ == "__main__":
    main()
