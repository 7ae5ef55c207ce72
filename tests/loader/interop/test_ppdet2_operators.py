"""The common operators of 2.x, on images whose objects are painted in the colour of their class."""

import math
import random
import re

import cv2
import numpy as np
import pytest
from painting import paint_of, painted
from PIL import Image, ImageEnhance

from runflat.interop.ppdet import ConfigError, check_reader, load_reader
from runflat.transforms import ChainError

SAMPLES = [painted(seed, *size) for seed, size in ((0, (80, 120)), (1, (100, 60)), (2, (90, 90)))]
IMAGE, BOXES, CLASSES = (SAMPLES[0][name] for name in ("image", "boxes", "labels"))
FIELDS = "gt_bbox, gt_class, is_crowd, difficult"
SKIPPED = dict.fromkeys(("hue", "saturation", "contrast", "brightness"), "[1, 1, 1]")
FOR_YOLO = "NormalizeBox: {}, PadBox: {}, BboxXYXY2XYWH: {}, Permute: {}"


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """is_crowd and difficult follow from the class, so that a row which is out of step shows."""
    folder, records = tmp_path_factory.mktemp("painted"), []
    for number, sample in enumerate(SAMPLES):
        Image.fromarray(sample["image"]).save(path := folder / f"{number}.png")
        boxes, classes = sample["boxes"], sample["labels"]
        outlines = [[[x1, y1, x2, y1, x2, y2, x1, y2]] for x1, y1, x2, y2 in boxes.tolist()]
        labels = {"gt_bbox": boxes, "gt_class": classes, "is_crowd": classes % 2, "difficult": classes // 2}
        records.append({"im_file": str(path), "gt_poly": outlines, **labels})
    return records


@pytest.fixture
def batches(tmp_path, records):
    """An epoch with these operators after Decode, of `count` copies of the first record."""

    def batches(steps, batch_steps="", count=1, fields=FIELDS, epoch=0, **overrides):
        (tmp_path / "reader.yml").write_text(
            f"TrainDataset: {{name: VOCDataSet, data_fields: [image, {fields}]}}\n"
            f"TrainReader:\n  sample_transforms: [Decode: {{}}, {steps}]\n  batch_transforms: [{batch_steps}]\n"
        )
        options = {"dataset": records[:1] * count, "shuffle": False, "seed": 0, "num_workers": 0, "on_error": "raise"}
        with load_reader(tmp_path / "reader.yml", **options | overrides) as loader:
            loader.set_epoch(epoch)
            return list(loader)

    return batches


@pytest.fixture
def run(batches):
    """The same, as samples."""

    def run(*arguments, **options):
        found = batches(*arguments, **options)
        return [dict(zip(batch, row, strict=True)) for batch in found for row in zip(*batch.values(), strict=True)]

    return run


def extent(mask):
    rows, columns = np.nonzero(mask)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def assert_labels_on_paint(sample, slack=0):
    classes = sample["gt_class"].ravel()
    assert len(classes)
    np.testing.assert_array_equal(sample["is_crowd"].ravel() + 2 * sample["difficult"].ravel(), classes)
    for at, (box, label) in enumerate(zip(sample["gt_bbox"], classes, strict=True)):
        np.testing.assert_allclose(box, extent(paint_of(sample["image"], label)), atol=slack)
        if "gt_poly" in sample:
            points = np.reshape(sample["gt_poly"][at], (-1, 2))
            np.testing.assert_allclose((*points.min(0), *points.max(0)), box, atol=1e-3)
        if "gt_segm" in sample:
            assert sample["gt_segm"].shape == (len(classes), *sample["image"].shape[:2])
            np.testing.assert_allclose(extent(sample["gt_segm"][at]), box, atol=slack)


def distort(**arguments):
    """With the changes that are not named skipped."""
    return f"RandomDistort: {{{', '.join(f'{name}: {value}' for name, value in (SKIPPED | arguments).items())}}}"


@pytest.mark.parametrize("seed", range(12))
def test_labels_stay_on_their_objects_through_any_moves(run, records, seed):
    moves = [
        "RandomFlip: {}",
        "RandomExpand: {ratio: 1.5, fill_value: 0}",
        "RandomCrop: {scaling: [0.6, 1]}",
        "RandomCrop: {scaling: [0.6, 1], aspect_ratio: null, ioumode: iof, is_mask_crop: true}",
        "Resize: {target_size: [70, 110], keep_ratio: false}",
        "RandomResize: {target_size: [[60, 100], [80, 120]], interp: 0}",
    ]
    steps = random.Random(seed).sample(moves, 3)
    steps.insert(seed % 4, "Poly2Mask: {}")
    resize = "BatchRandomResize: {target_size: [64, 96], keep_ratio: false}" if seed % 2 else ""
    for sample in run(", ".join(steps), resize, fields=f"{FIELDS}, gt_poly", dataset=records * 2, seed=seed):
        assert_labels_on_paint(sample, slack=3 if "Resize" in resize + "".join(steps) else 0)


def test_decode_applies_exif_and_gives_rgb_and_the_size(run, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(IMAGE).save(tmp_path / "turned.jpg", exif=exif)
    [sample] = run("", dataset=[{"im_file": str(tmp_path / "turned.jpg")}])
    np.testing.assert_allclose(sample["image"], cv2.imread(str(tmp_path / "turned.jpg"))[:, :, ::-1], atol=1)
    assert (sample["im_shape"].tolist(), sample["scale_factor"].tolist()) == ([120, 80], [1, 1])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", (IMAGE / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)),
        ("is_scale: false, mean: [1, 2, 3], std: [2, 4, 8]", (IMAGE - (1.0, 2, 3)) / (2, 4, 8)),
        ("norm_type: none, mean: [1, 2, 3]", IMAGE / 255),
    ],
    ids=["default", "unscaled", "none"],
)
def test_normalising_and_permuting_keep_the_order_of_the_channels(run, arguments, expected):
    [sample] = run(f"NormalizeImage: {{{arguments}}}, Permute: {{}}")
    np.testing.assert_allclose(sample["image"], expected.transpose(2, 0, 1), atol=1e-5)


