"""Random mixtures of faults and settings, held against a run without workers."""

import dataclasses
import random

import faulty
import pytest
from epochs import as_bytes
from faulty import LARGE, SHORT_TIMEOUT, At, Numbered, Once, Raises, add_noise, fail

from runflat import SampleError

pytestmark = pytest.mark.slow

FAULTS = {
    "exception": fail,
    "stop": Raises(StopIteration),
    "unreadable": Raises(OSError, "no disk"),
    "none": faulty.give_none,
    "skip": faulty.skip,
    "segfault": faulty.segfault,
    "exit": faulty.exit_quietly,
    "flaky read": Raises(OSError, "a hiccup"),
    "flaky crash": faulty.abort,
    "odd": faulty.reshape,
    "hang": faulty.sleep_forever,
}
FATAL = {"segfault": "crash", "exit": "crash", "hang": "timeout"}


def draw_case(seed):
    rng = random.Random(seed)
    size = rng.randint(20, 60)
    # At most one odd shape, so that the usual one stays the standard; and few hangs, which take time.
    names = rng.choices(list(FAULTS)[:-2], k=rng.randint(2, 8)) + ["odd"] * (seed % 2) + ["hang"] * (seed % 8 == 0)
    places = rng.sample(range(size), len(names))
    faults = {index: (name, rng.random() < 0.5) for index, name in zip(places, names, strict=True)}
    options = {
        "batch_size": rng.choice([1, 2, 3, 5, 8, 16]),
        "shuffle": rng.random() < 0.7,
        "drop_last": rng.random() < 0.5,
        "on_error": rng.choice(["skip", "skip", "replace", "replace", "raise"]),
        "seed": seed,
    }
    pool = {
        "num_workers": rng.randint(1, 4),
        "prefetch": rng.choice([None, 1, 3, 40]),
        "start_method": rng.choice(["forkserver", "fork"]),
        "sample_timeout": SHORT_TIMEOUT if "hang" in names else 60,
    }
    return size, rng.choice([(2, 3), LARGE]), faults, options, pool


def build(size, shape, faults, markers):
    """The dataset and steps. Without a folder for markers, they are safe to run in this process."""
    in_dataset, in_step = {}, {}
    for index, (name, is_step) in faults.items():
        fault = FAULTS[name]
        if name.startswith("flaky"):
            fault = Once(markers / str(index), fault) if markers else faulty.keep
        elif name in FATAL and not markers:
            fault = fail
        (in_step if is_step else in_dataset)[index] = fault
    return {"dataset": Numbered(size, in_dataset, shape), "transform": [add_noise, At(in_step)]}


def observe(loader):
    """All that one pass shows of itself, but for its timings."""
    batches, infos, stopped_by = [], [], None
    try:
        for batch, info in loader:
            batches += as_bytes([batch])
            infos.append(info)
    except SampleError as error:
        stopped_by = error.failure.index
    stats = dataclasses.replace(loader.stats(), restarts=0, step_seconds={}, wait_seconds=0)
    return batches, infos, stopped_by, stats


@pytest.mark.parametrize("seed", range(24))
def test_workers_give_the_books_and_bytes_of_a_run_without(make_loader, tmp_path, seed):
    size, shape, faults, options, pool = draw_case(seed)
    reference = make_loader(**build(size, shape, faults, None), with_info=True, **options)
    loader = make_loader(**build(size, shape, faults, tmp_path), with_info=True, **options, **pool)
    lost = {index for index, (name, _) in faults.items() if name != "odd" and not name.startswith("flaky")}

    for _ in range(2):  # the second epoch has bars
        _, infos, stopped_by, stats = seen = observe(loader)
        assert seen == observe(reference)
        rows = [row for info in infos for row in zip(*info, strict=True)]
        planned = [index for index, stands_in in rows if not stands_in]
        assert len(planned) == len(set(planned)) == stats.delivered
        assert not lost & {index for index, _ in rows}
        if stopped_by is None:
            assert size == stats.planned == stats.delivered + stats.quarantined + stats.filtered + stats.dropped
            assert stats.dropped == (size % options["batch_size"] if options["drop_last"] else 0)
            assert len(set(range(size)) - set(planned) - set(faults)) <= stats.dropped
        if options["on_error"] == "replace":
            assert len(rows) == size - stats.dropped

    expected = {each.index: FATAL.get(faults[each.index][0], each.kind) for each in reference.quarantine}
    assert {each.index: each.kind for each in loader.quarantine} == expected
