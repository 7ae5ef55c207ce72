"""A good sample is not blamed for an outage, for its worker's state, or for the sample before it."""

import contextlib
import errno
import functools
import json
import os
import resource
import shutil
import signal
import subprocess
import threading
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from epochs import all_but, as_bytes, blamed, indices, run_epoch
from faulty import SHORT_TIMEOUT, At, Gate, Numbered, Raises, Visits, add_noise, fail, segfault, wait_until
from pictures import encoded, photo, write_files

from runflat import Outage, TooManyFailures, WorkerError
from runflat import transforms as T
from runflat.interop.paddle import xmap_readers
from runflat.sources import ImageFolder

unreadable = Raises(OSError, errno.EIO, "Input/output error")


class Storage:
    """A step that goes wrong while a file exists."""

    def __init__(self, folder, fault=unreadable, hits=lambda index: True):
        self.flag, self.fault, self.hits = folder / "down", fault, hits

    def __call__(self, sample):
        if not (self.flag.exists() and self.hits(sample["index"])):
            return sample
        if self.fault == "stall":
            wait_until(lambda: not self.flag.exists())
            return sample
        return self.fault(sample)


def wrapped(sample):
    try:
        unreadable(sample)
    except OSError as error:
        raise RuntimeError("the database is away") from error


FAULTS = {"error": unreadable, "wrapped": wrapped, "imread": lambda _: None.shape, "stall": "stall", "crash": segfault}


def through_an_outage(loader, storage):
    batches = iter(loader)
    first = next(batches)
    storage.flag.touch()
    return [first, *batches]


@pytest.mark.parametrize(
    ("fault", "workers"), [(fault, 2) for fault in FAULTS] + [(fault, 0) for fault in ("error", "wrapped", "imread")]
)
def test_an_outage_is_waited_out_and_costs_nothing(make_loader, tmp_path, on_outage, caplog, fault, workers):
    storage = Storage(tmp_path, FAULTS[fault])
    on_outage(storage.flag.unlink)
    options = {"transform": [storage, add_noise], "shuffle": True, "sample_timeout": SHORT_TIMEOUT}
    loader = make_loader(Numbered(120), 4, num_workers=workers, **options)
    assert as_bytes(through_an_outage(loader, storage)) == as_bytes(make_loader(Numbered(120), 4, **options))
    assert not loader.quarantine
    assert 0 < loader.stats().outage_seconds <= loader.stats().wait_seconds
    assert [caplog.text.count(words) for words in ("an outage", "outage is over")] == [1, 1]


@pytest.mark.parametrize("form", ["rank", "stream", "sampler", "stand-ins", "mixing"])
@pytest.mark.slow
def test_an_outage_costs_nothing_however_the_data_comes(make_loader, tmp_path, on_outage, form):
    storage = Storage(tmp_path)
    on_outage(storage.flag.unlink)

    def build(workers):
        rows = [{"index": index, "image": photo(8, 8, seed=index), "label": 0} for index in range(99)]
        options = {
            "rank": {"shard": (1, 2)},
            "sampler": {"sampler": range(98, -1, -1), "drop_last": True},
            "stand-ins": {"drop_last": True},
        }
        steps = [storage, At({50: unreadable}), *[T.MixUp(num_classes=2)] * (form == "mixing")]
        dataset = (lambda: iter(rows)) if form == "stream" else rows
        return make_loader(dataset, 2, transform=steps, num_workers=workers, **options.get(form, {}))

    loader = build(2)
    assert as_bytes(through_an_outage(loader, storage)) == as_bytes(build(0))
    assert blamed(loader) == [(50, "read")]


def test_an_outage_costs_nothing_in_the_adapters(tmp_path, on_outage):
    storage = Storage(tmp_path)
    on_outage(storage.flag.unlink)
    items = xmap_readers(storage, lambda: iter(Numbered(99)[index] for index in range(99)), 2, 8, order=True)()
    first = next(items)
    storage.flag.touch()
    assert [item["index"] for item in (first, *items)] == all_but(99)
    drop_in = pytest.importorskip("runflat.interop.torch").DataLoader
    assert indices(through_an_outage(drop_in(Numbered(99, dict.fromkeys(range(99), storage)), 2), storage)) == all_but(
        99
    )


