"""One sample that goes wrong in the dataset or in a step."""

import threading

import cv2
import numpy as np
import pytest
from epochs import all_but, blamed, indices, is_intact, run_epoch
from faulty import At, Numbered, Once, Raises, Visits, fail, give_none, keep, skip
from PIL import Image

from runflat import ChainError, EmptyEpoch
from runflat import transforms as T


def test_any_exception_costs_one_sample(make_loader, num_workers):
    kinds = [ValueError, IndexError, StopIteration, SystemExit, MemoryError, GeneratorExit, RecursionError]
    in_dataset = {2 * at: Raises(kind) for at, kind in enumerate(kinds)}
    in_step = {20 + 2 * at: Raises(kind) for at, kind in enumerate(kinds)}
    loader = make_loader(
        Numbered(40, in_dataset), 4, transform=[keep, At(in_step)], max_failures=14, num_workers=num_workers
    )
    batches = run_epoch(loader)
    assert indices(batches) == all_but(40, *in_dataset, *in_step)
    assert all(map(is_intact, batches))
    assert [(each.kind, each.step.position, each.error_type) for each in loader.quarantine] == [
        ("error", position, kind.__name__) for position in (0, 2) for kind in kinds
    ]
    assert loader.stats().restarts == (2 if num_workers else 0)  # a MemoryError is tried again in a fresh worker


def test_failure_says_where_and_with_what(make_loader, num_workers):
    def jitter(sample):
        if sample["index"] == 5:
            raise TypeError("no good")
        return sample

    dataset = [{"index": at, "path": f"cats/{at}.jpg", "x": np.arange(6.0).reshape(2, 3)} for at in range(8)]
    loader = make_loader(dataset, 4, transform=[keep, jitter, keep], num_workers=num_workers)
    run_epoch(loader)
    (failure,) = loader.quarantine
    assert (failure.index, failure.key, failure.epoch, failure.count) == (5, "cats/5.jpg", 0, 1)
    assert (failure.step, failure.error_type, failure.message) == ((2, "jitter"), "TypeError", "no good")
    assert failure.inputs["x"] == {"type": "ndarray", "dtype": "float64", "shape": [2, 3], "range": [0, 5]}
    assert 'raise TypeError("no good")' in failure.traceback
    assert str(failure).startswith("sample 5 (cats/5.jpg), epoch 0\n  step 2 of 3, jitter: TypeError: no good\n")


@pytest.mark.parametrize("entry", [("cats/1.jpg", 0), "cats/1.jpg"])
def test_key_comes_from_the_datasets_list_of_samples(make_loader, entry):
    dataset = Numbered(2, {1: fail})
    dataset.samples = [entry, entry]
    loader = make_loader(dataset)
    run_epoch(loader)
    assert loader.quarantine[0].key == "cats/1.jpg"


def test_none_is_blamed_on_the_step_that_made_it(make_loader, num_workers):
    def lose_x(sample):
        sample["x"] = None
        return sample

    steps = [keep, At({2: give_none, 6: lose_x}), keep]
    loader = make_loader(Numbered(12, {1: give_none, 9: lose_x}), 4, transform=steps, num_workers=num_workers)
    assert indices(run_epoch(loader)) == all_but(12, 1, 2, 6, 9)
    assert {each.index: (each.kind, each.step.position) for each in loader.quarantine} == {
        1: ("none", 0),
        2: ("none", 2),
        6: ("none", 2),
        9: ("none", 0),
    }


@pytest.mark.parametrize("batch_size", [1, 2, 3])
def test_none_field_fails_even_where_it_is_the_majority(make_loader, batch_size):
    loader = make_loader(Numbered(9, dict.fromkeys((3, 4), lambda sample: {**sample, "x": None})), batch_size)
    assert indices(run_epoch(loader)) == all_but(9, 3, 4)
    assert blamed(loader) == [(3, "none"), (4, "none")]


@pytest.fixture
def one_unreadable(tmp_path):
    for number in range(4):
        cv2.imwrite(str(tmp_path / f"{number}.png"), np.zeros((8, 8, 3), np.uint8))
    (tmp_path / "2.png").write_bytes(b"<html>")
    return [{"index": number, "path": str(tmp_path / f"{number}.png")} for number in range(4)]


def imread(sample):
    return {**sample, "image": cv2.imread(sample["path"])}


TRIPWIRES = {
    "opencv": lambda sample: {**sample, "image": cv2.cvtColor(sample["image"], cv2.COLOR_BGR2RGB)},
    "arithmetic": lambda sample: {**sample, "image": sample["image"] / 255},
    "built-in": T.Resize(4),
}


@pytest.mark.parametrize("name", TRIPWIRES)
def test_later_step_that_trips_over_none_is_not_blamed(make_loader, one_unreadable, name):
    loader = make_loader(one_unreadable, 4, transform=[imread, keep, TRIPWIRES[name]])
    assert indices(run_epoch(loader)) == [0, 1, 3]
    (failure,) = loader.quarantine
    assert (failure.kind, failure.step) == ("none", (1, "imread"))
    assert "made image None" in failure.hint
    assert "step 3" in failure.hint


@pytest.mark.parametrize("name", ["opencv", "arithmetic"])
@pytest.mark.parametrize("in_dataset", [True, False])
def test_later_line_that_trips_over_none_gets_a_hint(make_loader, one_unreadable, name, in_dataset):
    def load(sample):
        return TRIPWIRES[name](imread(one_unreadable[sample["index"]]))

    dataset = Numbered(4, dict.fromkeys(range(4), load if in_dataset else keep))
    loader = make_loader(dataset, 4, transform=None if in_dataset else load)
    assert indices(run_epoch(loader)) == [0, 1, 3]
    assert "cv2.imread gives None" in loader.quarantine[0].hint


