"""Workers that run any code of the user's are forks of the trainer, and see what it sees."""

import io
import logging
import multiprocessing
import os
import signal
import sqlite3
import tarfile
import threading
import types
import zipfile

import faulty
import numpy as np
import psutil
import pytest
from epochs import all_but, blamed, indices, run_epoch
from faulty import LARGE, At, Gate, Numbered, Once, Raises, Visits, segfault, wait_until
from heaps import own_heap  # noqa: F401
from pictures import encoded, photo, write_files
from trainers import finish, is_gone, needs, run_trainer, trainer, workers_of_this_process

from runflat import WorkerError
from runflat import transforms as T
from runflat.sources import Arrays, ImageFolder, Subset

SIZE = 96


def flat(batches):
    return [value for batch in batches for value in np.asarray(batch).tolist()]


@pytest.mark.parametrize(
    ("case", "forks"),
    [("built in", False), ("a step", True), ("a collator", True), ("a subclass", True), ("arrays", True)],
)
@pytest.mark.slow
def test_only_a_job_with_something_of_the_users_is_forked(make_loader, tmp_path, case, forks):
    class Mine(ImageFolder): ...

    write_files(tmp_path, {f"cat/{number}.png": encoded(photo()) for number in range(8)})
    dataset = {"a subclass": Mine(tmp_path), "arrays": Arrays([encoded(photo())] * 8)}.get(case, ImageFolder(tmp_path))
    steps = [T.Decode(), T.RandomCrop(8), *[faulty.keep] * (case == "a step")]
    collate_fn = faulty.keep if case == "a collator" else None
    batches = iter(make_loader(Subset(dataset, range(8)), transform=steps, collate_fn=collate_fn, num_workers=1))
    next(batches)
    (worker,) = workers_of_this_process()
    assert (worker.cmdline() == psutil.Process().cmdline()) == forks
    list(batches)
    wait_until(lambda: is_gone(worker) == forks)


def test_any_setting_holds_from_the_next_pass(make_loader, monkeypatch):
    class Flags:
        mosaic = False

    config = types.SimpleNamespace(lock=threading.Lock())

    def step(_):
        return config.size, Flags.mosaic, np.get_printoptions()["precision"], int(os.environ["PHASE"])

    loader = make_loader(range(1), transform=step, num_workers=1)
    for phase in (0, 1):
        config.size, Flags.mosaic = 224 + phase, bool(phase)
        monkeypatch.setenv("PHASE", str(phase))
        with np.printoptions(precision=phase):
            assert np.ravel(list(loader)).tolist() == [224 + phase, phase, phase, phase]


def open_descriptor(path):
    path.write_bytes(bytes(range(SIZE)))
    fd = os.open(path, os.O_RDONLY)
    return lambda index: os.pread(fd, 1, index)[0], lambda: os.close(fd)


def open_file(path, mode="rb"):
    path.write_bytes(b"".join(bytes([number]) * 20_000 for number in range(SIZE)))
    file = path.open(mode)

    def read(index):
        file.seek(20_000 * index)
        (value,) = {file.read(1000)[0] for _ in range(20)}
        return value

    return read, file.close


def open_for_update(path):
    return open_file(path, "r+b")


def open_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        for number in range(SIZE):
            archive.writestr(str(number), bytes([number]) * 50_000)
    archive = zipfile.ZipFile(path)
    return lambda index: archive.read(str(index))[-1], archive.close


def open_tar(path):
    with tarfile.open(path, "w") as archive:
        for number in range(SIZE):
            member = tarfile.TarInfo(str(number))
            member.size = 50_000
            archive.addfile(member, io.BytesIO(bytes([number]) * member.size))
    archive = tarfile.open(path)  # noqa: SIM115
    return lambda index: archive.extractfile(str(index)).read()[-1], archive.close


def open_sqlite(path):
    connection = sqlite3.connect(path)
    connection.execute("CREATE TABLE rows (value)")
    connection.executemany("INSERT INTO rows VALUES (?)", [[number] for number in range(SIZE)])
    connection.commit()
    query = "SELECT value FROM rows WHERE rowid = ?"
    return lambda index: connection.execute(query, [index + 1]).fetchone()[0], connection.close


