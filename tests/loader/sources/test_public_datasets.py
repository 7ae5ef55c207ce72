import numpy as np
import pytest
from annotated import failures
from PIL import Image
from pycocotools import coco

from runflat.sources import COCO, VOC, YOLO, MaskFolder


def test_bccd_has_two_boxes_with_no_area(real_data):
    source = VOC(real_data / "voc/bccd", "all")
    assert (len(source), sum(len(sample["boxes"]) for sample in source)) == (364, 4886)
    assert (source.counts["boxes"], source.counts["dropped_boxes"]) == (4886, 2)
    assert sum(len(VOC(real_data / "voc/bccd", split)) for split in ("trainval", "test")) == 364


def test_the_kangaroos_load_as_they_lie(real_data):
    source = VOC(real_data / "voc/kangaroo")
    assert (len(source), source.classes, source.counts["boxes"], failures(source)) == (44, ["kangaroo"], 66, {})


def test_the_yolo_set_loads_as_it_lies(real_data):
    source = YOLO(real_data / "yolo/config.yaml")
    assert (len(source), len(source.classes)) == (40, 80)
    for sample in source:
        rows = np.loadtxt(sample["path"].replace("/images/", "/labels/").replace(".jpg", ".txt"), ndmin=2)
        with Image.open(sample["path"]) as image:
            centres, sides = rows[:, 1:3] * image.size, rows[:, 3:] * image.size
        assert np.allclose(sample["boxes"], np.hstack([centres - sides / 2, centres + sides / 2]), atol=0.01)
        assert sample["labels"].tolist() == rows[:, 0].tolist()
    assert not failures(MaskFolder(real_data / "yolo/images", real_data / "yolo/masks"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["instances", "person_keypoints"])
@pytest.mark.parametrize("split", ["train2017", "val2017"])
def test_coco_agrees_with_pycocotools(real_data, kind, split):
    path = real_data / f"coco/annotations/{kind}_{split}.json"
    source, reference = COCO(real_data / "coco" / split, path, masks=True), coco.COCO(path)
    assert (len(source), source.counts["boxes"]) == (len(reference.imgs), len(reference.anns))
    for sample in source:
        objects = reference.imgToAnns[sample["image_id"]]
        assert len(sample["boxes"]) == len(objects)
        for row, found in enumerate(objects):
            x, y, width, height = found["bbox"]
            assert np.allclose(sample["boxes"][row], [x, y, x + width, y + height], atol=1e-4)
            assert source.category_ids[sample["labels"][row]] == found["category_id"]
            assert sample["iscrowd"][row] == found["iscrowd"]
            assert np.array_equal(sample["masks"][row], reference.annToMask(found))
            if kind == "person_keypoints":
                assert sample["keypoints"][row].ravel().tolist() == found["keypoints"]
