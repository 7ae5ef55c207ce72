"""albumentations' transforms as steps."""

import cv2
import numpy as np
import pytest
from painting import PAIRS, Painted, assert_labels_on_paint, painted, samples_of
from pictures import photo

from runflat import transforms as T

NAMES = T.PerObject("names")
CHAINS = {
    "flips": lambda A: [A.HorizontalFlip(), A.VerticalFlip(), A.RandomRotate90(), A.Transpose()],
    "crop": lambda A: A.RandomCrop(60, 70),
    "resized crop": lambda A: A.RandomResizedCrop((100, 120), scale=(0.3, 1)),
    "nested": lambda A: A.Compose([A.OneOf([A.Resize(90, 70), A.PadIfNeeded(170, 170)]), A.Compose([A.D4()])], p=0.7),
    "colours": lambda A: [A.RandomBrightnessContrast(0.1, 0.1, p=1), A.Blur((3, 3))],
    "turned": lambda A: A.Affine(rotate=(-180, 180), translate_percent=(-0.2, 0.2), p=1),
}


@pytest.fixture
def A():
    return pytest.importorskip("albumentations")


@pytest.mark.parametrize("name", CHAINS)
def test_labels_stay_on_the_paint(A, make_loader, name):
    for sample in samples_of(make_loader(Painted(16), transform=[NAMES, T.Albumentations(CHAINS[name](A))])):
        assert_labels_on_paint(sample, tight=name != "turned")


@pytest.mark.parametrize("name", CHAINS)
def test_sample_without_objects_passes(A, name):
    sample = {key: value if key in ("image", "mask") else value[:0] for key, value in painted(3).items()}
    result = T.Albumentations(CHAINS[name](A), PAIRS)(sample)
    assert result["boxes"].shape == (0, 4)
    assert result["masks"].shape == (0, *result["image"].shape[:2])


def test_per_object_fields_follow_dropped_boxes(A):
    for seed in range(12):
        sample = painted(seed, 100, 100)
        result = T.Compose([NAMES, T.Albumentations(A.Crop(0, 0, 50, 100))])(sample)
        assert result["labels"].tolist() == sample["labels"][sample["boxes"][:, 0] < 50].tolist()
        assert_labels_on_paint(result)


def test_thresholds_of_a_compose_count_but_not_its_format(A):
    params = A.BboxParams("yolo", label_fields=["classes"], min_visibility=0.5)
    step = T.Albumentations(A.Compose([A.Crop(0, 0, 30, 48)], bbox_params=params))
    result = step({"image": photo(), "boxes": [[25, 0, 60, 20], [10, 5, 35, 20]], "labels": np.array([7, 8])})
    assert result["labels"].tolist() == [8]
    np.testing.assert_allclose(result["boxes"], [[10, 5, 30, 20]], atol=1e-3)


@pytest.mark.parametrize("flips", [["Horizontal"], ["Vertical"], ["Horizontal", "Vertical"]], ids=str)
def test_mirrored_keypoints_are_swapped(A, flips):
    sample = painted(3)
    result = T.Albumentations([getattr(A, f"{way}Flip")(p=1) for way in flips], PAIRS)(sample)
    expected = T.Compose([getattr(T, f"Random{way}Flip")(1, PAIRS) for way in flips])(sample)
    for name in ("image", "mask", "masks", "boxes", "keypoints"):
        np.testing.assert_allclose(result[name], expected[name], atol=1e-3)


def test_mirroring_needs_the_pairs(A):
    with pytest.raises(T.ChainError, match="keypoint_pairs"):
        T.Albumentations(A.HorizontalFlip(p=1))(painted(3))


def test_each_reflected_object_has_its_own_box_and_mask(A):
    sample = painted(3, 100, 100)
    sample["keypoints"] = None
    step = T.Albumentations(A.PadIfNeeded(180, 180, border_mode=cv2.BORDER_REFLECT))
    result = T.Compose([NAMES, step])(sample)
    assert len(result["boxes"]) > len(sample["boxes"])
    assert_labels_on_paint(result | {"keypoints": np.zeros((len(result["boxes"]), 0, 3))})
    assert np.array_equal(result["masks"].any(0), result["mask"] > 0)


