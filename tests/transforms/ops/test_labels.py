"""Boxes, masks, keypoints and the other per-object fields, through single steps."""

import copy

import numpy as np
import pytest
from epochs import blamed, run_epoch
from painting import PAIRS, painted, samples_of
from pictures import photo

from runflat import transforms as T
from runflat.transforms.ops.labels import BOX_FORMATS

STEPS = [
    T.Resize(40, max_size=50),
    T.RandomShortestSize([30, 40], 60),
    T.CenterCrop(150, mask_fill=255),
    T.RandomCrop(40, 4),
    T.RandomResizedCrop(32),
    T.RandomIoUCrop(sampler_options=[0.0]),
    T.RandomHorizontalFlip(1, PAIRS),
    T.RandomVerticalFlip(1, PAIRS),
    T.Pad((1, 2), 7, "edge"),
    T.Letterbox(64),
    T.RandomZoomOut(p=1),
    T.RandomRotation(30),
    T.Mosaic(100),
    T.CutMix(),
    T.ConvertBoxes("cxcywhn"),
    T.TrackOriginal(),
    T.PerObject("labels", "names"),
    T.RandomApply([T.Pad(1)], 1),
    T.RandomChoice([[T.Pad(1), T.Pad(2)], T.Pad(3)], [1, 2]),
    T.InEpochs(T.Pad(1), 0, 3),
]
BATCH_STEPS = [T.PadBatch(32, mask_fill=255), T.PadBoxes(9), T.RandomBatchResize([32, (40, 48)])]


def with_boxes(boxes, **fields):
    return {"image": photo(), "boxes": boxes, **fields}


def apply(step, sample):
    return step([sample, sample])[0] if step.on_batches else step(sample, sample, sample, sample)


@pytest.mark.parametrize("step", STEPS + BATCH_STEPS, ids=lambda step: step.name)
def test_no_step_changes_its_input(step):
    sample = painted(1)
    before = copy.deepcopy(sample)
    apply(step, sample)
    np.testing.assert_equal(sample, before)


@pytest.mark.parametrize("step", STEPS + BATCH_STEPS, ids=lambda step: step.name)
def test_repr_builds_the_step_again(step):
    again = eval(repr(step), vars(T).copy())
    assert repr(again) == repr(step)
    results = []
    for each in (step, again):
        np.random.seed(0)
        results.append(apply(each, painted(1)))
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.name)
def test_a_sample_with_no_boxes_is_good(make_loader, step):
    empty = with_boxes([], labels=[], masks=[], keypoints=[], names=[])
    back = T.ConvertBoxes("xyxy", getattr(step, "format", "xyxy"))
    (sample,) = samples_of(make_loader([empty], transform=[T.PerObject("names"), step, back]))
    assert sample["boxes"].shape == (0, 4)
    assert (sample["labels"].shape, sample["labels"].dtype) == ((0,), np.int64)


@pytest.mark.parametrize("kind", ["list", "array", "tensor"])
def test_a_box_is_clipped_or_dropped_with_all_its_fields(make_loader, kind):
    make = pytest.importorskip("torch").tensor if kind == "tensor" else {"list": list, "array": np.array}[kind]
    boxes = [[5, 5, 5, 9], [0, 0, 9, 9], [20, -3, 70, 30], [30, 20, 40, 30]]
    numbers = {name: make([0, 1, 2, 3]) for name in ("labels", "iscrowd", "scores")}
    masks = np.arange(4, dtype=np.uint8)[:, None, None] * np.ones((48, 64), np.uint8)
    sample = with_boxes(make(boxes), masks=masks, keypoints=np.full((4, 2, 3), 20), **numbers)
    loader = make_loader([sample], transform=[T.PerObject("scores"), T.CenterCrop((48, 32)), T.PerObject("scores")])
    (result,) = samples_of(loader)
    assert result["boxes"].tolist() == [[4, 0, 32, 30], [14, 20, 24, 30]]
    assert [result[name].tolist() for name in numbers] == [[2, 3]] * 3
    assert result["masks"][:, 0, 0].tolist() == [2, 3]
    assert len(result["keypoints"]) == loader.stats().dropped_boxes == 2


