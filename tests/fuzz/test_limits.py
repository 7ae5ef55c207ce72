"""The limits of docs/limits.md: up to them a file loads, and past them it is refused in little time and memory."""

import json
import struct
import tarfile
import zlib

import pytest
from pictures import encoded, jpeg, photo, write_files
from trainers import finish, python

from runflat.interop.ppdet import check_reader
from runflat.sources import COCO, VOC, YOLO, ImageFolder, JSONLines

PNG = encoded(photo())
READER = "TrainReader: {inputs_def: {fields: [image]}, sample_transforms: [!DecodeImage {}]}\n"
YOLO_FILES = {"images/a.png": PNG, "labels/a.txt": "0 .5 .5 .1 .1"}
# Each argument is an expression, and each line of the output what that raised.
CAPPED = """
import logging, resource, sys, psutil, imagecodecs, pycocotools.mask
from runflat import read_quarantine, transforms as T
from runflat.interop.ppdet import check_reader
from runflat.sources import *

logging.disable()
memory, seconds = psutil.Process().memory_info().vms + 500_000_000, int(sum(psutil.Process().cpu_times()[:2])) + 20
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
for expression in sys.argv[1:]:
    try:
        print("accepted", ascii(eval(expression)))
    except Exception as error:
        print(type(error).__name__, ascii(str(error)))
"""


def nested(depth):
    return "[" * depth + "]" * depth


def multiplied(form):
    return "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {form % ', '.join([f'*a{n}'] * 9)}\n" for n in range(20))


def xml(inner="", before=""):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    return f"{before}<annotation>{inner}<object><name>a</name>{box}</object></annotation>"


def coco(side=48, count=1, more="0", **fields):
    record = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9], "segmentation": [[1, 1, 9, 1, 9, 9]]}
    images = [{"id": 1, "file_name": "a.png", "width": side, "height": side}]
    records = [record | {"bbox": [n, 1, 9, 9]} | fields for n in range(count)]
    content = {"images": images, "categories": [{"id": 1}], "annotations": records}
    return f'{json.dumps(content)[:-1]}, "info": {more}}}'


def includes(count, line="_READER_: {0}.yml"):
    return {f"{n}.yml": line.format(n + 1) for n in range(count)} | {f"{count}.yml": READER}


def tar_header(kind, size):
    member = tarfile.TarInfo("a.jpg")
    member.type, member.size = kind, size
    return member.tobuf(tarfile.GNU_FORMAT)


def resized_png(side):
    header = b"IHDR" + struct.pack(">II", side, side) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


def replaced(data, at, new):
    return data[:at] + new + data[at + len(new) :]


def save(root, files):
    files = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    return write_files(root, {"a.png": PNG} | files)