@pytest.mark.parametrize("fault", ["wrapped", "crash"])
@pytest.mark.slow
def test_an_outage_early_in_a_later_epoch_is_waited_for_until_the_timeout(make_loader, tmp_path, fault):
    storage = Storage(tmp_path, FAULTS[fault])
    loader = make_loader(Numbered(40), 4, transform=storage, num_workers=1, prefetch=1, outage_timeout=0.3)
    run_epoch(loader)
    with pytest.raises(Outage):
        through_an_outage(loader, storage)
    assert not loader.quarantine


@pytest.mark.parametrize(("fault", "workers"), [("error", 0), ("error", 2), ("stall", 2)])
@pytest.mark.slow
def test_an_outage_in_a_collator_costs_nothing(make_loader, tmp_path, on_outage, fault, workers):
    storage = Storage(tmp_path, FAULTS[fault])
    on_outage(storage.flag.unlink)

    def collate(samples):
        return [storage(sample)["index"] for sample in samples]

    loader = make_loader(Numbered(120), 4, collate_fn=collate, num_workers=workers, sample_timeout=SHORT_TIMEOUT)
    assert [index for batch in through_an_outage(loader, storage) for index in batch] == all_but(120)
    assert not loader.quarantine


def test_a_cache_in_the_users_code_does_not_hide_an_outage(make_loader, tmp_path, on_outage):
    storage = Storage(tmp_path)
    on_outage(storage.flag.unlink)
    read = functools.cache(lambda index: storage({"index": index}))
    loader = make_loader(range(120), 4, transform=read, num_workers=1)
    assert indices(through_an_outage(loader, storage)) == all_but(120)
    assert not loader.quarantine


@pytest.mark.slow
def test_a_later_batch_gives_the_control_for_a_stall_in_the_first(make_loader, tmp_path, on_outage):
    storage, begun = Storage(tmp_path, "stall"), tmp_path / "begun"
    on_outage(storage.flag.unlink)

    def stall_once_a_batch_is_done(sample):
        if sample["index"] == 8 and not begun.exists():  # so the second worker has finished its first batch
            storage.flag.touch()
            begun.touch()
        if sample["index"] == 0:
            wait_until(begun.exists)
        return sample

    options = {"num_workers": 2, "prefetch": 3, "sample_timeout": SHORT_TIMEOUT}
    loader = make_loader(Numbered(24), 4, transform=[stall_once_a_batch_is_done, storage], **options)
    assert indices(run_epoch(loader)) == all_but(24)


def test_a_sample_that_has_recovered_is_back_in_the_epoch_after_its_next_crash(make_loader, tmp_path):
    storage = Storage(tmp_path, segfault, lambda index: index == 5)
    loader = make_loader(Numbered(8), 8, transform=storage, num_workers=1)
    for _ in range(2):
        storage.flag.touch()
        assert indices(run_epoch(loader)) == all_but(8, 5)
        storage.flag.unlink()
        assert indices(run_epoch(loader)) == all_but(8)


def test_one_file_that_goes_from_a_set_of_one_batch_is_no_outage(make_loader, tmp_path):
    storage = Storage(tmp_path, hits=lambda index: index == 0)
    loader = make_loader(Numbered(8), 8, transform=storage, outage_timeout=0.05)
    run_epoch(loader)
    storage.flag.touch()
    assert indices(run_epoch(loader)) == all_but(8, 0)


def test_a_leak_with_no_workers_stops_the_run_at_once(make_loader, tmp_path):
    storage = Storage(tmp_path, Raises(OSError, errno.EMFILE, "Too many open files"))
    loader = make_loader(Numbered(40), 4, transform=storage)
    with pytest.raises(WorkerError, match="leaks memory or open files"):
        through_an_outage(loader, storage)


