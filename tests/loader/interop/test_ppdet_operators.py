"""Each operator's pixels and labels, on images whose objects are painted in the colour of their class."""

import math

import cv2
import numpy as np
import pytest
from PIL import Image

from runflat.interop.ppdet import load_reader
from runflat.transforms import ChainError
from runflat.transforms.render.pending import Pending
from runflat.transforms.render.resample import OPENCV_FILTERS

COLOURS = np.array([(250, 0, 0), (0, 250, 0), (0, 0, 250)], np.uint8)
BOXES = np.array([(8, 6, 39, 33), (60, 10, 99, 45), (24, 52, 71, 75)], np.float32)  # corners inclusive
LABELS = "image, gt_bbox, gt_class, gt_score, is_crowd, im_info, im_shape"


@pytest.fixture
def record(tmp_path):
    image = np.full((80, 120, 3), 40, np.uint8)
    for colour, (x1, y1, x2, y2) in zip(COLOURS, BOXES.astype(int), strict=True):
        image[y1 : y2 + 1, x1 : x2 + 1] = colour
    Image.fromarray(image).save(tmp_path / "painted.png")
    outlines = [[[x1, y1, x2, y1, x2, y2]] for x1, y1, x2, y2 in BOXES.tolist()]
    return {"im_file": str(tmp_path / "painted.png"), "gt_bbox": BOXES, "gt_class": [0, 1, 2], "gt_poly": outlines}


@pytest.fixture
def run(tmp_path, record):
    """The samples of an epoch, with these operators after DecodeImage."""

    def run(steps, batch_steps="", fields=LABELS, count=1, epoch=0, **overrides):
        (tmp_path / "reader.yml").write_text(
            f"TrainReader:\n  inputs_def: {{fields: [{fields}]}}\n"
            f"  sample_transforms: [!DecodeImage {{}}, {steps}]\n  batch_transforms: [{batch_steps}]\n"
        )
        options = {"dataset": [record] * count, "seed": 0, "num_workers": 0, "on_error": "raise"} | overrides
        with load_reader(tmp_path / "reader.yml", **options) as loader:
            loader.set_epoch(epoch)
            return [dict(zip(batch, row, strict=True)) for batch in loader for row in zip(*batch.values(), strict=True)]

    return run


def pixels_of(record):
    return np.asarray(Image.open(record["im_file"]))


def assert_boxes_on_paint(image, boxes, classes, slack):
    assert len(boxes)
    for box, label in zip(boxes, classes.ravel(), strict=True):
        rows, columns = np.nonzero(image[:, :, label] > 150)
        np.testing.assert_allclose(box, (columns.min(), rows.min(), columns.max(), rows.max()), atol=slack)


@pytest.mark.parametrize(
    ("steps", "slack"),
    [
        ("!RandomFlipImage {}", 0),
        ("!RandomExpand {fill_value: 10}", 0),
        ("!RandomCrop {allow_no_crop: false}", 1),
        ("!RandomCrop {aspect_ratio: null, cover_all_box: true}", 1),
        ("!RandomExpand {}, !RandomCrop {}, !RandomFlipImage {}", 1),
        ("!ResizeImage {target_size: [100, 160], resize_box: true}, !RandomFlipImage {}", 2),
    ],
)
def test_pixel_boxes_stay_on_their_objects(run, steps, slack):
    samples = run(steps, count=20)
    assert len({sample["gt_bbox"].tobytes() for sample in samples}) > 1
    for sample in samples:
        assert_boxes_on_paint(sample["image"], sample["gt_bbox"], sample["gt_class"], slack)
        assert sample["gt_bbox"].min() >= 0
        assert len(sample["gt_bbox"]) == len(sample["gt_score"]) == len(sample["is_crowd"])
        if "Resize" not in steps:
            assert tuple(sample["im_info"]) == tuple(sample["im_shape"]) == (*sample["image"].shape[:2], 1)


@pytest.mark.parametrize(
    ("steps", "batch_steps"),
    [
        ("!ExpandImage {max_ratio: 2, prob: 0.8}", ""),
        ("!RandomInterpImage {target_size: 100}, !RandomFlipImage {is_normalized: true}", ""),
        ("!ResizeImage {target_size: 64, use_cv2: false}", ""),
        ("", "!RandomShape {sizes: [64, 96], random_inter: true}"),
    ],
)
def test_normalised_boxes_stay_on_their_objects(run, steps, batch_steps):
    for sample in run("!NormalizeBox {}, " + steps, batch_steps, count=12):
        boxes = sample["gt_bbox"] * np.tile(sample["image"].shape[1::-1], 2)
        assert_boxes_on_paint(sample["image"], boxes, sample["gt_class"], 2)