def test_a_flip_mirrors_about_the_width(run):
    [sample] = run("RandomFlip: {prob: 1}")
    np.testing.assert_array_equal(sample["image"], IMAGE[:, ::-1])
    np.testing.assert_array_equal(sample["gt_bbox"][:, ::2], 120 - BOXES[:, 2::-2])


@pytest.mark.parametrize(
    ("arguments", "size"),
    [
        ("target_size: [30, 200], keep_ratio: false", (30, 200)),
        ("target_size: 50, keep_ratio: false", (50, 50)),
        ("target_size: [101, 1000], keep_ratio: true", (101, 152)),
        ("target_size: [130, 101], keep_ratio: true", (87, 130)),
    ],
)
def test_a_resize_scales_boxes_by_the_rounded_size(run, arguments, size):
    [sample] = run(f"Resize: {{{arguments}}}")
    down, across = np.divide(size, (80, 120))
    assert sample["image"].shape[:2] == tuple(sample["im_shape"]) == size
    np.testing.assert_allclose(sample["scale_factor"], (down, across), 1e-6)
    np.testing.assert_allclose(sample["gt_bbox"], BOXES * ((across, down) * 2), 1e-6)


def test_resizes_multiply_their_factors_and_clip_boxes(run, records):
    steps = "Resize: {target_size: [40, 30], keep_ratio: false}, Resize: {target_size: 60, keep_ratio: false}"
    [sample] = run(steps, dataset=[{"im_file": records[0]["im_file"], "gt_bbox": [[-2, 8, 124, 40]]}])
    assert (sample["scale_factor"].tolist(), sample["gt_bbox"].tolist()) == ([0.75, 0.5], [[0, 6, 60, 30]])


@pytest.mark.parametrize("interp", range(5))
def test_resized_pixels_are_opencvs(run, interp):
    [sample] = run(f"Resize: {{target_size: [33, 70], keep_ratio: false, interp: {interp}}}")
    np.testing.assert_allclose(sample["image"], cv2.resize(IMAGE, (70, 33), interpolation=interp), atol=1)


