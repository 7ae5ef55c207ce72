"""Comparing a source on a disk with the same one elsewhere."""

import zipfile

import numpy as np
from annotated import PNG, coco_json, coco_object, save, voc_object, voc_xml
from pictures import encoded

from runflat import sources
from runflat.transforms.image_files import bytes_of

MASK = encoded(np.eye(48, 64, dtype=np.uint8) * 255)
ODD_NAMES = ["a b.png", "100%.png", "a%20b.png", "why?.png", "n#1.png", "c+d.png", "é猫.png", "x&y=z;'.png"]
_FILES = {
    **{f"pets/{kind}/{name}": PNG + name.encode() for kind in ("cat", "st. bernard") for name in ODD_NAMES},
    **{f"{folder}/{n}.png": PNG for n in (1, 2) for folder in ("yolo/images", "voc", "seg/JPEGImages", "depth")},
    **{f"seg/SegmentationClass/{n}.png": MASK for n in (1, 2)},
    **{f"voc/{n}.xml": voc_xml(voc_object()) for n in (1, 2)},
    "seg/class_names.txt": "background\nroad\n",
    "yolo/labels/1.txt": "0 .5 .5 .2 .2",
    "yolo/classes.txt": "cat\n",
    "coco.json": coco_json(coco_object()),
    "table.csv": "file,label\n" + "".join(f'"pets/cat/{name}",{n % 2}\n' for n, name in enumerate(ODD_NAMES)),
    "rows.jsonl": '{"image": "voc/1.png", "mask": "seg/SegmentationClass/1.png"}\n',
    "list.txt": "voc/1.png 1,2,30,40,0\nvoc/../voc/2.png 1,2,30,40,1\n",
    "classes.txt": "cat\ndog\n",
}
# Each takes a function from a path within the files to its place, and options. The first ones list no folder.
UNLISTED = {
    "COCO": lambda at, **more: sources.COCO(at("voc"), at("coco.json"), **more),
    "CSV": lambda at, **more: sources.CSV(at("table.csv"), **more),
    "JSONLines": lambda at, **more: sources.JSONLines(at("rows.jsonl"), classes=["no", "yes"], **more),
    "ListFile": lambda at, **more: sources.ListFile(at("list.txt"), **more),
    "open a table": lambda at, **more: sources.open(at("table.csv"), **more),
    "open a COCO file": lambda at, **more: sources.open(at("coco.json"), root=at("voc"), **more),
}
SOURCES = UNLISTED | {
    "ImageFolder": lambda at, **more: sources.ImageFolder(at("pets"), **more),
    "VOC": lambda at, **more: sources.VOC(at("voc"), **more),
    "VOCSegmentation": lambda at, **more: sources.VOCSegmentation(at("seg"), **more),
    "MaskFolder": lambda at, **more: sources.MaskFolder(at("seg/JPEGImages"), at("seg/SegmentationClass"), **more),
    "YOLO with labels beside it": lambda at, **more: sources.YOLO(at("yolo/images"), **more),
    "Paired": lambda at, **more: sources.Paired(
        at("voc/*.png"), mask=at("seg/SegmentationClass"), depth=at("depth"), **more
    ),
}


def all_layouts(root):
    save(root, _FILES)
    return root


def zipped(folder, path, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for file in sorted(folder.rglob("*"), reverse=True):
            archive.write(file, file.relative_to(folder))
    return path


def everything(source, root):
    """Its classes and samples, with the content of their files, and with nothing that says where the root is."""

    def plain(name, value):
        if name in ("image", "mask", "depth") and not isinstance(value, np.ndarray):
            return bytes_of(value)[0], getattr(value, "meaning", None)
        assert name != "path" or type(value) is str
        return value.removeprefix(str(root)) if name == "path" else np.asarray(value).tolist()

    def sample(index):
        try:
            return [(name, plain(name, value)) for name, value in source[index].items()]
        except ValueError as error:
            return str(error).replace(str(root), "")

    return source.classes, [sample(index) for index in range(len(source))]
