"""torchvision's own transforms as steps."""

import numpy as np
import pytest
import torch
from painting import PAIRS, Painted, assert_labels_on_paint, painted, samples_of
from pictures import photo
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from runflat import transforms as T

NAMES = T.PerObject("names")
CHAINS = {
    "flips": [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()],
    "resized crop": v2.RandomResizedCrop((100, 120), scale=(0.3, 1)),
    "sanitized": v2.Compose([v2.RandomZoomOut(side_range=(1, 1.3)), v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()]),
    "not sanitized": v2.RandomIoUCrop(),
    "sequential": torch.nn.Sequential(v2.Pad(5), v2.RandomCrop(70)),
    "colours": v2.ColorJitter(0.1, 0.1),
    "turned": v2.Compose([v2.RandomRotation(180, expand=True), v2.RandomAffine(20, (0.2, 0.2))]),
    "perspective": v2.RandomPerspective(0.3, p=1),
}


@pytest.mark.parametrize("name", CHAINS)
def test_labels_stay_on_the_paint(make_loader, name):
    for sample in samples_of(make_loader(Painted(16), transform=[NAMES, T.Torchvision(CHAINS[name])])):
        assert_labels_on_paint(sample, tight=name not in ("turned", "perspective"))


@pytest.mark.parametrize("after", [[], [v2.SanitizeBoundingBoxes()], [v2.SanitizeBoundingBoxes(), v2.Pad(2)]])
def test_per_object_fields_follow_dropped_boxes(after):
    left_half = v2.Compose([v2.Pad([50, 0, 0, 0]), v2.CenterCrop((100, 50))])
    for seed in range(12):
        sample = painted(seed, 100, 100)
        result = T.Compose([NAMES, T.Torchvision([left_half, *after])])(sample)
        assert result["labels"].tolist() == sample["labels"][sample["boxes"][:, 0] < 50].tolist()
        assert_labels_on_paint(result)


@pytest.mark.parametrize("shape", [(6, 20), (6, 6, 20)])
def test_sanitizing_spares_a_semantic_mask_with_as_many_rows_as_boxes(shape):
    boxes = np.array([[0, 0, 2, 2], *[[0, 0, 9, 5]] * 5])
    sample = {"image": photo(6, 20), "mask": np.ones(shape, np.uint8), "boxes": boxes}
    result = T.Torchvision([v2.RandomHorizontalFlip(1), v2.SanitizeBoundingBoxes(min_size=3)])(sample)
    assert (result["mask"].shape, len(result["boxes"])) == (shape, 5)


@pytest.mark.parametrize("flips", [["Horizontal"], ["Vertical"], ["Horizontal", "Vertical"]], ids=str)
def test_mirrored_keypoints_are_swapped(flips):
    sample, names = painted(3), [f"Random{way}Flip" for way in flips]
    result = T.Torchvision([getattr(v2, name)(1) for name in names], PAIRS)(sample)
    expected = T.Compose([getattr(T, name)(1, PAIRS) for name in names])(sample)
    for name in sample:
        np.testing.assert_array_equal(result[name], expected[name])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (v2.RandomHorizontalFlip(1), "keypoint_pairs"),
        (v1.RandomHorizontalFlip(), "version 1"),
        (v1.RandAugment(), "version 1"),
        (v2.RandomApply([torch.nn.Sequential(v1.CenterCrop(9))]), "version 1"),
        ([v2.ConvertBoundingBoxFormat("CXCYWH"), v2.ToPureTensor()], "ConvertBoxes"),
        ([v2.CenterCrop(9), v2.SanitizeKeyPoints()], "Remove SanitizeKeyPoints"),
    ],
)
def test_steps_that_would_spoil_labels_are_refused(step, message):
    with pytest.raises(T.ChainError, match=message):
        T.Torchvision(step)(painted(3))


@pytest.mark.parametrize("dtype", [bool, np.uint16, np.int64, np.float32])
@pytest.mark.parametrize("layers", [lambda m: m, lambda m: np.dstack([m, m]), lambda m: np.stack([m, m])])
def test_masks_keep_their_type_and_layout(dtype, layers):
    sample = painted(3)
    sample = {"image": sample["image"], "mask": layers(sample["mask"]).astype(dtype)}
    result = T.Torchvision([v2.RandomHorizontalFlip(1), v2.CenterCrop(60)])(sample)["mask"]
    assert result.dtype == dtype
    assert np.array_equal(result, T.Compose([T.RandomHorizontalFlip(1), T.CenterCrop(60)])(sample)["mask"])