def test_a_control_is_read_past_the_cache(make_loader, tmp_path, on_outage):
    root = write_files(tmp_path / "data", {f"cat/{number:02}.png": encoded(photo(8, 8)) for number in range(40)})
    loader = make_loader(ImageFolder(root), 2, transform=T.Decode(), cache="memory", num_workers=1)
    on_outage(lambda: (tmp_path / "away").rename(root))
    next(batches := iter(loader))
    root.rename(tmp_path / "away")
    assert len(list(batches)) == 19
    assert not loader.quarantine


def test_an_outage_that_begins_between_passes_is_waited_out(make_loader, tmp_path, on_outage):
    storage = Storage(tmp_path, "stall")
    on_outage(storage.flag.unlink)
    loader = make_loader(Numbered(24), 4, transform=storage, num_workers=3, sample_timeout=SHORT_TIMEOUT)
    run_epoch(loader)
    storage.flag.touch()
    assert indices(run_epoch(loader)) == all_but(24)
    assert not loader.quarantine


def test_a_long_outage_raises_and_the_checkpoint_resumes_at_that_batch(make_loader, tmp_path, num_workers):
    storage, got = Storage(tmp_path), []
    loader = make_loader(Numbered(80), 4, transform=storage, num_workers=num_workers, outage_timeout=0.2)
    got.append(next(batches := iter(loader)))
    storage.flag.touch()
    with pytest.raises(Outage, match="Input/output error"):
        got.extend(batches)
    storage.flag.unlink()
    loader.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert indices([*got, *run_epoch(loader)]) == all_but(80)
    assert not loader.quarantine


def test_ctrl_c_ends_the_wait(make_loader, tmp_path, on_outage):
    storage = Storage(tmp_path)
    timer = threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT))
    on_outage(timer.start)
    with pytest.raises(KeyboardInterrupt):
        through_an_outage(make_loader(Numbered(80), 4, transform=storage, num_workers=1), storage)
    timer.join()


def test_a_lost_folder_is_no_outage_even_if_a_control_was_in_it(make_loader, num_workers, tmp_path):
    storage = Storage(tmp_path, hits=lambda index: index < 4 or 200 <= index < 240)
    loader = make_loader(Numbered(999), 4, transform=storage, num_workers=num_workers)
    batches = iter(loader)
    next(batches), next(batches)
    storage.flag.touch()
    list(batches)
    assert blamed(loader) == [(index, "read") for index in range(200, 240)]
    assert loader.stats().outage_seconds == 0


@pytest.mark.parametrize("fault", [unreadable, fail])
def test_where_nothing_has_passed_the_run_stops_at_once(make_loader, num_workers, fault):
    with pytest.raises(TooManyFailures):
        list(make_loader(Numbered(200), 8, transform=fault, num_workers=num_workers))


@pytest.mark.slow
@pytest.mark.parametrize("change", ["a step", "an epoch", "a flag"])
def test_a_fault_in_the_code_stops_the_run_without_a_wait(make_loader, num_workers, tmp_path, change):
    flagged = Storage(tmp_path, lambda _: None)
    steps = [flagged, T.InEpochs(unreadable, start=1)] if change == "an epoch" else [flagged]
    loader = make_loader(Numbered(200), 8, transform=steps, num_workers=num_workers)
    run_epoch(loader)
    if change == "a step":
        loader.transform = unreadable
    elif change == "a flag":
        flagged.flag.touch()
    with pytest.raises(TooManyFailures):
        list(loader)


@pytest.mark.slow
def test_a_bar_is_tried_in_the_next_epoch_and_then_the_wait_doubles(make_loader, tmp_path):
    visits, storage = Visits(tmp_path / "visits"), Storage(tmp_path, segfault, lambda index: index == 5)
    loader, tried = make_loader(Numbered(8), 8, transform=[At({5: visits}), storage], num_workers=1), []
    storage.flag.touch()
    for epoch in range(9):
        if epoch == 7:
            storage.flag.unlink()
        visits.path.write_text("")
        assert indices(run_epoch(loader)) == (all_but(8, 5) if epoch < 7 else all_but(8))
        tried += [epoch] * bool(visits.indices())
    assert tried == [0, 1, 3, 7, 8]
    assert not loader.state_dict()["barred"]


