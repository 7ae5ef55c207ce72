"""Small annotated datasets on disk, and ways to look at their samples."""

import json
import os

import numpy as np
from pictures import encoded, photo, write_files

from runflat import DataLoader

PNG = encoded(photo(48, 64))


def save(root, files, images=()):
    """Text is saved as UTF-8. Every image is 64 wide and 48 high."""
    files = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    return write_files(root, dict.fromkeys(images, PNG) | files)


def column(source, name):
    """One field of all samples, as plain lists, with paths from the source's root."""
    values = [sample[name] for sample in source]
    if name in ("image", "mask", "path"):
        return [os.path.relpath(value, source.root) for value in values]
    return [value.round(3).tolist() if name == "boxes" else np.asarray(value).tolist() for value in values]


def contents(source):
    return source.classes, {name: column(source, name) for name in source.fields}


def failures(source):
    """The messages of the samples that an epoch quarantines, by index. All must be of the kind `annotation`."""
    with DataLoader(source, num_workers=0, seed=0) as loader:
        delivered = len(list(loader))
    assert delivered + len(loader.quarantine) == len(source)
    assert {failure.kind for failure in loader.quarantine} <= {"annotation"}
    assert all(failure.key == source.key(failure.index) for failure in loader.quarantine)
    return {failure.index: failure.message for failure in loader.quarantine}


def voc_object(name="cat", box=(1, 2, 30, 40), more=""):
    corners = "".join(f"<{tag}>{x}</{tag}>" for tag, x in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    return f"<object>{more}<name>{name}</name><bndbox>{corners}</bndbox></object>\n"


def voc_xml(*objects, head="<size><width>64</width><height>48</height></size>"):
    return f"<annotation>\n{head}\n{''.join(objects)}</annotation>\n"


def coco_object(**changes):
    """A field that is set to None is left out."""
    record = {"id": 1, "image_id": 1, "category_id": 3, "bbox": [1, 2, 10, 20]} | changes
    return {name: value for name, value in record.items() if value is not None}


def coco_json(*annotations, **changes):
    images = [{"id": n, "file_name": f"{n}.png", "width": 64, "height": 48} for n in (1, 2)]
    categories = [{"id": 90, "name": "ant"}, {"id": 3, "name": "cat"}]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories} | changes, indent=1)
