"""PadBatch, PadBoxes and RandomBatchResize."""

import numpy as np
import pytest
from epochs import blamed, run_epoch
from painting import Painted, assert_labels_on_paint, painted
from pictures import photo

from runflat import transforms as T

NAMES = T.PerObject("names")


def test_padding_leaves_each_sample_at_the_top_left(make_loader, num_workers):
    steps = [T.PadBatch(32, mask_fill=255), T.PadBoxes(5)]
    (batch,) = make_loader(Painted(4), 4, transform=NAMES, batch_transform=steps, num_workers=num_workers)
    assert batch["masks"].shape == (4, 5, 160, 160)
    for row in range(4):
        sample, (height, width), count = painted(row), batch["image_size"][row], batch["num_boxes"][row]
        margins = [(0, 160 - height), (0, 160 - width)]
        np.testing.assert_array_equal(batch["image"][row], np.pad(sample["image"], [*margins, (0, 0)]))
        np.testing.assert_array_equal(batch["mask"][row], np.pad(sample["mask"], margins, constant_values=255))
        np.testing.assert_array_equal(batch["boxes"][row], np.pad(sample["boxes"], [(0, 5 - count), (0, 0)]))
        assert batch["labels"][row].tolist() == [*sample["labels"], *[-1] * (5 - count)]
        assert list(batch["names"][row]) == sample["names"] + [""] * (5 - count)


def test_each_batch_has_one_of_the_sizes(make_loader, num_workers):
    step = T.RandomBatchResize([96, (110, 128)])
    batches = list(make_loader(Painted(16), 2, transform=NAMES, batch_transform=step, num_workers=num_workers))
    assert {batch["image"].shape[1:3] for batch in batches} == {(96, 96), (110, 128)}
    for batch in batches:
        assert_labels_on_paint({name: value[1] for name, value in batch.items()})


def test_a_sample_with_no_boxes_is_padded_like_the_rest(make_loader):
    full = {"image": photo(), "boxes": [[1, 1, 9, 9]], "labels": [3], "keypoints": np.ones((1, 5, 3)), "names": ["cat"]}
    empty = {"image": photo(), "boxes": [], "labels": [], "keypoints": [], "names": []}
    dataset = [empty, full, full | {"names": ["horse"]}]
    (batch,) = make_loader(dataset, 3, transform=[NAMES, T.Resize(24)], batch_transform=T.PadBoxes())
    assert batch["labels"].tolist() == [[-1], [3], [3]]
    assert batch["keypoints"].shape == (3, 1, 5, 3)
    assert [list(names) for names in batch["names"]] == [[""], ["cat"], ["horse"]]


@pytest.mark.parametrize(
    ("step", "fields", "kind"),
    [
        (T.PadBoxes(2), {"boxes": [[1, 1, 9, 9]] * 3, "labels": [0] * 3}, "error"),
        (T.PadBoxes(), {"labels": [0, 1]}, "annotation"),
        (T.PadBatch(), {"mask": np.zeros((5, 5), np.uint8)}, "annotation"),
        (T.PadBatch(), {"image": photo(channels=1)}, "mismatch"),
        (T.RandomBatchResize([32]), {"boxes": [[9, 1, 1, 9]]}, "annotation"),
    ],
)
def test_one_bad_sample_costs_one_sample(make_loader, step, fields, kind):
    good = {"image": photo(), "boxes": [[1, 1, 9, 9]], "labels": [0], "mask": np.zeros((48, 64), np.uint8)}
    loader = make_loader([good, good | fields, good, good], 4, batch_transform=step)
    assert len(run_epoch(loader)[0]["image"]) == 3
    assert blamed(loader) == [(1, kind)]