@pytest.mark.slow
def test_the_bars_of_a_checkpoint_are_tried_before_they_count(make_loader, tmp_path):
    storage = Storage(tmp_path, segfault, lambda index: index in (5, 6))
    loader = make_loader(Numbered(8), 4, transform=storage, num_workers=1)
    storage.flag.touch()
    run_epoch(loader), run_epoch(loader)
    storage.flag.unlink()
    resumed = make_loader(Numbered(8), 4, transform=storage, num_workers=1, max_failures=0)
    resumed.load_state_dict(loader.state_dict())
    assert indices(run_epoch(resumed)) == all_but(8)


class Damaging:
    """The worker crashes `delay` samples after sample 12."""

    def __init__(self, delay):
        self.delay, self.left = delay, None

    def __call__(self, sample):
        if self.left is not None:
            self.left -= 1
            if not self.left:
                segfault(sample)
        if sample["index"] == 12 and self.left is None:
            self.left = self.delay
        return sample


@pytest.mark.parametrize(("delay", "batch_size"), [(1, 20), (5, 20), (1, 13), (1, 1)])
@pytest.mark.slow
def test_a_delayed_crash_costs_at_most_its_cause(make_loader, delay, batch_size):
    loader = make_loader(Numbered(40), batch_size, transform=Damaging(delay), num_workers=2)
    for _ in range(2):
        assert set(indices(run_epoch(loader))) >= set(all_but(40, 12))
    assert blamed(loader) == [(12, "crash")] * (batch_size == 20)


@pytest.mark.slow
def test_a_batch_that_no_worker_survives_is_an_error_and_blames_nobody(make_loader):
    count = []
    loader = make_loader(
        Numbered(8), 8, num_workers=1, transform=lambda x: count.append(x) or (count[5:] and segfault(x)) or x
    )
    with pytest.raises(WorkerError, match="no sample is the cause"):
        list(loader)
    assert not loader.quarantine


@pytest.mark.parametrize("leak", ["descriptors", "memory"])
@pytest.mark.slow
def test_a_worker_that_leaks_is_replaced(make_loader, caplog, leak):
    kept = []

    def limit(_):
        process = psutil.Process()
        if leak == "memory":
            resource.setrlimit(resource.RLIMIT_AS, (process.memory_info().vms + (200 << 20),) * 2)
        else:
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/dev/fd"))) + 60,) * 2)

    def step(sample):
        kept.append(np.empty(4 << 20, np.uint8) if leak == "memory" else os.open(os.devnull, os.O_RDONLY))
        return sample

    loader = make_loader(Numbered(600), 7, transform=step, num_workers=2, worker_init_fn=limit)
    assert indices(run_epoch(loader)) == all_but(600)
    assert "leaks memory or open files" in caplog.text


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.EMFILE, os.strerror(errno.EMFILE))], ids=repr)
@pytest.mark.slow
def test_a_leak_that_exhausts_a_fresh_worker_within_one_batch_blames_nobody(make_loader, error):
    taken = []

    def leak(sample):
        if sample["index"] >= 8:  # so the controls, from the first batch, always pass
            taken.append(sample)
            if len(taken) > 5:
                raise error
        return sample

    loader = make_loader(Numbered(16), 8, transform=leak, num_workers=1, max_failures=1.0)
    with pytest.raises(WorkerError, match="no sample is the cause"):
        list(loader)
    assert not loader.quarantine


