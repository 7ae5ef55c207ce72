"""The small files that all scenarios share. In each layout, they are in the order of the pictures' numbers."""

import importlib.util
import json
import tarfile
import zipfile

import numpy as np
from PIL import Image

PICTURES, CLASSES, SHARDS = 300, 3, 3
CUT_SHORT = (41, 170, 299)
HAS_PYARROW = bool(importlib.util.find_spec("pyarrow"))
_SPLICED_BYTES = 12_000  # of a larger JPEG, only the crop is decoded
_PPDET_CONFIG = """
TrainDataset: !COCODataSet
  dataset_dir: {folder}
  image_dir: classes
  anno_path: coco.json
  data_fields: [image, gt_bbox, gt_class, is_crowd]
TrainReader:
  sample_transforms: [Decode: {{}}, RandomDistort: {{}}, RandomCrop: {{}}, RandomFlip: {{}}]
  batch_transforms:
  - BatchRandomResize: {{target_size: [16, 32], random_size: true, keep_ratio: false}}
  - NormalizeImage: {{}}
  - Permute: {{}}
  - PadGT: {{}}
"""


def write(folder):
    rng = np.random.default_rng(0)
    paths = []
    for number in range(PICTURES):
        name = f"{label_of(number)}/{number:03}"
        picture = Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8))
        picture = picture.resize(rng.integers(32, 72, 2).tolist())
        suffix = {0: "png", 5: "png", 7: "webp"}.get(number % 10, "jpg")
        paths.append(path := _save(picture, folder / "classes" / f"{name}.{suffix}"))
        large = _save(_noise(rng, (*rng.integers(112, 144, 2), 3), 256), folder / "large" / f"{name}.jpg", quality=95)
        assert large.stat().st_size > _SPLICED_BYTES
        for each in (path, large) if number in CUT_SHORT else ():
            each.write_bytes(each.read_bytes()[:-200])
        _save(_noise(rng, picture.size[::-1], CLASSES), folder / "masks" / f"{name}.png")
        _save(_noise(rng, picture.size[::-1], 256), folder / "depth" / f"{name}.png")
    _write_archives(folder, paths)
    _write_annotations(folder, paths)
    if HAS_PYARROW:
        _write_parquet(folder / "parquet", paths)


def label_of(number):
    return number * CLASSES // PICTURES


def pictures_in(folder):
    return sorted((folder / "classes").glob("*/*"))


def _noise(rng, shape, levels):
    return Image.fromarray(rng.integers(levels, size=shape, dtype=np.uint8))


def _save(picture, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, **options)
    return path


def _in_shards():
    return enumerate(np.arange(PICTURES).reshape(SHARDS, -1).tolist())


def _write_archives(folder, paths):
    with zipfile.ZipFile(folder / "classes.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in paths:
            archive.write(path, path.relative_to(folder))
    (folder / "shards").mkdir()
    for shard, numbers in _in_shards():
        with tarfile.open(folder / "shards" / f"{shard}.tar", "w") as tar:
            for number in numbers:
                (folder / "label").write_text(str(label_of(number)))
                tar.add(paths[number], paths[number].name)
                tar.add(folder / "label", f"{number:03}.cls")


def _write_annotations(folder, paths):
    """A table of the labels, and one to three boxes for each picture as COCO, LabelMe and PaddleDetection have them."""
    rows = "".join(f"{path.relative_to(folder)},{path.parent.name}\n" for path in paths)
    (folder / "table.csv").write_text(f"image,label\n{rows}")
    images, objects = [], []
    (folder / "labelme").mkdir()
    for number, path in enumerate(paths):
        width, height = Image.open(folder / "masks" / path.parent.name / f"{path.stem}.png").size
        boxes = [(kind, number % 7 + 4 * kind, number % 11) for kind in range(1 + number % CLASSES)]
        images.append({"id": number, "file_name": f"{path.parent.name}/{path.name}", "width": width, "height": height})
        objects += [{"image_id": number, "category_id": kind + 1, "bbox": [x, y, 12, 12]} for kind, x, y in boxes]
        shapes = [{"label": f"kind {kind}", "points": [[x, y], [x + 12, y], [x, y + 12]]} for kind, x, y in boxes]
        labelme = {"imagePath": path.name, "imageWidth": width, "imageHeight": height, "shapes": shapes}
        (folder / "labelme" / f"{path.stem}.json").write_text(json.dumps(labelme))
        (folder / "labelme" / path.name).hardlink_to(path)
    coco = {
        "images": images,
        "annotations": [{"id": number, "area": 144, **each} for number, each in enumerate(objects, 1)],
        "categories": [{"id": kind + 1, "name": f"kind {kind}"} for kind in range(CLASSES)],
    }
    (folder / "coco.json").write_text(json.dumps(coco))
    (folder / "ppdet.yml").write_text(_PPDET_CONFIG.format(folder=folder))


def _write_parquet(folder, paths):
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir()
    for shard, numbers in _in_shards():
        images = [{"bytes": paths[number].read_bytes(), "path": paths[number].name} for number in numbers]
        table = pa.table({"image": images, "label": list(map(label_of, numbers))})
        pq.write_table(table, folder / f"{shard}.parquet", row_group_size=25)