@pytest.mark.parametrize(
    ("arguments", "heights"),
    [
        ("target_size: [[10, 99], [20, 99]]", {10, 20}),
        ("target_size: [[10, 99], [12, 99]], random_range: true", {10, 11, 12}),
        ("target_size: [10, 99], random_size: false", {10}),
    ],
)
def test_random_resize_picks_among_its_sizes(run, arguments, heights):
    assert {len(sample["image"]) for sample in run(f"RandomResize: {{{arguments}}}", count=20)} == heights


def test_a_batch_gets_one_size_and_one_method(batches):
    resize = "BatchRandomResize: {target_size: [16, 24], keep_ratio: false, random_interp: true}"
    images = [batch["image"] for batch in batches("", resize, count=24, fields="", batch_size=2)]
    assert {each.shape[1:3] for each in images} == {(16, 16), (24, 24)}
    assert len({each.tobytes() for each in images}) > 4
    assert all((first == second).all() for first, second in images)


@pytest.mark.parametrize(
    ("name", "enhancer"), [("brightness", "Brightness"), ("contrast",) * 2, ("saturation", "Color")]
)
def test_random_distort_is_pillows(run, name, enhancer):
    [sample] = run(distort(**{name: "[0.6, 0.6, 0]"}))
    expected = getattr(ImageEnhance, enhancer.title())(Image.fromarray(IMAGE)).enhance(0.6)
    np.testing.assert_allclose(sample["image"], np.asarray(expected), atol=1)


@pytest.mark.parametrize(
    ("steps", "least", "most"),
    [
        (distort(brightness="[0.5, 0.5, 0.9]"), 1, 9),
        (distort(hue="[18, 18, 0]", prob=0.9), 31, 39),
        (distort(hue="[18, 18, 0]", count=1), 4, 18),
        (distort(random_apply="false", random_channel="true"), 9, 25),
        (distort(random_channel="true"), 0, 0),
        ("RandomExpand: {prob: 0.9, ratio: 1.5}", 1, 9),
        ("RandomCrop: {prob: 0.9, allow_no_crop: false}", 31, 39),
        ("RandomFlip: {prob: 0.9}", 31, 39),
    ],
)
def test_a_chance_is_of_running_or_of_skipping_as_in_2x(run, steps, least, most):
    assert least <= sum(not np.array_equal(sample["image"], IMAGE) for sample in run(steps, count=40)) <= most


def test_random_expand_fills_a_larger_canvas_and_leaves_im_shape(run):
    for sample in run("RandomExpand: {prob: 0, ratio: 2, fill_value: [1, 2, 3]}", count=6):
        image, (left, top) = sample["image"], (sample["gt_bbox"] - BOXES)[0, :2].astype(int)
        assert 80 < len(image) < 160
        assert image.shape[1] / 120 == pytest.approx(len(image) / 80, abs=0.02)
        np.testing.assert_array_equal(image[top : top + 80, left : left + 120], IMAGE)
        assert (image == (1, 2, 3)).all(2).sum() == image[..., 0].size - 80 * 120
        assert sample["im_shape"].tolist() == [80, 120]


def test_random_crop_drops_a_box_from_every_field(run):
    samples = run("RandomCrop: {allow_no_crop: false}", count=12)
    assert min(len(sample["gt_bbox"]) for sample in samples) < len(BOXES)
    for sample in samples:
        assert_labels_on_paint(sample)


def test_iof_is_the_share_of_the_box_that_a_crop_keeps(run):
    crop = "RandomCrop: {{thresholds: [0.99], scaling: [0.6, 0.9], allow_no_crop: false, ioumode: {}}}"
    assert all(sample["image"].shape == IMAGE.shape for sample in run(crop.format("iou"), count=4))
    for sample in run(crop.format("iof"), count=4):
        assert sample["image"].size < IMAGE.size
        before = dict(zip(CLASSES, (BOXES[:, 2:] - BOXES[:, :2]).prod(1), strict=True))
        after = (sample["gt_bbox"][:, 2:] - sample["gt_bbox"][:, :2]).prod(1)
        assert max(after / [before[label] for label in sample["gt_class"].ravel()]) >= 0.99