def test_a_worker_with_no_descriptor_left_for_its_batch_is_replaced(make_loader, tmp_path, caplog):
    def use_them_up(sample):
        if sample["index"] == 299 and not (tmp_path / "once").exists():
            (tmp_path / "once").touch()
            resource.setrlimit(resource.RLIMIT_NOFILE, (1, 1))
        return sample

    batches = [range(start, start + 20) for start in range(0, 200, 20)] + [range(200, 300)]  # whose slab must grow
    dataset = Numbered(300, shape=(1000,))
    loader = make_loader(dataset, batch_sampler=batches, transform=use_them_up, num_workers=1, prefetch=1)
    assert indices(loader) == all_but(300)
    assert loader.stats().restarts == 1
    assert "Too many open files" in caplog.text


def test_a_step_that_changes_the_directory_costs_no_sample(make_loader, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(write_files(tmp_path, {"file": b""}))
    steps = [lambda sample: Path("file").read_bytes() or sample, At({9: lambda sample: os.chdir("/") or sample})]
    assert indices(run_epoch(make_loader(Numbered(40), 8, transform=steps, num_workers=1))) == all_but(40)
    assert "changes the directory" in caplog.text


def test_close_in_a_signal_handler_ends_the_wait_with_an_error(make_loader, tmp_path):
    gate = Gate(tmp_path / "gate")
    loader = make_loader(Numbered(8), transform=gate, num_workers=1)
    before = signal.signal(signal.SIGUSR2, lambda *_: gate.open() or loader.close())
    thread = threading.Thread(target=lambda: gate.wait_for(1) and os.kill(os.getpid(), signal.SIGUSR2))
    batches = iter(loader)
    thread.start()
    with pytest.raises(WorkerError, match="were stopped"):
        list(batches)
    thread.join()
    signal.signal(signal.SIGUSR2, before)


def test_a_second_thread_on_one_iterator_gets_an_error_and_the_first_every_batch(make_loader, tmp_path):
    gate, got = Gate(tmp_path / "gate"), []
    batches = iter(make_loader(Numbered(8), transform=gate))
    thread = threading.Thread(target=got.extend, args=[batches])
    thread.start()
    gate.wait_for(1)
    with pytest.raises(ValueError, match="another thread"):
        next(batches)
    gate.open()
    thread.join()
    assert indices(got) == all_but(8)


@pytest.mark.slow
@pytest.mark.parametrize("layers", [1, 2])
def test_a_file_system_that_stalls_gives_the_bytes_of_an_undisturbed_run(make_loader, tmp_path, on_outage, layers):
    """Where a second layer has taken a request and waits for the first, the reader cannot even be killed."""
    if not (shutil.which("bindfs") and os.access("/dev/fuse", os.R_OK | os.W_OK)):
        pytest.skip("it needs bindfs and FUSE")
    root = mount = tmp_path / "data"
    write_files(root, {f"{number % 3}/{number}.jpg": encoded(photo(seed=number), "JPEG") for number in range(120)})

    def build(folder, workers):
        steps, options = [T.Decode(), T.RandomResizedCrop(16)], {"shuffle": True, "sample_timeout": 1}
        return make_loader(ImageFolder(folder), 4, transform=steps, num_workers=workers, **options)

    with contextlib.ExitStack() as stack:
        servers = []
        for layer in range(layers):
            below, mount = mount, tmp_path / f"mount{layer}"
            mount.mkdir()
            servers.append(stack.enter_context(subprocess.Popen(["bindfs", "-f", "--multithreaded", below, mount])))
            stack.callback(servers[-1].wait)
            stack.callback(servers[-1].terminate)  # which unmounts
            wait_until(partial(os.listdir, mount))
        on_outage(go_on := partial(servers[0].send_signal, signal.SIGCONT))
        stack.callback(go_on)
        loader = build(mount, 2)
        first = next(batches := iter(loader))
        servers[0].send_signal(signal.SIGSTOP)
        images = [batch["image"].tobytes() for batch in (first, *batches)]
    assert images == [batch["image"].tobytes() for batch in build(root, 0)]
    assert not loader.quarantine
    assert loader.stats().outage_seconds > 0
