"""Pad, PadResize, Mosaic, AugmentHSV and Poly2Mask of 2.x, on objects painted in the colour of their class."""

import cv2
import numpy as np
import pytest
from PIL import Image

from runflat.interop.ppdet import ConfigError, load_reader
from runflat.transforms import ChainError

BOXES = np.array([(8, 6, 40, 34), (60, 10, 100, 46), (24, 52, 72, 76)], np.float32)
IMAGE = np.full((80, 120, 3), 40, np.uint8)
for label, (x1, y1, x2, y2) in enumerate(BOXES.astype(int)):
    IMAGE[y1:y2, x1:x2] = np.roll((250, 0, 0), label)
OUTLINES = [[[x1, y1, x2, y1, x2, y2, x1, y2]] for x1, y1, x2, y2 in BOXES.tolist()]
UPRIGHT = "input_dim: [96, 128], degrees: [0, 0], shear: [0, 0], scale: [0.6, 1.2]"


@pytest.fixture
def run(tmp_path):
    """The samples of an epoch, with these operators after Decode."""
    Image.fromarray(IMAGE).save(tmp_path / "painted.png")

    def run(steps, count=1, epoch=0, mosaic_epoch=0, batch_steps="", **labels):
        record = {"gt_bbox": BOXES, "gt_class": [0, 1, 2], "is_crowd": [0, 0, 1]} | labels
        (tmp_path / "reader.yml").write_text(
            f"TrainDataset: {{name: COCODataSet, data_fields: [image, {', '.join(record)}]}}\n"
            f"TrainReader:\n  mosaic_epoch: {mosaic_epoch}\n  collate_batch: false\n"
            f"  sample_transforms: [Decode: {{}}, {steps}]\n  batch_transforms: [{batch_steps}]\n"
        )
        dataset = [{"im_file": str(tmp_path / "painted.png"), **record}] * count
        with load_reader(tmp_path / "reader.yml", dataset=dataset, seed=0, num_workers=0, on_error="raise") as loader:
            loader.set_epoch(epoch)
            return [{name: values[0] for name, values in batch.items()} for batch in loader]

    return run


def covered(sample, label, margin):
    """Where the boxes of a class are, with a margin that may be negative."""
    rows, columns = np.indices(sample["image"].shape[:2]) + 0.5
    boxes = sample["gt_bbox"][sample["gt_class"].ravel() == label] + (-margin, -margin, margin, margin)
    x1, y1, x2, y2 = boxes.T[:, :, None, None]
    return ((x1 < columns) & (columns < x2) & (y1 < rows) & (rows < y2)).any(0)


def assert_boxes_on_paint(sample, margin, filled=True):
    for label in range(3):
        painted = sample["image"][:, :, label] > 150
        assert not filled or painted[covered(sample, label, -margin)].all()
        assert covered(sample, label, margin)[painted].all()


@pytest.mark.parametrize(
    ("arguments", "size", "corner"),
    [
        ("size: 131", (131, 131), (0, 0)),
        ("size: [101, 131], pad_mode: 1", (101, 131), (5, 10)),
        ("size: [], pad_mode: 2", (96, 128), (8, 16)),
        ("size: [90, 130], pad_mode: -1, offsets: [3, 7]", (90, 130), (3, 7)),
        ("size: [80, 120], pad_mode: 2", (80, 120), (0, 0)),
    ],
)
def test_pad_moves_the_picture_and_all_its_labels(run, arguments, size, corner):
    (sample,) = run(f"Poly2Mask: {{}}, Pad: {{{arguments}, fill_value: [1, 2, 3]}}", gt_poly=OUTLINES)
    expected = np.full((*size, 3), (1, 2, 3))
    expected[corner[1] :, corner[0] :][:80, :120] = IMAGE
    np.testing.assert_array_equal(sample["image"], expected)
    np.testing.assert_array_equal(sample["gt_bbox"], BOXES + corner * 2)
    np.testing.assert_array_equal(sample["gt_segm"], expected.transpose(2, 0, 1) == 250)
    np.testing.assert_array_equal(np.ravel(sample["gt_poly"][0][0])[:2], sample["gt_bbox"][0, :2])
    assert tuple(sample["im_shape"]) == (80, 120)


def test_pad_fills_a_normalised_image_in_its_units(run):
    (sample,) = run("NormalizeImage: {}, Pad: {size: 128, fill_value: -0.25}")
    assert (sample["image"][80:] == -0.25).all()


def test_an_image_larger_than_the_canvas_is_an_error(run):
    with pytest.raises(Exception, match=r"80 x 120, does not fit .* 100 x 100. Put a Resize"):
        run("Pad: {size: 100}")


def test_pad_resize_fits_the_picture_and_drops_thin_boxes_from_every_field(run):
    boxes = np.vstack([(0, 0, 1.5, 70), BOXES])
    (sample,) = run("PadResize: {target_size: 60}", gt_bbox=boxes, gt_class=[0, 0, 1, 2], is_crowd=[1, 0, 0, 1])
    assert sample["image"].shape == (60, 60, 3)
    assert (sample["image"][40:] == 114).all()
    assert_boxes_on_paint(sample, 0)
    assert sample["is_crowd"].ravel().tolist() == [0, 0, 1]
    assert (tuple(sample["im_shape"]), tuple(sample["scale_factor"])) == ((80, 120), (1, 1))