@pytest.mark.parametrize("step", [T.Resize(32), T.ConvertBoxes("xywh")], ids=repr)
@pytest.mark.parametrize(
    "boxes",
    [[[1, 1, np.nan, 9]], [[9, 1, 1, 9]], [[1, 1, 900, 9]], [[0.1, 0.1, 0.5, 0.5]], [[1, 1, 9, 9]] * 2, [[1] * 5]],
)
def test_broken_boxes_cost_their_sample(make_loader, step, boxes):
    loader = make_loader([with_boxes(each, labels=[0]) for each in ([[1, 1, 9, 9]], boxes)], transform=step)
    run_epoch(loader)
    assert blamed(loader) == [(1, "annotation")]


def test_a_flip_swaps_left_and_right_keypoints_and_gives_masks_that_torch_takes():
    sample = {"image": photo(), "keypoints": [[[10, 5, 2], [7, 7, 0], [30, 9, 1]]], "mask": photo()[..., 0]}
    flipped = T.RandomHorizontalFlip(1, PAIRS)(sample)
    assert flipped["keypoints"].tolist() == [[[0, 0, 0], [53, 5, 2], [33, 9, 1]]]
    assert min(flipped["mask"].strides) > 0
    with pytest.raises(T.ChainError, match="keypoint_pairs"):
        T.RandomHorizontalFlip(1)(sample)


def test_a_keypoint_just_past_a_crop_is_hidden():
    sample = {"image": photo(), "keypoints": [[[x, 9, 2] for x in (15, 16, 47, 48)]]}
    assert T.CenterCrop((48, 32))(sample)["keypoints"][0, :, 2].tolist() == [0, 2, 2, 0]


@pytest.mark.parametrize("fill", [255, -100])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_padding_gets_the_mask_fill_whatever_the_masks_dtype(fill, dtype):
    sample = {"image": photo(), "mask": np.ones((48, 64), dtype), "masks": np.ones((1, 48, 64), dtype)}
    steps = [T.Pad(2, mask_fill=fill), T.Letterbox(32, mask_fill=fill), T.RandomRotation((30, 30), mask_fill=fill)]
    for step in (*steps, T.Mosaic(64, mask_fill=fill), T.PadBatch(32, mask_fill=fill)):
        result = apply(step, sample)
        assert set(np.unique(result["mask"])) == {1, fill}
        assert set(np.unique(result["masks"])) == {0, 1}


@pytest.mark.parametrize("format", BOX_FORMATS)
def test_boxes_convert_there_and_back(format):
    there = T.ConvertBoxes(format)(with_boxes([[8, 6, 24, 30]]))
    expected = {"xyxy": [8, 6, 24, 30], "xywh": [8, 6, 16, 24], "cxcywh": [16, 18, 16, 24]}[format.rstrip("n")]
    np.testing.assert_allclose(there["boxes"][0] * ([64, 48] * 2 if format.endswith("n") else 1), expected)
    np.testing.assert_allclose(T.ConvertBoxes("xyxy", format)(there)["boxes"], [[8, 6, 24, 30]], atol=1e-4)


def test_no_detections_map_back_to_none():
    assert T.to_original([], [np.eye(3)] * 2).size == 0


def test_flipped_keypoints_map_back_exactly():
    points = np.array([[[3, 4, 2], [17.5, 9, 1]]], np.float32)
    flips = [T.RandomHorizontalFlip(1, []), T.Resize((60, 90)), T.RandomVerticalFlip(1, [])]
    sample = T.Compose([T.TrackOriginal(), *flips])({"image": np.zeros((20, 30, 3), np.uint8), "keypoints": points})
    np.testing.assert_allclose(T.to_original(sample["keypoints"], sample["to_original"]), points, atol=1e-4)
    with pytest.raises(ValueError, match="one sample's"):
        T.to_original(points, [sample["to_original"]] * 4)


def test_a_step_runs_only_in_its_epochs(make_loader):
    loader = make_loader([{"image": photo()}], transform=T.InEpochs(T.Resize(8), 1, 3))
    assert [samples_of(loader)[0]["image"].shape[0] for _ in range(4)] == [48, 8, 8, 48]