def test_field_that_is_always_none_is_data(make_loader, num_workers):
    loader = make_loader(Numbered(4), 2, transform=lambda sample: {**sample, "mask": None}, num_workers=num_workers)
    assert [batch["mask"] for batch in run_epoch(loader)] == [[None, None]] * 2
    assert not loader.quarantine


def test_float_image_in_pillow_names_the_step_that_made_it_float(make_loader):
    def jitter(sample):
        return {**sample, "image": np.asarray(Image.fromarray(sample["image"]))} if sample["index"] else sample

    dataset = [{"index": at, "image": np.zeros((8, 8, 3), np.uint8)} for at in range(2)]
    loader = make_loader(dataset, transform=[keep, T.Normalize(0.5, 0.5), T.RandomHorizontalFlip(), jitter])
    run_epoch(loader)
    (failure,) = loader.quarantine
    assert (failure.kind, failure.step.position, failure.inputs["image"]["dtype"]) == ("error", 4, "float32")
    assert "step 2, Normalize, made the image float32" in failure.hint
    assert "Move Normalize after jitter" in failure.hint


def test_awkward_exceptions_are_quarantined_with_what_can_be_said(make_loader, num_workers):
    class Unpicklable(Exception):
        def __init__(self):
            super().__init__("holds a lock")
            self.lock = threading.Lock()

    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    faults = {1: Raises(Unpicklable), 2: Raises(Unprintable), 3: Raises(ValueError, "long " * 100_000)}
    loader = make_loader(Numbered(6, faults), 3, num_workers=num_workers)
    assert indices(run_epoch(loader)) == [0, 4, 5]
    assert [each.error_type for each in loader.quarantine] == ["Unpicklable", "Unprintable", "ValueError"]
    assert loader.quarantine[0].message == "holds a lock"
    assert all(each.traceback and len(each.in_full()) < 20_000 for each in loader.quarantine)


def test_sample_that_cannot_make_the_journey_costs_one_sample(make_loader):
    class OneWay:
        def __reduce__(self):
            return int, ("not a number",)

    def attach(sample):
        return {**sample, "extra": {1: threading.Lock, 6: OneWay}.get(sample["index"], object)()}

    loader = make_loader(Numbered(8), 4, transform=attach, num_workers=2)
    assert indices(run_epoch(loader)) == all_but(8, 1, 6)
    assert "pickle" in loader.quarantine[0].message
    assert blamed(loader) == [(1, "error"), (6, "error")]


def test_read_that_fails_once_is_delivered(make_loader, num_workers, tmp_path):
    flaky = [Once(tmp_path / name, Raises(OSError, 5, "Input/output error")) for name in "ab"]
    loader = make_loader(Numbered(8, {2: flaky[0]}), 4, transform=At({5: flaky[1]}), num_workers=num_workers)
    assert indices(run_epoch(loader)) == all_but(8)
    assert not loader.quarantine


def test_only_a_read_gets_a_second_try(make_loader, tmp_path):
    visits, missing = Visits(tmp_path / "visits"), tmp_path / "missing.npy"
    loader = make_loader(Numbered(3), transform=[visits, At({0: lambda _: missing.read_bytes(), 1: fail})])
    run_epoch(loader)
    assert visits.indices() == [0, 0, 1, 2]
    assert blamed(loader) == [(0, "read"), (1, "error")]
    assert loader.quarantine[0].key == str(missing)


def test_skip_is_no_failure(make_loader, num_workers, caplog):
    loader = make_loader(
        Numbered(8, {1: skip}), 4, transform=At({6: skip}), on_error="raise", max_failures=0, num_workers=num_workers
    )
    assert indices(run_epoch(loader)) == all_but(8, 1, 6)
    assert (loader.stats().filtered, len(loader.quarantine), caplog.text) == (2, 0, "")


def test_fault_of_the_chain_blames_no_sample(make_loader, num_workers):
    loader = make_loader(Numbered(8), 4, transform=Raises(ChainError, "wrong order"), num_workers=num_workers)
    with pytest.raises(ChainError, match="wrong order"):
        list(loader)
    assert not loader.quarantine


@pytest.mark.parametrize(
    ("size", "bad", "expected"),
    [
        pytest.param(9, [3, 4, 5], [[0, 1, 2], [6, 7, 8]], id="a whole batch fails"),
        pytest.param(6, [5], [[0, 1, 2], [3, 4]], id="the last sample fails"),
        pytest.param(4, [3], [[0, 1, 2]], id="the last batch fails"),
        pytest.param(0, [], [], id="an empty dataset"),
        pytest.param(2, [], [[0, 1]], id="less than a batch, and more workers than batches"),
    ],
)
def test_books_balance_at_the_edges(make_loader, num_workers, size, bad, expected):
    loader = make_loader(Numbered(size, dict.fromkeys(bad, fail)), 3, num_workers=num_workers)
    assert [batch["index"].tolist() for batch in run_epoch(loader)] == expected
    assert (loader.stats().planned, loader.stats().quarantined) == (size, len(bad))


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"drop_last": True}, "less than one batch"), ({"transform": skip}, "Skip"), ({"sampler": []}, "no indices")],
)
def test_epoch_that_delivers_nothing_is_an_error(make_loader, options, reason):
    with pytest.raises(EmptyEpoch, match=reason):
        list(make_loader(Numbered(2), 3, **options))
