"""The chain check lets the ordinary recipes through, and refuses those that would give wrong labels."""

import re

import pytest
from epochs import run_epoch
from painting import PAIRS, painted
from pictures import encoded

from runflat import transforms as T

DECODE, FLIP, NORMALIZE, CHW = T.Decode(), T.RandomHorizontalFlip(), T.Normalize(0.5, 0.25), T.ToCHW()
SHARES, MIXUP = T.ConvertBoxes("cxcywhn"), T.MixUp(num_classes=4)
FACTS = {"label": "hard", "boxes": "xyxy", "mask": "present", "keypoints": "present"}


class Files(list):
    """Says what its samples hold, as the sources do."""

    def __init__(self, names, pairs=None):
        samples = (painted(seed) | {"label": seed} for seed in range(4))
        super().__init__({"image": encoded(each["image"])} | {n: each[n] for n in names.split()} for each in samples)
        self.sample_facts = {"container": "dict", "stage": "encoded"} | {n: FACTS[n] for n in FACTS if n in self[0]}
        self.keypoint_pairs = pairs


MOSAIC = [T.Mosaic(128), T.RandomAffine(0, (0.1, 0.1), (0.5, 1.5), fill=114), T.MixUp(32, p=0.5)]
SCALES = T.RandomShortestSize([64, 80], 120)
RECIPES = {
    "ssd": (
        "boxes labels",
        [T.RandomPhotometricDistort(), T.RandomZoomOut((123, 117, 104)), T.RandomIoUCrop(), FLIP, T.Resize((64, 64))],
        [T.PadBoxes()],
    ),
    "yolo": ("boxes labels", [T.InEpochs(MOSAIC, stop=1), T.Letterbox(64), FLIP, SHARES, CHW], [T.PadBoxes(99)]),
    "detr": (
        "boxes labels masks",
        [FLIP, T.RandomChoice([SCALES, [T.Resize(90), T.RandomCrop(70), SCALES]]), NORMALIZE, SHARES, CHW],
        [T.PadBatch(relative_boxes=True)],
    ),
    "segmentation": ("mask", [SCALES, T.RandomCrop(72, pad_if_needed=True, mask_fill=255), FLIP, NORMALIZE, CHW], []),
    "pose": ("boxes keypoints", [T.RandomRotation(30), FLIP, T.Letterbox(64), NORMALIZE, CHW], []),
    "imagenet": (
        "label",
        [T.RandomResizedCrop(32), FLIP, T.TrivialAugmentWide(), NORMALIZE, CHW, T.RandomErasing()],
        [T.RandomChoice([MIXUP, T.CutMix(num_classes=4)])],
    ),
    "evaluation": ("boxes labels", [T.TrackOriginal(), NORMALIZE, T.Resize(64), CHW], [T.PadBatch(32), SHARES]),
    "multi-scale": ("boxes labels", [NORMALIZE, CHW], [T.RandomBatchResize([32, 64]), SHARES, T.PadBoxes()]),
    "mixed sizes": ("label", [], [T.PadBatch(), MIXUP]),
}


@pytest.mark.parametrize(("names", "steps", "batch_steps"), RECIPES.values(), ids=RECIPES)
def test_an_ordinary_recipe_runs(make_loader, names, steps, batch_steps):
    loader = make_loader(Files(names, PAIRS), 4, transform=[DECODE, *steps], batch_transform=batch_steps)
    for _ in range(2):
        assert len(run_epoch(loader)[0]["image"]) == 4
    assert not loader.quarantine


@pytest.mark.parametrize(
    ("names", "steps", "batch_steps", "mend"),
    [
        ("boxes", [SHARES, FLIP], [], "Move ConvertBoxes after RandomHorizontalFlip."),
        ("boxes", [T.RandomApply(SHARES)], [], "Take that change out of RandomApply."),
        ("boxes", [T.InEpochs(SHARES, 5), FLIP], [], "Move ConvertBoxes after"),
        ("boxes", [SHARES], [T.PadBatch()], "relative_boxes=True"),
        ("boxes", [SHARES], [T.PadBoxes(), T.PadBatch()], "Move ConvertBoxes to batch_transform"),
        ("boxes", [], [T.PadBoxes(), FLIP], "Move PadBoxes after RandomHorizontalFlip."),
        ("boxes", [], [T.PadBatch(), FLIP], "Move it before PadBatch."),
        ("boxes", [], [T.PadBatch(), T.RandomBatchResize([8])], "Move it before PadBatch."),
        ("boxes", [T.PadBatch()], [], "Move it to batch_transform."),
        ("boxes", [T.Pad(2, padding_mode="reflect")], [], 'Use padding_mode="constant".'),
        ("boxes", [T.OnField("image", FLIP)], [], "Take the step out of OnField."),
        ("boxes", [FLIP, T.TrackOriginal()], [], "Move RandomHorizontalFlip after TrackOriginal."),
        ("boxes", [T.TrackOriginal(), T.Mosaic(64)], [], "Remove TrackOriginal."),
        ("boxes", [NORMALIZE, T.Letterbox(64, 114)], [], "Swap them."),
        ("boxes", [T.Letterbox(64, 0.45)], [], "Give whole numbers from 0 to 255."),
        ("label", [T.RandomIoUCrop()], [], "Use RandomResizedCrop."),
        ("label", [SHARES], [], "Remove ConvertBoxes."),
        ("label", [], [T.PadBoxes()], "Remove PadBoxes."),
        ("label", [T.Mosaic(64)], [], "Use MixUp or CutMix."),
        ("label", [T.RandomApply(MIXUP)], [], "Use the inner step's own p=."),
        ("mask", [], [MIXUP], "Use CutMix or Mosaic."),
        ("keypoints", [FLIP], [], "Pass keypoint_pairs="),
    ],
)
def test_a_wrong_recipe_is_refused_with_the_remedy(make_loader, names, steps, batch_steps, mend):
    with pytest.raises(T.ChainError, match=re.escape(mend)):
        make_loader(Files(names), transform=[DECODE, *steps], batch_transform=batch_steps)


def test_every_problem_is_listed(make_loader):
    with pytest.raises(T.ChainError, match=r"\n  step 2, RandomH.*\n  step 3, MixUp.*\n  batch step 1, PadBoxes"):
        make_loader(Files("mask keypoints"), transform=[DECODE, FLIP, MIXUP], batch_transform=T.PadBoxes())


def test_a_function_may_add_the_boxes(make_loader):
    steps = [DECODE, lambda sample: sample | {"boxes": [[1, 1, 50, 50]]}, T.RandomIoUCrop()]
    assert len(run_epoch(make_loader(Files("label"), transform=steps))) == 4
