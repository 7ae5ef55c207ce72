"""Parquet files as Hugging Face's `datasets` writes them."""

import io
import json

import pytest
from pictures import encoded, noise

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

IMAGE = {"_type": "Image"}
CLASSES = ("owl", "fox", "bee")


def class_label(names=CLASSES):
    return {"names": list(names), "_type": "ClassLabel"}


def picture(number, side=4):
    return encoded(noise(side, side, 3, seed=number))


def embedded(data):
    return {"bytes": data, "path": None}


def table_bytes(columns, features=None, rows=10, **options):
    metadata = None if features is None else {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns, metadata=metadata), file := io.BytesIO(), row_group_size=rows, **options)
    return file.getvalue()


def write(path, columns, features=None, rows=10, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(table_bytes(columns, features, rows, **options))
    return path


def write_numbered(path, numbers, rows=10, names=CLASSES, side=4, **options):
    """Each row has its `index`, and an image and a label that follow from it."""
    images = [embedded(picture(number, side)) for number in numbers]
    columns = {"image": images, "label": [number % len(names) for number in numbers], "index": list(numbers)}
    return write(path, columns, {"image": IMAGE, "label": class_label(names)}, rows, **options)


def write_split(folder, files=3, each=45, **options):
    for file in range(files):
        name = f"train-{file:05}-of-{files:05}.parquet"
        write_numbered(folder / name, range(file * each, (file + 1) * each), **options)
    return folder
