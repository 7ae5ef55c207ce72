"""Data in memory, and datasets made of others."""

import copy

import numpy as np
import pytest
from annotated import coco_json, coco_object, save, voc_object, voc_xml
from pictures import noise

from runflat.sources import COCO, VOC, Arrays, Concat, Subset, split

IMAGES = noise(4, 8, 6, 3)


def test_arrays_give_rows_that_cannot_change_the_data():
    source = Arrays(IMAGES, np.array([[2], [0], [1], [0]], np.uint8), weight=np.arange(4.0))
    sample = source[0]
    assert (sample["image"] == IMAGES[0]).all()
    assert (sample["label"], type(sample["label"]), sample["weight"], source.classes) == (2, int, 0, ["0", "1", "2"])
    assert not any(one[0]["image"].flags.writeable for one in (source, copy.deepcopy(source), Arrays(list(IMAGES))))
    assert IMAGES.flags.writeable


@pytest.mark.parametrize(
    ("images", "labels", "facts"),
    [
        (IMAGES, [0] * 4, {"stage": "decoded", "depth": "uint8", "layout": "HWC", "label": "hard"}),
        (np.zeros((4, 3, 8, 8), np.float32), np.eye(4), {"stage": "decoded", "depth": "float32", "layout": "CHW"}),
        (["a.png", "b.png"], ["dog", "cat"], {"stage": "encoded", "label": "hard"}),
    ],
)
def test_arrays_tell_the_chain_check_what_they_hold(images, labels, facts):
    assert Arrays(images, labels).sample_facts == {"container": "dict", **facts}


def test_arrays_take_names_and_boxes():
    assert [sample["label"] for sample in Arrays(IMAGES[:2], ["cat", "dog"], classes=["dog", "cat"])] == [1, 0]
    first, second = Arrays(IMAGES[:2], [[1], []], boxes=[[[1, 2, 3, 4]], []])
    assert (first["boxes"].dtype, first["labels"].tolist()) == (np.float32, [1])
    assert (second["boxes"].shape, second["labels"].dtype) == ((0, 4), np.int64)


@pytest.mark.parametrize(
    ("labels", "words"), [([0], "lengths"), ([1, 2, 1, 2], "up to 2"), (list("abac"), r"labels\[3\]")]
)
def test_labels_that_do_not_fit_are_refused(labels, words):
    with pytest.raises(ValueError, match=words):
        Arrays(IMAGES, labels, classes=["a", "b"])


def test_any_dataset_can_be_cut_and_joined():
    assert list(Subset("abcd", [3, 0, -2])) == ["d", "a", "c"]
    assert list(Subset("abcd", np.array([True, False, False, True]))) == ["a", "d"]
    joined = Concat(["ab", "", Subset("abcd", []), "c"])
    assert (list(joined), joined[-1], joined.classes, joined.sample_facts) == (["a", "b", "c"], "c", [], {})
    with pytest.raises(IndexError, match="has 4, but the dataset has 4"):
        Subset("abcd", [4])


def test_parts_pass_on_what_their_source_knows(tmp_path):
    text = coco_json(categories=[{"id": 1, "name": "person", "keypoints": ["left_eye", "right_eye"]}])
    source = COCO(save(tmp_path, {"m": text}, ["1.png", "2.png"]), tmp_path / "m")
    for part in (Subset(source, [1]), Concat([source, source]), split(source, [0, 2], seed=0)[1]):
        assert (part.classes, part.sample_facts, part.keypoint_pairs) == (["person"], source.sample_facts, [(0, 1)])
        assert part.key(len(part) - 1) == str(tmp_path / "2.png")


def test_sources_of_two_formats_make_one_batch(tmp_path, make_loader, num_workers):
    save(tmp_path, {"m": coco_json(coco_object(iscrowd=1)), "1.xml": voc_xml(voc_object("ant"))}, ["1.png", "2.png"])
    coco = COCO(tmp_path, tmp_path / "m")
    with pytest.raises(ValueError, match="Class 0 is 'ant' in dataset 1, but 'cat' in dataset 0"):
        Concat([coco, VOC(tmp_path)])
    [batch] = make_loader(Concat([coco, VOC(tmp_path, classes=coco.classes)]), 3, num_workers=num_workers)
    assert [labels.tolist() for labels in batch["labels"]] == [[0], [], [1]]
    assert [flags.tolist() for flags in batch["iscrowd"]] == [[True], [], [False]]


def test_sources_with_different_kinds_of_label_are_not_joined():
    with pytest.raises(ValueError, match=r"Only some of the datasets have \['label'\]"):
        Concat([Arrays(IMAGES), Arrays(IMAGES, [0] * 4)])


def test_a_split_uses_each_sample_once_and_repeats_with_the_seed():
    parts = [list(part) for part in split(range(101), [0.7, 0.2, 0.1], seed=1)]
    assert list(map(len, parts)) == [71, 20, 10]
    assert sorted(index for part in parts for index in part) == list(range(101))
    assert [list(part) for part in split(range(101), [71, 20, 10], seed=1)] == parts
    assert [list(part) for part in split(range(101), [71, 20, 10], seed=2)] != parts


@pytest.mark.parametrize(("sizes", "seed"), [([5, 4], 0), ([0.5, 0.4], 0), ([11, -1], 0), ([], 0), ([5, 5], None)])
def test_a_split_that_does_not_add_up_or_repeat_is_refused(sizes, seed):
    with pytest.raises(ValueError, match="must be"):
        split(range(10), sizes, seed)
