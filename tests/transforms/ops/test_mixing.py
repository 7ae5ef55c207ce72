"""MixUp, CutMix and Mosaic, alone and on batches."""

import numpy as np
import pytest
from epochs import blamed, run_epoch
from painting import Painted, assert_labels_on_paint, painted, samples_of

from runflat import transforms as T


def shade(label, side=12):
    return {"image": np.full((side, side, 3), 50 * label, np.uint8), "label": label}


@pytest.mark.parametrize("mixer", [T.MixUp, T.CutMix])
@pytest.mark.parametrize("where", ["transform", "batch_transform"])
@pytest.mark.parametrize("as_tuples", [False, True])
def test_the_soft_label_is_the_share_of_the_pixels(make_loader, mixer, where, as_tuples):
    dataset = [tuple(shade(at % 4).values()) if as_tuples else shade(at % 4) for at in range(16)]
    (batch,) = make_loader(dataset, 16, **{where: mixer(num_classes=4, p=0.8)})
    images, labels = batch if as_tuples else batch.values()
    assert labels.dtype == np.float32
    assert (labels.max(1) < 1).any()
    np.testing.assert_allclose(labels.sum(1), 1, atol=1e-6)
    np.testing.assert_allclose(images.mean((1, 2, 3)), labels @ [0, 50, 100, 150], atol=0.51)


def test_alone_the_partner_is_an_argument_and_has_the_earlier_steps():
    mixed = T.Compose([T.Resize(8), T.MixUp(50, 3)])(shade(0), shade(2, 20))
    assert mixed["image"].shape == (8, 8, 3)
    assert mixed["image"].mean() == pytest.approx(100 * mixed["label"][2], abs=0.51)
    with pytest.raises(T.ChainError, match="partners"):
        T.MixUp(num_classes=3)(shade(0))


@pytest.mark.parametrize("step", [T.Mosaic(200, fill=0), T.CutMix()], ids=repr)
def test_in_a_batch_labels_stay_on_the_paint(make_loader, step):
    loader = make_loader(Painted(8, height=120, width=140), 4, batch_transform=[T.PerObject("names"), step])
    for batch in loader:
        for row in range(4):
            assert_labels_on_paint({name: value[row] for name, value in batch.items()}, tight=False)
    assert loader.stats().delivered == 8


def test_boxes_that_a_batch_step_drops_are_counted_once(make_loader):
    sample = {"image": shade(1)["image"], "boxes": [[1, 1, 5, 5], [3, 3, 3, 9]], "labels": [0, 1]}
    loader = make_loader([sample] * 4, 4, batch_transform=T.MixUp())
    (batch,) = loader
    assert [labels.tolist() for labels in batch["labels"]] == [[0, 0]] * 4
    assert loader.stats().dropped_boxes == 4


def test_a_batch_of_one_does_not_get_its_objects_twice(make_loader):
    (sample,) = samples_of(make_loader(Painted(1), batch_transform=T.CutMix(1e3)))
    np.testing.assert_array_equal(sample["boxes"], painted(0)["boxes"])


@pytest.mark.parametrize("where", ["transform", "batch_transform"])
@pytest.mark.parametrize("odd", [{"label": 7}, {"label": np.ones(5) / 5}, {"image": shade(1, 9)["image"]}])
def test_one_odd_sample_costs_one_sample(make_loader, where, odd):
    dataset = [shade(at % 4) | (odd if at == 3 else {}) for at in range(8)]
    loader = make_loader(dataset, 8, **{where: T.MixUp(num_classes=4)})
    assert len(run_epoch(loader)[0]["label"]) == 7
    assert [index for index, _ in blamed(loader)] == [3]


def test_a_partners_deep_class_ids_are_kept():
    shallow, deep = ({"image": shade(1)["image"], "mask": np.full((12, 12), id)} for id in (np.uint8(1), np.int32(300)))
    assert np.unique(T.Mosaic(24, mask_fill=255)(shallow, deep, deep, deep)["mask"])[-1] == 300


@pytest.mark.parametrize(
    ("step", "labels", "message"),
    [
        (T.Mosaic(24), {"keypoints": np.ones((5, 3))}, "one skeleton"),
        (T.MixUp(), {"labels": np.array([0, 1, 1])}, "own class label"),
        (T.MixUp(), {"mask": np.ones((12, 12), np.uint8)}, "Use CutMix or Mosaic"),
        (T.MixUp(), {"label": 1}, "num_classes"),
        (T.Mosaic(24), {"label": 1}, "Use MixUp or CutMix"),
    ],
)
def test_labels_that_cannot_be_mixed_are_refused(step, labels, message):
    with pytest.raises(T.ChainError, match=message):
        step(*[{"image": shade(1)["image"], **labels}] * 4)


def test_mixing_one_field_is_refused():
    with pytest.raises(T.ChainError, match="Take it out of OnField"):
        T.OnField("image", T.MixUp())


@pytest.mark.parametrize("kind", [T.MixUp, T.CutMix])
def test_a_batch_can_share_one_weight_and_have_smoothed_labels(make_loader, kind):
    samples = [{"image": np.full((32, 32, 3), 50 * label, np.uint8), "label": label} for label in range(4)]
    step = kind(num_classes=4, label_smoothing=0.2, per_batch=True)
    [batch] = make_loader(samples, 4, batch_transform=step, seed=1)
    shares = (batch["label"] - 0.05) / 0.8
    np.testing.assert_allclose(shares.diagonal(), shares[0, 0], atol=1e-6)
    np.testing.assert_allclose(shares.sum(1), 1, atol=1e-6)
    np.testing.assert_allclose(batch["image"].mean((1, 2, 3)), shares @ [0, 50, 100, 150], atol=0.6)
    assert 0 < shares[0, 0] < 1
    with pytest.raises(T.ChainError, match="Move it to batch_transform"):
        make_loader(samples, 4, transform=step)
