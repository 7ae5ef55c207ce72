"""Batches in shared memory: they are the caller's, whatever their size."""

import gc
import os
import sys

import numpy as np
import psutil
import pytest
from epochs import all_but, indices, is_intact, run_epoch
from faulty import LARGE, Numbered
from trainers import children, run_trainer

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and /proc")


def test_view_keeps_its_batch_intact_past_later_batches_and_close(make_loader):
    with make_loader(Numbered(120, shape=LARGE), 2, num_workers=2) as loader:
        views = [batch["x"][1, ::-2].T for number, batch in enumerate(loader) if number % 4 == 0]
        assert all(map(is_intact, loader))
    gc.collect()
    assert [np.unique(view).tolist() for view in views] == [[index] for index in range(1, 120, 8)]


def test_writing_to_a_batch_touches_no_other(make_loader, num_workers):
    dataset = [{"index": index, "x": np.full(LARGE, index, np.float32)} for index in range(30)]
    loader = make_loader(dataset, num_workers=num_workers)
    for _ in range(2):
        for batch in loader:
            assert is_intact(batch)
            batch["x"][:] = batch["index"][:] = -1


def test_memory_is_reused_though_the_labels_are_kept(make_loader):
    labels, addresses = [], set()
    for batch in make_loader(Numbered(200, shape=LARGE), 2, num_workers=1, prefetch=2):
        labels.append(batch["index"])
        addresses.add(batch["x"].ctypes.data)
    assert np.concatenate(labels).tolist() == all_but(200)
    assert len(addresses) <= 5


@pytest.mark.slow
def test_keeping_5000_batches_needs_few_descriptors():
    run_trainer("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        batches = list(DataLoader(Numbered(5000, shape=(128, 128)), num_workers=2))
        assert indices(batches) == all_but(5000)
        assert all(map(is_intact, batches))
    """)


def test_sample_far_larger_than_the_others_is_delivered(make_loader):
    def grow(sample):
        return {**sample, "x": np.full(20_000_000, sample["index"], np.float32)}

    loader = make_loader(Numbered(40, {5: grow, 30: grow}, LARGE), 2, ragged="x", num_workers=1, prefetch=1)
    sizes = []
    for batch in loader:
        assert is_intact(batch)
        sizes += [row.size for row in batch["x"]]
    assert [index for index, size in enumerate(sizes) if size == 20_000_000] == [5, 30]
    assert len(sizes) == 40


def test_long_list_of_indices_reaches_a_worker(make_loader):
    dataset = {f"{index:01000}": index for index in range(500)}
    (batch,) = run_epoch(make_loader(dataset, 500, sampler=list(dataset), num_workers=1))
    assert batch.tolist() == all_but(500)


@linux_only
def test_batches_above_64_mb_put_nothing_in_dev_shm(make_loader):
    others = _maps_in_dev_shm(psutil.Process())  # other libraries, in earlier tests, leave semaphores there
    loader = make_loader(Numbered(4, shape=(3000, 3000)), 2, num_workers=1, persistent_workers=True)
    batches = run_epoch(loader)
    assert batches[0]["x"].nbytes > 64 << 20
    assert indices(batches) == all_but(4)
    assert all(map(is_intact, batches))
    # By the processes' own files and maps, which also show a file that has lost its name.
    device = os.stat("/dev/shm").st_dev
    for process in (psutil.Process(), *children(recursive=True)):
        with os.scandir(f"/proc/{process.pid}/fd") as entries:
            assert device not in [entry.stat().st_dev for entry in entries]
        assert not _maps_in_dev_shm(process) - others


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["RLIMIT_FSIZE", pytest.param("RLIMIT_AS", marks=linux_only)])
def test_no_memory_for_a_batch_is_an_error_with_the_sizes(limit):
    code = """
        import resource, sys, psutil

        def set_limit(worker):
            in_use = psutil.Process().memory_info().vms if sys.argv[1] == "RLIMIT_AS" else 0
            resource.setrlimit(getattr(resource, sys.argv[1]), (in_use + 50_000_000,) * 2)

        dataset = [np.zeros(1_000_000, np.uint8)] * 100
        loader = DataLoader(dataset, 100, num_workers=1, worker_init_fn=set_limit)
        try:
            list(loader)
        except WorkerError as error:
            print(error, len(loader.quarantine))
    """
    out, errors = run_trainer(code, limit)
    assert out.startswith("Cannot get 100.1 MB of shared memory")
    assert out.endswith("Lower batch_size, prefetch or num_workers, or raise the limit. 0\n")
    assert errors == ""


def _maps_in_dev_shm(process):
    return {each.path for each in process.memory_maps() if each.path.startswith("/dev/shm")}