@pytest.mark.parametrize("name", CHAINS)
def test_sample_without_objects_passes(name):
    sample = {key: value if key in ("image", "mask") else value[:0] for key, value in painted(3).items()}
    result = T.Torchvision(CHAINS[name], PAIRS)(sample)
    assert result["boxes"].shape == (0, 4)
    assert result["masks"].shape == (0, *result["image"].shape[:2])


@pytest.mark.parametrize("before", [[], [v1.ToPILImage()]])
def test_version_1_chain_gives_what_it_gives_alone(before):
    steps = [v1.Resize(32), v1.CenterCrop(28), v1.ToTensor(), v1.Normalize([0.5] * 3, [0.2] * 3)]
    image, label = T.Torchvision(v1.Compose([*before, *steps]))((photo(), 4))
    assert label == 4
    assert np.array_equal(image, v1.Compose(steps)(Image.fromarray(photo())).numpy())


@pytest.mark.parametrize(
    ("steps", "given", "shape", "dtype"),
    [
        (v2.Resize((20, 30)), (48, 64, 3), (20, 30, 3), "uint8"),
        (v2.Resize((3, 30)), (48, 64, 3), (3, 30, 3), "uint8"),
        (v2.Resize((20, 30)), (48, 64), (20, 30), "uint8"),
        (v1.Resize((20, 30)), (48, 64, 1), (20, 30, 1), "uint8"),
        (v1.RandomErasing(1), (48, 64, 3), (48, 64, 3), "uint8"),
        (v2.RGB(), (48, 64), (48, 64, 3), "uint8"),
        (v2.ToDtype(torch.float32, scale=True), (48, 64, 3), (48, 64, 3), "float32"),
        (v2.ToImage(), (48, 64, 5), (5, 48, 64), "uint8"),
        (v2.PILToTensor(), (48, 64), (1, 48, 64), "uint8"),
        ([v2.ToDtype(torch.float32, scale=True), v2.ToPureTensor()], (48, 64, 3), (3, 48, 64), "float32"),
    ],
)
def test_channels_stay_last_unless_a_step_asks_for_a_tensor(steps, given, shape, dtype):
    result = T.Compose([T.Layout("HWC"), T.Torchvision(steps)])(np.ones(given, np.uint8))
    assert (type(result), result.shape, result.dtype) == (np.ndarray, shape, dtype)


def test_detection_recipe_that_ends_in_pure_tensors_keeps_its_labels():
    steps = [v2.ToImage(), v2.RandomHorizontalFlip(1), v2.ToDtype(torch.float32, scale=True), v2.ToPureTensor()]
    result = T.Torchvision(steps, PAIRS)(painted(3))
    assert_labels_on_paint(result | {"image": result["image"].transpose(1, 2, 0) * 255})


def test_several_images_are_refused():
    with pytest.raises(T.ChainError, match="one image"):
        T.Torchvision(v2.FiveCrop(9))(photo())


def test_input_is_unchanged():
    sample = painted(3)
    T.Torchvision(v2.RandomErasing(1, value=9, inplace=True))(sample["image"])
    T.Torchvision(CHAINS["sanitized"], PAIRS)(sample)
    np.testing.assert_equal(sample, painted(3))


def test_same_bytes_with_and_without_workers(make_loader):
    def epochs(**options):
        steps = [NAMES, T.Torchvision([CHAINS["sanitized"], v2.ColorJitter(0.3)])]
        loader = make_loader([painted(3)] * 6, transform=steps, **options)
        return [(each["image"].tobytes(), each["boxes"].tobytes()) for _ in range(2) for each in samples_of(loader)]

    inline = epochs()
    assert len(set(inline)) == 12
    assert epochs(num_workers=2) == inline
    assert epochs(seed=1) != inline


@pytest.mark.parametrize("first", [[], [v2.ToTensor()], [v2.ToImage()]], ids=["arrays", "ToTensor", "ToImage"])
def test_further_images_maps_and_frames_get_the_same_draws(first):
    image, mask = (painted(0)[name] for name in ("image", "mask"))
    steps = T.Torchvision([*first, v2.RandomResizedCrop(60), v2.RandomRotation(30), v2.ColorJitter(0.4, 0.4)])
    sample = {"image": image, "right": image, "mask": mask, "depth": mask * np.float32(0.5)}
    result = T.Compose([T.Fields(right="image", depth="map"), steps])(sample)
    np.testing.assert_array_equal(result["right"], result["image"])
    np.testing.assert_array_equal(result["depth"], result["mask"] * 0.5)
    frames = T.Compose([T.Layout("THWC"), steps])([image] * 3)
    assert (frames == frames[0]).all()