@pytest.mark.parametrize(("max_size", "shape", "scale"), [(1000, (101, 152), 101 / 80), (130, (87, 130), 130 / 120)])
def test_resize_leaves_boxes_alone_and_gives_the_scale(run, max_size, shape, scale):
    [sample] = run(f"!ResizeImage {{target_size: 101, max_size: {max_size}}}")
    assert sample["image"].shape[:2] == shape
    np.testing.assert_allclose(sample["im_info"], (80 * scale, 120 * scale, scale), 1e-6)
    np.testing.assert_array_equal(sample["gt_bbox"], BOXES)
    assert tuple(sample["im_shape"]) == (80, 120, 1)


@pytest.mark.parametrize("interp", range(5))
@pytest.mark.parametrize("size", [30, 200])
def test_pixels_are_opencvs(run, record, interp, size):
    [sample] = run(
        "!RandomFlipImage {prob: 1}, !NormalizeImage {is_channel_first: false, is_scale: false, mean: [1, 2, 30]}, "
        f"!ResizeImage {{target_size: {size}, interp: {interp}}}, !Permute {{}}"
    )
    expected = cv2.resize(pixels_of(record)[:, ::-1] - np.float32([1, 2, 30]), (size, size), interpolation=interp)
    if interp != 3 or size == 30:  # area enlarges like nearest, with a bias to one side
        np.testing.assert_allclose(sample["image"], expected.transpose(2, 0, 1)[::-1], atol=1)


@pytest.mark.parametrize("interpolation", OPENCV_FILTERS)
def test_crop_after_an_opencv_resize_is_a_part_of_it(record, interpolation):
    resized = Pending(pixels_of(record)).resize(50, 70, interpolation)
    np.testing.assert_array_equal(resized.crop(3, 5, 20, 30).array(), resized.array()[3:23, 5:35])


def test_permute_reverses_the_fill_too(run):
    [plain], [permuted] = (run("!RandomExpand {prob: 0, fill_value: [1, 2, 3]}" + end) for end in ("", ", !Permute {}"))
    np.testing.assert_array_equal(permuted["image"], plain["image"].transpose(2, 0, 1)[::-1])


def test_polygons_move_with_their_boxes(run):
    steps = "!RandomExpand {is_mask_expand: true}, !RandomFlipImage {is_mask_flip: true}"
    for sample in run(steps, fields="gt_bbox, gt_mask", count=8):
        hulls = [(*points.min(0), *points.max(0)) for [points] in sample["gt_mask"]]
        np.testing.assert_array_equal(hulls, sample["gt_bbox"])


def test_random_distort_is_pillows(run, record):
    off = "contrast_prob: 0, saturation_prob: 0, hue_prob: 0"
    [sample] = run(f"!RandomDistort {{brightness_lower: 0.5, brightness_upper: 0.5, brightness_prob: 1, {off}}}")
    np.testing.assert_array_equal(sample["image"], pixels_of(record) // 2)


@pytest.mark.parametrize("steps", [11.5, -17.2])
def test_random_distort_shifts_hues_on_pillows_wheel(run, record, steps):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(80, 120, 3), dtype=np.uint8))
    image.save(record["im_file"])
    off = "contrast_prob: 0, saturation_prob: 0, brightness_prob: 0"
    [sample] = run(f"!RandomDistort {{hue_lower: {steps}, hue_upper: {steps}, hue_prob: 1, {off}}}")
    hue, *others = image.convert("HSV").split()
    expected = Image.merge("HSV", [hue.point(lambda level: int(level + steps) % 256), *others]).convert("RGB")
    np.testing.assert_allclose(sample["image"], np.asarray(expected, float), atol=1)


def test_color_distort_adds_brightness_and_skips_by_its_chance(run, record):
    [sample] = run("!ColorDistort {brightness: [9, 9, 0], hue: [0, 1, 1], contrast: [0, 1, 1], saturation: [0, 1, 1]}")
    np.testing.assert_array_equal(sample["image"], (pixels_of(record) + 9.0).clip(0, 255))


@pytest.mark.parametrize("arguments", ["", "random_apply: false, hsv_format: true, random_channel: true"])
def test_color_distort_varies_the_colours_alone(run, arguments):
    samples = run(f"!ColorDistort {{{arguments}}}", count=12)
    assert len({sample["image"].tobytes() for sample in samples}) > 6
    assert all((sample["gt_bbox"] == BOXES).all() for sample in samples)