@pytest.mark.parametrize("remove", [False, True])
def test_mosaic_keeps_boxes_on_their_objects(run, remove):
    samples = run(f"Mosaic: {{{UPRIGHT}, enable_mixup: false, remove_outside_box: {remove}}}", count=12)
    assert (min(len(sample["gt_bbox"]) for sample in samples) < 12) == remove
    for sample in samples:
        assert sample["image"].shape[:2] == tuple(sample["im_shape"]) == (96, 128)
        assert sample["gt_class"].dtype == sample["is_crowd"].dtype == np.float32
        np.testing.assert_array_equal(sample["is_crowd"], sample["gt_class"] == 2)
        assert_boxes_on_paint(sample, 2, filled=not remove)  # with it, those that reach past the canvas are not cut


def test_pad_gt_makes_a_mosaics_classes_integers_again(run):
    for sample in run("Mosaic: {input_dim: 96, prob: 0.5}", count=6, batch_steps="PadGT: {}"):
        assert sample["gt_class"].dtype == sample["is_crowd"].dtype == np.int32


def test_turned_objects_stay_within_their_boxes(run):
    for sample in run("Mosaic: {input_dim: 96, degrees: [10, 30], scale: [0.4, 0.6], enable_mixup: false}", count=6):
        assert sample["image"].max() > 150
        assert_boxes_on_paint(sample, 1, filled=False)


def test_the_fifth_image_is_blended_in_with_its_boxes(run):
    for sample in run("Mosaic: {input_dim: [96, 128], scale: [0.1, 0.1], translate: [2, 2]}", count=12):  # grey beneath
        assert len(sample["gt_bbox"]) == 15
        assert sample["image"].max() == (250 + 114) // 2
        assert_boxes_on_paint(sample | {name: sample[name][12:] for name in ("gt_bbox", "gt_class")}, 2)


@pytest.mark.parametrize(("mosaic_epoch", "epoch", "count"), [(-1, 0, 3), (0, 9, 15), (2, 1, 15), (2, 2, 3)])
def test_mosaic_runs_until_its_epoch(run, mosaic_epoch, epoch, count):
    (sample,) = run("Mosaic: {input_dim: 32}", epoch=epoch, mosaic_epoch=mosaic_epoch)
    assert len(sample["gt_bbox"]) == count


def test_mosaic_is_refused_in_a_reader_that_would_never_run_it(run):
    with pytest.raises(ChainError, match=r"reader.yml:5, Mosaic, would do nothing, .* no mosaic_epoch"):
        run("Mosaic: {}", mosaic_epoch="null")


def test_augment_hsv_adds_each_gain_half_of_the_time(run):
    samples = run("AugmentHSV: {is_bgr: false, hgain: 20, sgain: 0, vgain: 30}", count=40)
    hsv = np.array([cv2.cvtColor(each["image"].astype(np.uint8), cv2.COLOR_RGB2HSV) for each in samples], int)
    hues, values = (hsv[:, 10, 10, 0] + 90) % 180 - 90, hsv[:, 0, 0, 2] - 40  # of the red box, and the background
    for changes, gain in ((hues, 20), (values, 30)):
        assert -gain <= changes.min() < -gain / 2 < gain / 2 < changes.max() <= gain
        assert 10 < np.count_nonzero(changes) < 30


def test_augment_hsv_without_gains_scales_saturation_and_value(run):
    images = np.array([each["image"] for each in run("AugmentHSV: {fraction: 0.25}", count=30)])
    assert 30 <= images[:, 0, 0].min() < 34 < 46 < images[:, 0, 0].max() <= 50
    np.testing.assert_array_equal(images[:, 10, 10, 1], images[:, 10, 10, 2])  # red stays red
    assert images[:, 10, 10, 1].max() > 20


def test_masks_are_drawn_at_the_size_that_the_image_has(run):
    for sample in run(
        "RandomExpand: {fill_value: 0}, RandomFlip: {}, Poly2Mask: {del_poly: true}", 6, gt_poly=OUTLINES
    ):
        assert "gt_poly" not in sample
        assert sample["gt_segm"].dtype == np.uint8
        np.testing.assert_array_equal(sample["gt_segm"], sample["image"].transpose(2, 0, 1) == 250)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("NormalizeImage: {}, AugmentHSV: {}", "Move NormalizeImage after AugmentHSV"),
        ("NormalizeImage: {}, PadResize: {target_size: 64}", "Move NormalizeImage after PadResize"),
        ("NormalizeBox: {}, Pad: {size: 128}", "Move NormalizeBox after Pad"),
        ("Permute: {}, Pad: {size: 128}", "Move Permute after Pad"),
        ("Pad: {size: 128, fill_value: -1}", "fill_value from 0 to 255"),
        ("NormalizeBox: {}, Mosaic: {}", "Put Mosaic straight after Decode"),
        ("Mosaic: {}", "cannot keep gt_poly"),
        ("Poly2Mask: {del_poly: true}, Poly2Mask: {}", "needs the field gt_poly"),
    ],
)
def test_a_chain_that_cannot_work_is_refused(run, steps, message):
    with pytest.raises(ChainError, match=message):
        run(steps, gt_poly=OUTLINES)


@pytest.mark.parametrize(
    "steps", ["Pad: {size: 9, pad_mode: -1}", "AugmentHSV: {hgain: 5}", "Mosaic: {scale: [0, 1]}", "Pad: {size: [1]}"]
)
def test_a_wrong_argument_is_refused(run, steps):
    with pytest.raises(ConfigError, match=r"reader.yml:5.* must be"):
        run(steps)
