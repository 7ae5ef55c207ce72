"""One sample through torchvision, and a test of whether two sets of draws come from one distribution."""

import numpy as np
import torch
from torchvision import tv_tensors

torch.set_num_threads(1)


def tensor_of(image):
    return tv_tensors.Image(torch.from_numpy(image.copy()).permute(2, 0, 1))


def array_of(tensor):
    return tensor.permute(1, 2, 0).numpy()


def by_torchvision(step, sample):
    """Takes and gives a bare image, or a dict in our form. Keypoints come back without their visibility."""
    if not isinstance(sample, dict):
        return array_of(step(tensor_of(sample)))
    size = sample["image"].shape[:2]
    wrap = {
        "image": tensor_of,
        "mask": tv_tensors.Mask,
        "masks": tv_tensors.Mask,
        "labels": torch.tensor,
        "boxes": lambda boxes: tv_tensors.BoundingBoxes(boxes.copy(), format="XYXY", canvas_size=size),
        "keypoints": lambda points: tv_tensors.KeyPoints(points[..., :2].copy(), canvas_size=size),
    }
    result = step({name: wrap[name](value) for name, value in sample.items() if name in wrap})
    return {name: array_of(value) if name == "image" else value.numpy() for name, value in result.items()}


def assert_same_distribution(ours, theirs, count=600, slack=0.0):
    """Kolmogorov and Smirnov's test on each number that the two functions return, at one false alarm in 10,000.

    Values within `slack` of each other count as equal, since rounding moves the point where many draws pile up.
    """
    np.random.seed(0)
    torch.manual_seed(0)
    first, second = (np.sort([np.ravel(draw()) for _ in range(count)], 0).T for draw in (ours, theirs))
    for column, (a, b) in enumerate(zip(first, second, strict=True)):
        lead = max(
            (np.searchsorted(x, x, "right") - np.searchsorted(y, x + slack, "right")).max() for x, y in ((a, b), (b, a))
        )
        assert lead / count < 2.23 * np.sqrt(2 / count), f"number {column}: means {a.mean()} and {b.mean()}"