def test_mixup_weighs_pixels_and_boxes_alike(run, records):
    samples = run("Mixup: {}", dataset=records[:2] * 6, mixup_epoch=0)[::2]
    mixed = [sample for sample in samples if sample["image"].shape == (100, 120, 3)]
    assert mixed
    for sample in mixed:
        share, other = sample["gt_score"][0, 0], SAMPLES[1]
        expected = np.zeros((100, 120, 3))
        expected[:80] += IMAGE * share
        expected[:, :60] += other["image"] * (1 - share)
        np.testing.assert_allclose(sample["image"], expected, atol=1)
        np.testing.assert_array_equal(sample["gt_bbox"], np.vstack([BOXES, other["boxes"]]))
        np.testing.assert_array_equal(sample["is_crowd"].ravel(), np.hstack([CLASSES, other["labels"]]) % 2)
        np.testing.assert_allclose(sample["gt_score"][len(BOXES) :], 1 - share, atol=1e-6)


@pytest.mark.parametrize(("mixup_epoch", "epoch", "parts"), [(-1, 0, 1), (0, 9, 2), (2, 1, 2), (2, 2, 1)])
def test_mixup_runs_until_its_epoch(run, mixup_epoch, epoch, parts):
    [sample] = run("Mixup: {}", epoch=epoch, mixup_epoch=mixup_epoch)
    assert len(sample["gt_bbox"]) == parts * len(BOXES)
    assert sample["gt_score"].sum() == pytest.approx(len(BOXES))


@pytest.mark.parametrize("count", [2, 6])
def test_boxes_become_shares_of_the_current_size_and_are_cut_or_padded(run, count):
    resize = "Resize: {target_size: 50, keep_ratio: false}"
    [sample] = run(f"{resize}, NormalizeBox: {{}}, PadBox: {{num_max_boxes: {count}}}, BboxXYXY2XYWH: {{}}")
    expected = np.hstack([(BOXES[:, :2] + BOXES[:, 2:]) / 2, BOXES[:, 2:] - BOXES[:, :2]]) / ((120, 80) * 2)
    np.testing.assert_allclose(sample["gt_bbox"], np.vstack([expected, np.zeros((6, 4))])[:count], atol=1e-6)
    assert sample["gt_class"].tolist() == [*CLASSES, *[0] * 6][:count]
    assert sample["is_crowd"].shape == sample["difficult"].shape == (count,)


@pytest.mark.parametrize(("stride", "size"), [(0, (100, 120)), (-1, (100, 120)), (32, (128, 128))])
def test_pad_batch_pads_images_and_masks_with_zeros(batches, records, stride, size):
    steps, padding = "Poly2Mask: {}, NormalizeImage: {}, Permute: {}", f"PadBatch: {{pad_to_stride: {stride}}}"
    [batch] = batches(steps, padding, fields="gt_poly", dataset=records, batch_size=3, collate_batch=False)
    assert batch["image"].shape == (3, 3, *size)
    for image, masks, shape, sample in zip(batch["image"], batch["gt_segm"], batch["im_shape"], SAMPLES, strict=True):
        height, width = sample["mask"].shape
        assert shape.tolist() == [height, width]
        assert np.count_nonzero(image) == np.count_nonzero(image[:, :height, :width]) == 3 * height * width
        assert masks.shape[1:] == size
        np.testing.assert_array_equal(masks[:, :height, :width], sample["masks"])


@pytest.mark.parametrize("least", [0, 7])
def test_pad_gt_pads_to_the_most_boxes_and_marks_the_real_ones(batches, records, least):
    padding = f"PadGT: {{minimum_gtnum: {least}, pad_img: true}}"
    [batch] = batches("Permute: {}", padding, dataset=records, batch_size=3)
    counts = [len(sample["boxes"]) for sample in SAMPLES]
    rows = max(least, *counts)
    assert batch["gt_class"].shape == batch["difficult"].shape == batch["pad_gt_mask"].shape == (3, rows, 1)
    real = batch["pad_gt_mask"][:, :, 0] == 1
    np.testing.assert_array_equal(real, np.arange(rows) < np.c_[counts])
    np.testing.assert_array_equal(batch["gt_bbox"][real], np.vstack([sample["boxes"] for sample in SAMPLES]))
    assert not batch["gt_bbox"][~real].any()