JPEG = jpeg(photo())
HUGE_IMAGES = {
    "png": resized_png(60_000),
    "jpeg": replaced(JPEG, JPEG.index(b"\xff\xc0") + 5, b"\xff\0\xff\0"),
    "bmp": replaced(encoded(photo(), "BMP"), 18, struct.pack("<ii", 60_000, -60_000)),
    "gif": replaced(encoded(photo(), "GIF"), 6, b"\xff" * 4),
    "ppm": b"P6 99999999 99999999 255 ",
}
BAD_YAML = {
    "aliases": (multiplied("[%s]"), "aliases add more"),
    "merge keys": (multiplied("{<<: [%s]}"), "aliases add more"),
    "long text": (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 50_000}]", "aliases add more"),
    "a loop": ("train: &a [*a]", "within its own value"),
    "depth": (f"train: {nested(100_000)}", "100 levels"),
    "depth by aliases": ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)), "100 levels"),
}
ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 9}">' for n in range(20))
ROW = '{"image": "a.png"}\n'
MASKS = "COCO({root}, {m}, masks=True)[0]"
# The files, what to do with them, and words of the refusal.
PAST = {
    **{name: ({"m": data}, "T.Decode()({m})", "above the limit") for name, data in HUGE_IMAGES.items()},
    "mask": ({"m": HUGE_IMAGES["png"]}, "T.Decode()(dict(image={root} + '/a.png', mask={m}))", "above the limit"),
    **{f"yolo, {name}": ({"m": text}, "YOLO({m})", words) for name, (text, words) in BAD_YAML.items()},
    **{f"config, {name}": ({"m": text}, "check_reader({m})", words) for name, (text, words) in BAD_YAML.items()},
    "includes": (includes(101), "check_reader({root} + '/0.yml')", "more than 100 files"),
    "bases": (includes(101, "_BASE_: [{0}.yml, ./{0}.yml]"), "check_reader({root} + '/0.yml')", "more than 100 files"),
    "entities": ({"a.xml": xml("&e20;", f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]>')}, "VOC({root})", "entities"),
    "xml depth": ({"a.xml": xml("<object>" * 100_000 + "</object>" * 100_000)}, "VOC({root})", "100 levels"),
    "json line": ({"m": f'{ROW}{{"image": "a.png", "x": {nested(100)}}}'}, "JSONLines({m})[1]", "100 levels"),
    "long json line": ({"m": ROW + nested(1_000_000)}, "JSONLines({m})[1]", "100 levels"),
    "csv depth": ({"m": f"image,boxes\na.png,{nested(50_000)}"}, "CSV({m})", "not a JSON list"),
    "csv cell": ({"m": f"image,label\na.png,{'x' * 200_000}"}, "CSV({m})", "131,072 characters"),
    "coco depth": ({"m": coco(more=nested(1_000_000))}, MASKS, "100 levels"),
    "large mask": ({"m": coco(side=2**31 - 1)}, MASKS, "above the limit"),
    "many masks": ({"m": coco(side=10_000, count=41)}, MASKS, "above the limit"),
    "endless run": ({"m": coco(segmentation={"size": [48, 48], "counts": "o" * 5_000_000})}, MASKS, "not a compressed"),
    "far polygon": ({"m": coco(segmentation=[[0, 0, 1e9, 0, 1e9, 1e9]])}, MASKS, "far outside"),
    "coco keypoints": ({"m": coco(keypoints=[1] * 30_003)}, MASKS, "at most 10,000"),
    "yolo keypoints": (
        YOLO_FILES | {"m": f"val: images\nkpt_shape: [{10**12}, 3]\nflip_idx: [0]"},
        "YOLO({m})",
        "at most 10,000",
    ),
    "class number": ({"m": "a.png 99999999999"}, "ListFile({m})", "between 0 and 99999"),
    "long title": ({"m": "a.bc," * 200_000 + " x y"}, "ListFile({m})", "No line"),
    "folders": ({"d/" * 101 + "a.png": PNG}, "ImageFolder({root})", "100 folders deep"),
    "range": ({}, "TarShards({root} + '/{{0..99999999999}}.tar')", "1,000,000 names"),
    "ranges": ({}, "TarShards({root} + '/' + '{{0..999}}' * 9)", "1,000,000 names"),
    "choices": ({}, "TarShards({root} + '/' + '{{a,b}}' * 200)", "1,000,000 names"),
    "tar header": ({"m": tar_header(b"x", 10**11) + bytes(2048)}, "TarShards({m}, index_dir={root})", "damaged"),
    "tar headers": (
        {"m": tar_header(b"L", 0) * 400 + tar_header(b"0", 0)},
        "TarShards({m}, index_dir={root})[0]",
        "damaged",
    ),
}


@pytest.mark.slow
def test_past_a_limit_the_refusal_is_clear_and_takes_little_time_and_memory(tmp_path):
    roots = {name: str(save(tmp_path / str(n), PAST[name][0])) for n, name in enumerate(PAST)}
    expressions = [PAST[name][1].format(root=repr(root), m=repr(f"{root}/m")) for name, root in roots.items()]
    with python("-c", CAPPED, *expressions) as process:
        lines = finish(process)[0].splitlines()
    for (name, root), line in zip(roots.items(), lines, strict=True):
        assert line.split()[0] in ("ValueError", "OSError", "DecodeError", "AnnotationError", "ConfigError"), name
        assert root in line, name
        assert PAST[name][2] in line, name


def test_up_to_the_limits_all_loads(tmp_path):
    def root(name, files):
        return save(tmp_path / name, files)

    deep_yaml = f"x: {nested(99)}\ny: {'{k: ' * 99}v{'}' * 99}\na: &a {'x' * 999}\nb: [{'*a, ' * 1000}]\n"
    check_reader(root("config", includes(100) | {"100.yml": READER + deep_yaml}) / "0.yml")
    diamonds = {f"{n}{side}.yml": f"_BASE_: [{n + 1}a.yml, {n + 1}b.yml]" for n in range(100) for side in "ab"}
    check_reader(root("bases", diamonds | {"100a.yml": READER, "100b.yml": "x: 1"}) / "0a.yml")
    assert len(YOLO(root("yolo", YOLO_FILES | {"m": "val: images\n" + deep_yaml}) / "m")) == 1
    assert len(VOC(root("voc", {"a.xml": xml("<a>" * 99 + "</a>" * 99)}))[0]["boxes"]) == 1
    lines = root("lines", {"m": f'{{"image": "a.png", "x": {nested(99)}, "y": []}}'}) / "m"
    assert JSONLines(lines, fields={"x": list})[0]["x"] == json.loads(nested(99))
    folder = root("coco", {"m": coco(more=nested(99), keypoints=[1] * 30_000)})
    assert COCO(folder, folder / "m")[0]["keypoints"].shape == (1, 10_000, 3)
    assert len(ImageFolder(root("folders", {"d/" * 100 + "a.png": PNG}))) == 1
