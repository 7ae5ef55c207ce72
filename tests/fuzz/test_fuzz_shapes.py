"""Whatever is done to a file of LabelMe, CVAT or COCO: sound samples, or an error that names the file."""

import base64
import json
import struct
import zlib

import numpy as np
import pytest
from annotated import PNG, coco_json, coco_object, failures, save
from drawn import base64_png, cvat_image, cvat_shape, cvat_xml, labelme_json, labelme_shape
from hypothesis import given
from hypothesis import strategies as st
from mutations import edited_data, edited_text, fuzz
from test_fuzz_annotations import XML_WORDS, root, samples_of  # noqa: F401

from runflat.sources import COCO, CVAT, LabelMe

pytestmark = [pytest.mark.filterwarnings("error::RuntimeWarning"), pytest.mark.usefixtures("root")]

LABELME = labelme_json(
    labelme_shape(group_id=1),
    labelme_shape("point", [[3, 4]], "nose", group_id=1),
    labelme_shape("polygon", [[1, 2], [9, 2], [9, 9]], group_id=1),
    labelme_shape("circle", [[30, 20], [36, 28]]),
    labelme_shape("mask", [[2, 3], [3, 4]], mask=base64_png(np.eye(2, dtype=bool))),
    imagePath="b.png",
    flags={"dark": True},
)
CVAT_SHAPES = [
    cvat_shape(rotation=10, group_id=1),
    cvat_shape("skeleton", inside=cvat_shape("points", "nose", points="3,4", outside=0), group_id=1),
    cvat_shape("polygon", points="1,2;9,2;9,9"),
    cvat_shape("ellipse", cx=30, cy=24, rx=9, ry=5),
    cvat_shape("mask", rle="1, 2, 1", left=7, top=5, width=2, height=2),
    cvat_shape("tag"),
]
CVAT_FILE = cvat_xml(cvat_image(*CVAT_SHAPES), points=["nose"])
COCO_FILE = coco_json(
    coco_object(bbox=None, segmentation=[[1, 2, 9, 2, 9, 9]], area=1),
    coco_object(bbox=[], segmentation={"size": [48, 64], "counts": [72, 1000, 2000]}, image_id=2, ignore=0),
    *[coco_object(attributes={"rotation": 10})] * 2,
    images=[{"id": 1, "file_name": "/gone/a.png"}, {"id": 2, "coco_url": "/gone/a.png"}],
    categories=[{"id": 0, "name": "cat", "supercategory": "none"}, {"id": 3, "name": "cat", "supercategory": "cat"}],
)


@fuzz(40)
@given(text=edited_data(json.loads(LABELME)).map(json.dumps) | edited_text(LABELME), masks=st.booleans())
def test_labelme(tmp_path, text, masks):
    folder = tmp_path / "data"
    samples_of(folder, {"b.json": text}, lambda: LabelMe(folder, masks=masks))


@fuzz(40)
@given(text=edited_text(CVAT_FILE, XML_WORDS), masks=st.booleans())
def test_cvat(tmp_path, text, masks):
    folder = tmp_path / "data"
    samples_of(folder, {"m.xml": text}, lambda: CVAT(folder, masks=masks))


@fuzz(40)
@given(text=edited_data(json.loads(COCO_FILE)).map(json.dumps))
def test_coco_as_tools_export_it(tmp_path, text):
    folder = tmp_path / "data"
    samples_of(folder, {"m": text}, lambda: COCO(folder, folder / "m"))


def test_the_files_are_sound_before_they_are_edited(tmp_path):
    folder = save(tmp_path / "data", {"b.json": LABELME, "m.xml": CVAT_FILE, "m": COCO_FILE})
    sources = LabelMe(folder, masks=True), CVAT(folder, masks=True), COCO(folder, folder / "m")
    assert [len(source[0]["boxes"]) for source in sources] == [3, 4, 3]


def test_past_a_limit_a_labelme_file_costs_its_image(tmp_path):
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + PNG[24:29]
    huge = base64.b64encode(PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]).decode()
    files = {"a.json": labelme_json(), "b.json": labelme_json(labelme_shape("mask", mask=huge)), "c.json": "[" * 9999}
    found = failures(LabelMe(save(tmp_path / "data", files)))
    assert ("above the limit" in found[1], "100 levels" in found[2]) == (True, True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('<!DOCTYPE a [<!ENTITY e "x">]><annotations/>', "entities"),
        (cvat_xml("<a>" * 100 + "</a>" * 100), "100 levels"),
        (cvat_xml(cvat_image(cvat_shape("mask", rle=10**10, left=0, top=0, width=10**5, height=10**5))), "the limit"),
        (cvat_xml(cvat_image(cvat_shape("points", points="1,1;" * 10_001))), "at most 10,000"),
    ],
    ids=range(4),
)
def test_past_a_limit_a_cvat_file_is_refused(tmp_path, text, words):
    with pytest.raises(ValueError, match=words):
        CVAT(save(tmp_path / "data", {"m.xml": text}))
