"""Samples whose objects are painted on the image, so that labels can be checked against the pixels."""

import numpy as np

# Far apart, so that blending at an edge makes none of them.
COLOURS = np.array([[250, 0, 0], [0, 250, 0], [0, 0, 250], [250, 250, 250]], np.uint8)
PAIRS = [(0, 1)]


def painted(seed, height=None, width=None):
    """Up to four rectangles on black, one in each quarter. The label is the colour, and the mask's id is one more."""
    rng = np.random.default_rng(seed)
    height, width = height or int(rng.integers(90, 160)), width or int(rng.integers(90, 160))
    labels = rng.permutation(4)[: rng.integers(1, 5)]
    image, mask = np.zeros((height, width, 3), np.uint8), np.zeros((height, width), np.uint8)
    boxes, keypoints = [], []
    for quarter, label in zip(rng.permutation(4), labels, strict=False):
        start = np.array([quarter % 2 * (width // 2), quarter // 2 * (height // 2)])
        (x1, y1), (x2, y2) = (
            start + rng.integers(3, 10, 2),
            np.add(start, [width // 2, height // 2]) - rng.integers(3, 10, 2),
        )
        image[y1:y2, x1:x2], mask[y1:y2, x1:x2] = COLOURS[label], label + 1
        boxes.append([x1, y1, x2, y2])
        keypoints.append([[x1 + 9, y1 + 9, 2], [x2 - 10, y1 + 9, 2], [(x1 + x2) // 2, y2 - 10, 1]])
    return {
        "image": image,
        "mask": mask,
        "boxes": np.array(boxes, np.float32),
        "labels": labels,
        "masks": np.array([mask == label + 1 for label in labels], np.uint8),
        "keypoints": np.array(keypoints, np.float32),
        "names": [f"colour {label}" for label in labels],
    }


class Painted:
    keypoint_pairs = PAIRS

    def __init__(self, count, first_seed=0, **size):
        self.count, self.first_seed, self.size = count, first_seed, size

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return painted(self.first_seed + index, **self.size)


def paint_of(image, label):
    return np.abs(image.astype(int) - COLOURS[label]).max(2) < 100


def shrunk(mask, by=2):
    """Without the pixels near its edge, where resampling blends."""
    padded = np.pad(mask.astype(bool), by)
    return np.lib.stride_tricks.sliding_window_view(padded, (2 * by + 1,) * 2).all((2, 3))


def assert_labels_on_paint(sample, tight=True, slack=3):
    """After a turn a box is not `tight`: it holds the object, but its corners stick out."""
    image, boxes, labels = sample["image"], sample["boxes"], sample["labels"]
    assert boxes.dtype == np.float32
    assert len(boxes) == len(labels) == len(sample["masks"]) == len(sample["keypoints"])
    assert list(sample["names"]) == [f"colour {label}" for label in labels]
    assert sample["masks"].shape[1:] == sample["mask"].shape == image.shape[:2]
    assert (boxes[:, :2] >= 0).all()
    assert (boxes[:, 2:] <= image.shape[1::-1]).all()
    for label in range(len(COLOURS)):
        assert paint_of(image, label)[shrunk(sample["mask"] == label + 1, slack)].all()
        assert (sample["mask"][shrunk(paint_of(image, label), slack)] == label + 1).all()
    for box, label, mask, points in zip(boxes, labels, sample["masks"], sample["keypoints"], strict=True):
        paint = paint_of(image, label)
        assert paint[shrunk(mask, slack)].all()
        if mask.any():
            rows, columns = np.nonzero(mask)
            extent = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            outside = (box - extent) * [1, 1, -1, -1]
            assert (np.abs(outside) if tight else outside).max() <= slack
        elif tight:
            assert min(box[2:] - box[:2]) <= slack
        for x, y, _ in points[points[:, 2] > 0]:
            assert paint[max(int(y) - slack, 0) : int(y) + slack + 1, max(int(x) - slack, 0) : int(x) + slack + 1].any()


def samples_of(loader):
    """One epoch's samples, from batches of one."""
    samples = [{name: value[0] for name, value in batch.items()} for batch in loader]
    assert not loader.quarantine, loader.quarantine[0].in_full()
    return samples