def open_hdf5(path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(path, "w") as file:
        file.create_dataset("rows", data=np.arange(SIZE), chunks=(4,), compression="gzip")
    file = h5py.File(path)
    return lambda index: file["rows"][index], file.close


def open_lmdb(path):
    lmdb = pytest.importorskip("lmdb")
    with lmdb.open(str(path)) as database, database.begin(write=True) as writing:
        for number in range(SIZE):
            writing.put(b"%d" % number, bytes([number]))
    database = lmdb.open(str(path), readonly=True, lock=False)
    return lambda index: database.begin().get(b"%d" % index)[0], database.close


@pytest.mark.parametrize(
    "opener", [open_descriptor, open_file, open_for_update, open_zip, open_tar, open_sqlite, open_hdf5, open_lmdb]
)
@pytest.mark.slow
def test_one_open_handle_serves_many_workers(make_loader, tmp_path, opener):
    read, close = opener(tmp_path / "data")
    read(5)
    loader = make_loader(range(SIZE), 4, transform=read, num_workers=3, on_error="raise")
    assert flat(loader) == flat(loader) == all_but(SIZE)
    close()


@pytest.mark.parametrize("mode", ["rb", "r+b", "a+b"])
@pytest.mark.slow
def test_workers_read_on_from_the_trainers_place_in_a_file_and_leave_it_there(make_loader, tmp_path, mode):
    (tmp_path / "data").write_bytes(bytes(range(SIZE)))
    with open(tmp_path / "data", mode, buffering=0) as file:
        file.seek(10)
        assert flat(make_loader(range(3), transform=lambda _: file.read(1)[0], num_workers=1)) == [10, 11, 12]
        assert file.tell() == 10


@pytest.mark.parametrize("mode", ["a", "w+"])
@pytest.mark.slow
def test_a_datasets_logger_and_prints_are_heard(make_loader, tmp_path, mode):
    logger = logging.Logger("mine", logging.INFO)
    logger.addHandler(handler := logging.FileHandler(tmp_path / "log", mode))
    run_epoch(make_loader(range(8), transform=lambda index: logger.info("%d", index) or index, num_workers=2))
    handler.close()
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == all_but(8)
    printed, _ = run_trainer("""
        import sys
        sys.stdout.reconfigure(write_through=False)
        print("once")
        list(DataLoader(range(2), transform=lambda index: print(index) or index, num_workers=1))
    """)
    assert printed.split() == ["once", "0", "1"]


@pytest.mark.parametrize("kind", ["tensor", "view of an Array", "Value"])
@pytest.mark.slow
def test_shared_memory_is_shared_both_ways_in_mid_epoch(make_loader, kind):
    context = multiprocessing.get_context("fork")
    if kind == "tensor":
        cells = pytest.importorskip("torch").zeros(2).share_memory_()
    else:
        cells = context.Array("i", 2) if kind == "Value" else np.ctypeslib.as_array(context.RawArray("i", 2))

    def step(index):
        cells[1] = index
        return int(cells[0])

    batches = iter(make_loader(range(10), transform=step, num_workers=1, prefetch=1))
    first = next(batches)
    cells[0] = 7
    assert (first, list(batches)[-1], cells[1]) == (0, 7, 9)


@pytest.mark.slow
def test_each_worker_has_its_own_connection_to_a_manager(make_loader):
    with multiprocessing.get_context("fork").Manager() as manager:
        labels = manager.list(range(600))
        assert flat(make_loader(labels, 8, num_workers=2)) == all_but(600)


def test_what_a_step_puts_in_a_queue_arrives(make_loader):
    queue = multiprocessing.get_context("fork").Queue()
    run_epoch(make_loader(range(50), 50, transform=lambda index: queue.put(index) or index, num_workers=1))
    assert [queue.get(timeout=10) for _ in range(50)] == all_but(50)


@pytest.mark.slow
def test_a_memmap_keeps_the_trainers_values_when_its_file_is_replaced(make_loader, tmp_path):
    np.save(tmp_path / "rows.npy", np.ones(8))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    crash = Once(tmp_path / "once", segfault)
    batches = iter(make_loader(rows, transform=crash, num_workers=1))
    np.save(tmp_path / "new.npy", np.zeros(8))
    os.replace(tmp_path / "new.npy", tmp_path / "rows.npy")
    assert flat(batches) == [1] * 8


@pytest.mark.slow
def test_nothing_that_a_method_leads_to_is_pickled(make_loader):
    class Module:
        def __reduce__(self):
            raise AssertionError("the model was copied")

        def collate(self, samples):
            return samples

    assert flat(
        make_loader(range(4), 2, collate_fn=Module().collate, num_workers=1, persistent_workers=True)
    ) == all_but(4)


@pytest.mark.slow
def test_a_huge_list_is_not_copied_into_the_workers():
    printed, _ = run_trainer("""
        import psutil
        class Paths:
            paths = [f"train/{number:040}.jpg" for number in range(1_000_000)]  # 100 MB
            def __len__(self):
                return 4
            def __getitem__(self, index):
                return psutil.Process().memory_full_info().uss + len(self.paths[index])
        print(max(DataLoader(Paths(), num_workers=1))[0] >> 20)
    """)
    assert int(printed) < 40


class Caching:
    def __init__(self):
        self.seen, self.order, self.epoch = set(), np.arange(32), 0

    def __len__(self):
        return 32

    def __getitem__(self, index):
        hit = index in self.seen
        self.seen.add(index)
        return hit


@pytest.mark.parametrize("change", ["attribute", "array", "step"])
@pytest.mark.slow
def test_persistent_workers_keep_their_batches_and_caches_until_something_changes(make_loader, change):
    dataset, step = Caching(), types.SimpleNamespace(p=0.5)
    loader = make_loader(dataset, 2, transform=lambda hit: hit * bool(step.p), num_workers=3, persistent_workers=True)
    assert [sum(flat(loader)) for _ in range(3)] == [0, 32, 32]
    dataset.epoch += change == "attribute"
    dataset.order[3] += change == "array"
    step.p += change == "step"
    assert [sum(flat(loader)) for _ in range(2)] == [0, 32]


@pytest.mark.slow
def test_a_persistent_worker_that_falls_far_behind_gives_up_its_batches(make_loader, tmp_path):
    visits = Visits(tmp_path / "visits")
    wait = At({0: lambda sample: wait_until(lambda: len(visits.indices()) == 6) or sample})
    loader = make_loader(Numbered(6), transform=[visits, wait], num_workers=2, prefetch=6, persistent_workers=True)
    assert indices(run_epoch(loader)) == all_but(6)


@pytest.mark.slow
def test_a_fork_for_each_pass_leaves_few_slabs_however_many_loaders_are_kept(make_loader):
    counts = []
    for _ in range(8):
        run_epoch(make_loader(Numbered(16, shape=LARGE), 2, num_workers=1, prefetch=2))
        counts.append(psutil.Process().num_fds())
    assert counts[-1] <= counts[2] + 2


@pytest.fixture
def held_lock():
    """A thread holds faulty.LOCK until the function that this gives is called."""
    done = threading.Event()
    thread = threading.Thread(target=lambda: faulty.LOCK.acquire() and done.wait() and faulty.LOCK.release())
    thread.start()
    wait_until(faulty.LOCK.locked)
    yield lambda: done.set() or thread.join()
    done.set()
    thread.join()


@pytest.mark.slow
def test_a_lock_that_was_held_at_the_fork_costs_a_new_fork_and_no_sample(make_loader, held_lock):
    loader = make_loader(Numbered(8), 2, transform=faulty.take_lock, num_workers=2, sample_timeout=faulty.SHORT_TIMEOUT)
    batches = iter(loader)
    held_lock()
    assert indices(batches) == all_but(8)
    assert not loader.quarantine


@pytest.mark.slow
def test_a_lock_that_is_held_at_both_forks_is_an_error_with_the_way_out(make_loader, held_lock):
    loader = make_loader(Numbered(8), transform=faulty.take_lock, num_workers=1, sample_timeout=None)
    with pytest.raises(WorkerError, match=r'(?s)start_method="forkserver".*in take_lock'):
        list(loader)
    assert not loader.quarantine


@pytest.mark.slow
def test_a_sample_that_deadlocks_by_itself_is_quarantined():
    run_trainer("""
        import threading
        forever = lambda sample: threading.Event().wait()
        loader = DataLoader(Numbered(4, {1: forever}), num_workers=1, sample_timeout=SHORT_TIMEOUT)
        assert indices(loader) == [0, 2, 3] and blamed(loader) == [(1, "timeout")]
    """)


@pytest.mark.slow
def test_jax_in_a_step_blames_no_sample_and_works_with_the_fork_server():
    needs("jax")
    printed, _ = run_trainer("""
        import jax.numpy as jnp
        def step(index):
            return float((jnp.ones((512, 512)) @ jnp.ones((512, 512)))[0, 0]) + index
        step(0)
        loader = DataLoader(range(2), 2, transform=step, num_workers=1)
        try:
            list(loader)
        except WorkerError as error:
            print("forkserver" in str(error), len(loader.quarantine))
        loader.start_method = "forkserver"
        print(*loader)
    """)
    assert printed == "True 0\n[512. 513.]\n"


def test_cuda_in_a_forked_worker_blames_no_sample(make_loader):
    cuda = Raises(RuntimeError, "Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, ...")
    loader = make_loader(Numbered(4, {2: cuda}), num_workers=1)
    with pytest.raises(WorkerError, match='start_method="forkserver"'):
        list(loader)
    assert not blamed(loader)


@pytest.mark.parametrize("blow", ["SIGUSR1", "SIGTERM", pytest.param("SIGSTOP", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_an_iterable_goes_on_after_the_whole_job_is_warned_or_suspended(tmp_path, blow):
    pytest.importorskip("torch")
    gate = Gate(tmp_path / "gate")
    code = """
        import os, signal, sys, torch
        from runflat.interop.torch import DataLoader
        for number in (signal.SIGUSR1, signal.SIGTERM):
            signal.signal(number, lambda *_, pid=os.getpid(): os.getpid() == pid or print("a worker ran it"))
        class Items(torch.utils.data.IterableDataset):
            def __iter__(self):
                return map(Gate(sys.argv[1]), ({"index": index} for index in range(4)))
        print(indices(DataLoader(Items(), num_workers=1, timeout=3)))
    """
    with trainer(code, gate.path) as process:
        gate.wait_for(1)
        job = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        for each in job:
            each.send_signal(getattr(signal, blow))
        if blow == "SIGSTOP":
            threading.Event().wait(3.5)  # past the timeout
            for each in job:
                each.resume()
        gate.open()
        assert finish(process)[0] == "[0, 1, 2, 3]\n"