def test_an_image_without_boxes_goes_through_a_training_chain(batches, records):
    empty = {"im_file": records[0]["im_file"], "gt_bbox": [], "gt_class": []}
    steps = "Mixup: {}, RandomExpand: {}, RandomCrop: {}, RandomFlip: {}, Resize: {target_size: 8, keep_ratio: false}"
    [batch] = batches(steps, "PadGT: {}", dataset=[empty] * 4, batch_size=4, mixup_epoch=0)
    assert (batch["gt_bbox"].shape, batch["pad_gt_mask"].shape) == ((4, 0, 4), (4, 0, 1))


@pytest.mark.parametrize(("threshold", "classes"), [(1, [[1, 0], [0, 1]]), (0.1, [[1, 0], [1, 1]])])
def test_a_further_anchor_fills_only_a_free_slot(run, records, threshold, classes):
    """Both boxes are in one cell, and each fits another anchor best."""
    record = {"im_file": records[0]["im_file"], "gt_bbox": [[6, 4, 36, 31], [0, 2, 44, 32]], "gt_class": [0, 1]}
    anchors = "anchors: [[30, 30], [44, 30]], anchor_masks: [[0], [1]], downsample_ratios: [40, 40]"
    target = f"Gt2YoloTarget: {{{anchors}, iou_thresh: {threshold}, num_classes: 9}}"
    [sample] = run(FOR_YOLO, target, dataset=[record], num_classes=2)
    assert sample["target0"].shape == (1, 8, 2, 3)
    assert [sample[name][0, 6:].sum((1, 2)).tolist() for name in ("target0", "target1")] == classes
    expected = 21 / 40, 17.5 / 40, 0, math.log(27 / 30), 2 - 30 * 27 / 9600, 1
    np.testing.assert_allclose(sample["target0"][0, :6, 0, 0], expected, atol=1e-5)
    assert not sample.keys() & {"gt_class", "gt_score"}


IN_0X = {
    "Decode": "DecodeImage {}",
    "NormalizeImage": "NormalizeImage {is_channel_first: false}",
    "Mixup": "MixupImage {}",
}
YOLO_TARGET = "{anchors: [[8, 8]], anchor_masks: [[0]], downsample_ratios: [8]}"


def config_of(version, names, batch_names, keys):
    """The same reader in either version, with the same lines."""

    def entry(name):
        arguments = YOLO_TARGET if name == "Gt2YoloTarget" else "{}"
        return f"{name}: {arguments}" if version == 2 else "!" + IN_0X.get(name, f"{name} {arguments}")

    chains = ["".join(f"  - {entry(name)}\n" for name in chain.split()) for chain in (names, batch_names)]
    only_0x = "  use_fine_grained_loss: true\n  inputs_def: {fields: [image, gt_score]}\n" * (version == 0)
    return f"TrainReader:\n  sample_transforms:\n{chains[0]}  batch_transforms:\n{chains[1]}  {keys}\n{only_0x}"


@pytest.mark.parametrize(
    ("names", "batch_names", "way_out"),
    [
        ("Decode NormalizeImage RandomDistort", "", "Move NormalizeImage after RandomDistort"),
        ("Decode NormalizeImage RandomExpand", "", "Move NormalizeImage after RandomExpand"),
        ("Decode NormalizeImage Mixup", "", "Put Mixup straight after Decode"),
        ("Decode NormalizeBox Mixup", "", "Put Mixup straight after Decode"),
        ("Decode", "Mixup", "Move it to sample_transforms"),
        ("Decode Permute RandomDistort", "", "Move Permute after RandomDistort"),
        ("Decode Permute RandomCrop", "", "Move Permute after RandomCrop"),
        ("Decode NormalizeBox RandomCrop", "", "Move NormalizeBox after RandomCrop"),
        ("Decode NormalizeBox RandomExpand", "", "Move NormalizeBox after RandomExpand"),
        ("Decode BboxXYXY2XYWH RandomCrop", "", "Move BboxXYXY2XYWH after RandomCrop"),
        ("Decode PadBox RandomExpand", "", "Move PadBox after RandomExpand"),
        ("Decode NormalizeBox NormalizeBox", "", "Remove one of them"),
        ("RandomDistort Decode", "", "Put Decode before it"),
        ("Decode Permute PadBatch", "", "Move it to batch_transforms"),
        ("Decode", "PadBatch", "Put Permute before it"),
        ("Decode BboxXYXY2XYWH Permute", "Gt2YoloTarget", "Put NormalizeBox before it"),
        ("Decode NormalizeBox Permute", "Gt2YoloTarget", "Put BboxXYXY2XYWH before it"),
        ("Decode Mixup", "", "no mixup_epoch. Add that"),
    ],
)
def test_both_versions_find_a_mistake_on_the_same_line(tmp_path, names, batch_names, way_out):
    places = []
    for version in (0, 2):
        keys = "" if "mixup_epoch" in way_out else "mixup_epoch: 5"
        (tmp_path / "reader.yml").write_text(config_of(version, names, batch_names, keys))
        with pytest.raises(ChainError) as caught:
            check_reader(tmp_path / "reader.yml")
        message = str(caught.value).replace("MixupImage", "Mixup").replace("DecodeImage", "Decode")
        assert way_out in message
        places.append(re.findall(r"reader\.yml:\d+, \w+", message))
    assert places[0] == places[1] != []