def test_reflected_keypoints_are_refused(A):
    with pytest.raises(T.ChainError, match="BORDER_CONSTANT"):
        T.Albumentations(A.PadIfNeeded(250, 250, border_mode=cv2.BORDER_REFLECT), PAIRS)(painted(3))


def test_dropout_keeps_the_fields_of_an_object_together(A, make_loader):
    holes = A.CoarseDropout((2, 2), (0.6, 0.6), (0.6, 0.6), fill_mask=0, p=1)
    step = T.Albumentations(A.Compose([holes], bbox_params=A.BboxParams("coco", min_visibility=0.5)))
    results = samples_of(make_loader(Painted(12), transform=[NAMES, step]))
    assert 0 < sum(len(each["boxes"]) for each in results) < sum(len(painted(seed)["boxes"]) for seed in range(12))
    for seed, result in enumerate(results):
        sample = painted(seed)
        rows = [sample["labels"].tolist().index(label) for label in result["labels"]]
        assert list(result["names"]) == [sample["names"][row] for row in rows]
        np.testing.assert_allclose(result["keypoints"], sample["keypoints"][rows])
        for label, mask in zip(result["labels"], result["masks"], strict=True):
            assert np.array_equal(mask, result["mask"] == label + 1)


@pytest.mark.parametrize("dtype", [bool, np.uint16, np.int64, np.float32])
@pytest.mark.parametrize("layers", [lambda m: m, lambda m: np.dstack([m, m]), lambda m: np.stack([m, m])])
def test_masks_keep_their_type_and_layout(A, dtype, layers):
    sample = painted(3, 100, 120)
    sample = {"image": sample["image"], "mask": layers(sample["mask"]).astype(dtype)}
    steps = [A.Affine(rotate=(180, 180), p=1), A.Resize(200, 240), A.Pad(2)]
    result = T.Albumentations(steps)(sample)["mask"]
    assert result.dtype == dtype
    expected = T.Compose([T.RandomRotation((180, 180)), T.Resize((200, 240)), T.Pad(2)])(sample)["mask"]
    assert np.array_equal(result, expected)


@pytest.mark.parametrize("channels", [(), (1,), (3,)])
def test_bare_image_keeps_its_form(A, channels):
    step, image = T.Albumentations(A.Resize(3, 30)), np.ones((48, 64, *channels), np.uint8)
    assert step(image).shape == step((image, 2))[0].shape == (3, 30, *channels)


def test_to_tensor_puts_the_channels_first(A):
    pytest.importorskip("torch")
    result = T.Albumentations([A.Normalize(0, 1), A.ToTensorV2()])(painted(3))
    assert result["image"].dtype == np.float32
    assert_labels_on_paint(result | {"image": result["image"].transpose(1, 2, 0) * 255})


def test_input_is_unchanged(A):
    sample = painted(3)
    T.Albumentations([A.CoarseDropout(fill=9, fill_mask=9, p=1), A.HorizontalFlip(p=1)], PAIRS)(sample)
    np.testing.assert_equal(sample, painted(3))


@pytest.mark.slow
def test_draws_differ_by_sample_and_epoch_and_repeat_with_the_seed(A, make_loader):
    def epochs(**options):
        steps = A.Compose([A.OneOf([A.Rotate(p=1), A.Affine(shear=(-20, 20))], p=1), A.GaussNoise(p=1)], seed=5)
        loader = make_loader([{"image": photo()}] * 6, transform=T.Albumentations(steps), **options)
        return [each["image"].tobytes() for _ in range(2) for each in samples_of(loader)]

    inline = epochs()
    assert len(set(inline)) == 12
    assert epochs(num_workers=2) == inline
    assert not set(epochs(seed=1)) & set(inline)