def test_mixup_weighs_both_samples_until_its_epoch(run, record, tmp_path):
    Image.new("RGB", (60, 100), (100, 100, 100)).save(tmp_path / "tall.png")
    tall = {"im_file": str(tmp_path / "tall.png"), "gt_bbox": [[1, 1, 9, 9]], "gt_class": [7]}
    options = {"dataset": [record, tall] * 8, "mixup_epoch": 1}
    mixed = [each for each in run("!MixupImage {}", **options)[::2] if len(each["gt_bbox"]) == 4]
    assert mixed
    for sample in mixed:
        own, other = sample["gt_score"][[0, 3], 0]
        assert sample["gt_class"].ravel().tolist() == [0, 1, 2, 7]
        assert sample["image"].shape == (100, 120, 3)
        assert own + other == pytest.approx(1)
        np.testing.assert_allclose(sample["image"][[0, 99], [119, 0], 0], (40 * own, 100 * other), atol=1)
    assert all((sample["gt_score"] == 1).all() for sample in run("!MixupImage {}", epoch=1, **options))


def test_boxes_become_padded_centres_and_sizes(run):
    [sample] = run("!PadBox {num_max_boxes: 4}, !RandomFlipImage {prob: 1}, !BboxXYXY2XYWH {}")
    assert sample["gt_bbox"][[0, 3]].tolist() == [[95.5, 19.5, 31, 27], [0, 0, 0, 0]]
    assert sample["gt_class"].tolist() == [0, 1, 2, 0]
    assert sample["gt_score"].tolist() == [1, 1, 1, 0]


def test_pad_batch_pads_with_zeros_after_normalising(run):
    [sample] = run("!Permute {}, !NormalizeImage {}", "!PadBatch {pad_to_stride: 32}")
    assert sample["image"].shape == (3, 96, 128)
    assert tuple(sample["im_info"]) == (96, 128, 1)
    assert sample["image"][:, :80, :120].all()
    assert np.count_nonzero(sample["image"]) == 3 * 80 * 120


def test_images_of_several_sizes_come_as_a_list(run):
    samples = run("!RandomExpand {prob: 0}, !Permute {}", "!PadBatch {}", count=6, batch_size=6)
    assert len({sample["image"].shape for sample in samples}) == 6


@pytest.mark.parametrize(("threshold", "filled"), [(1, [1, 2]), (0.1, [3, 3])])
def test_yolo_targets_go_to_the_best_anchor(run, threshold, filled):
    [sample] = run(
        "!NormalizeBox {}, !PadBox {}, !BboxXYXY2XYWH {}, !Permute {}",
        "!Gt2YoloTarget {anchors: [[30, 27], [44, 30]], anchor_masks: [[0], [1]], downsample_ratios: [8, 40], "
        f"iou_thresh: {threshold}}}",
        use_fine_grained_loss=True,
        num_classes=3,
    )
    assert sample["target1"].shape == (1, 9, 2, 3)
    assert [sample[name][:, 5].sum() for name in ("target0", "target1")] == filled
    expected = (23.5 / 8 - 2, 19.5 / 8 - 2, math.log(31 / 30), 0, 2 - 31 * 27 / 9600, 1, 1, 0, 0)
    np.testing.assert_allclose(sample["target0"][0, :, 2, 2], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("steps", "fields", "problem"),
    [
        ("!NormalizeImage {}", LABELS, "Set is_channel_first: false"),
        ("!NormalizeBox {}, !RandomFlipImage {}", LABELS, "Set is_normalized: true"),
        ("!NormalizeBox {}, !RandomCrop {}", LABELS, "Move NormalizeBox after RandomCrop"),
        ("!NormalizeBox {}, !NormalizeBox {}", LABELS, "Remove one of them"),
        ("!ResizeImage {target_size: 9, resize_box: true}, !NormalizeBox {}", LABELS, "Set resize_box: false"),
        ("!Permute {}, !PadBatch {}", LABELS, "Move it to batch_transforms"),
        ("!RandomFlipImage {}", "gt_mask", "Set is_mask_flip: true"),
        ("!RandomCrop {is_mask_crop: true}", "gt_mask", "cannot keep gt_mask in step"),
        ("", "image, target0", "use_fine_grained_loss: true"),
        ("", "image, gt_box", "Did you mean gt_bbox"),
    ],
)
def test_chain_that_would_go_wrong_is_refused(run, steps, fields, problem):
    with pytest.raises(ChainError, match=rf"reader\.yml:\d, .*{problem}"):
        run(steps, fields=fields)