def test_normalising_before_distorting_is_refused_with_file_line_and_way_out(tmp_path):
    (tmp_path / "model.yml").write_text("_BASE_: [reader.yml]")
    (tmp_path / "reader.yml").write_text(config_of(2, "Decode NormalizeImage RandomFlip RandomDistort", "", ""))
    for open_reader in (check_reader, load_reader):  # which has no dataset to open
        with pytest.raises(ChainError) as caught:
            open_reader(tmp_path / "model.yml")
        [problem] = str(caught.value).splitlines()[1:]
        assert problem.strip().startswith(f"{tmp_path / 'reader.yml'}:6, RandomDistort, needs a uint8 image")
        assert "after NormalizeImage (line 4)" in problem
        assert problem.endswith("Move NormalizeImage after RandomDistort.")


@pytest.mark.parametrize(
    ("steps", "way_out"),
    [
        ("NormalizeBox: {}, RandomFlip: {}", "Move NormalizeBox after RandomFlip"),
        ("PadBox: {}, RandomFlip: {}", "Move PadBox after RandomFlip"),
        ("NormalizeBox: {}, Resize: {target_size: 9, keep_ratio: true}", "Move NormalizeBox after Resize"),
        ("Permute: {}, NormalizeImage: {}", "Move Permute after NormalizeImage"),
        ("Permute: {}, NormalizeBox: {}", "Move Permute after NormalizeBox"),
        ("Poly2Mask: {}, Mixup: {}", "Move Poly2Mask after Mixup"),
        ("BatchRandomResize: {target_size: [9], keep_ratio: true}", "Move it to batch_transforms"),
    ],
)
def test_an_order_that_only_2x_cannot_take_is_refused(run, steps, way_out):
    with pytest.raises(ChainError, match=rf"reader\.yml:3, .*{way_out}"):
        run(steps, fields="gt_bbox, gt_poly", mixup_epoch=0)


@pytest.mark.parametrize(
    ("steps", "problem"),
    [
        ("Resize: {target_size: 9}", "no default for keep_ratio"),
        ("Resize: {target_size: [1, 2, 3], keep_ratio: true}", "target_size must be one size"),
        ("Resize: {target_size: 9, keep_ratio: true, interp: 5}", "interp must be from 0 to 4"),
        ("RandomResize: {target_size: 9}", "target_size must be a list of sizes"),
        ("NormalizeImage: {norm_type: None}", "norm_type must be mean_std or none"),
        ("RandomDistort: {hue: [1, 2]}", "hue must be .low, high, the chance"),
        ("RandomFlip: {prob: 50}", "prob must be from 0 to 1"),
        ("RandomCrop: {ioumode: giou}", "ioumode must be iou or iof"),
        ("Permute: {to_bgr: true}", "no argument 'to_bgr'"),
    ],
)
def test_a_wrong_argument_is_refused(run, steps, problem):
    with pytest.raises(ConfigError, match=rf"reader\.yml:3: .*{problem}"):
        run(steps)
