"""What is shared stays shared in workers that get a pickled job, or is refused by name.

Most of these run in a script, since multiprocessing's resource tracker lasts as long as its process.
"""

import ctypes
import gc
import multiprocessing
import os
import textwrap

import numpy as np
import pytest
from epochs import run_epoch
from heaps import own_heap  # noqa: F401
from trainers import run_trainer, workers_of_this_process

from runflat import WorkerError

pytestmark = pytest.mark.slow

CRASH = "runflat: a worker died (SIGSEGV) on sample {}, which passes alone.\n"

# Each cell is a pair of numbers. The trainer writes the first, and the worker copies it to the second.
BOTH_WAYS = """
    import sys

    class Mirror:
        def __init__(self):
            self.cells = cells
            self.crash = Once(sys.argv[2] + "/once", segfault)

        def __len__(self):
            return 24

        def __getitem__(self, index):
            if index == 12:
                self.crash(index)
            for cell in self.cells.values():
                cell[1] = int(cell[0])
            return index

    def note_start(worker):
        Visits(sys.argv[2] + "/starts")({"index": worker})

    options = {"num_workers": 1, "prefetch": 1, "worker_init_fn": note_start}
    with DataLoader(Mirror(), start_method=sys.argv[1], **options) as loader:
        for epoch in range(2):
            for step, _ in enumerate(loader):
                if step % 8 == 0:
                    for cell in cells.values():
                        cell[0] = expected = 1 + 24 * epoch + step
                if step % 8 == 7:
                    assert not [name for name, cell in cells.items() if cell[1] != expected], (step, cells)
            assert step == 23
        assert not loader.quarantine
    print("loads:", len(Visits(sys.argv[2] + "/starts").pids()))
"""


@pytest.fixture(params=["forkserver", "spawn"])
def start_method(request):
    return request.param


def check_both_ways(cells, start_method, folder, after=""):
    """Also after a crash, the only reason to load the job again: for the successor, a control, a trial and a retry."""
    script = textwrap.dedent(cells) + textwrap.dedent(BOTH_WAYS) + after
    assert run_trainer(script, start_method, folder) == ("loads: 5\n", CRASH.format(12))


def test_arrays_values_and_proxies_stay_shared(start_method, tmp_path):
    cells = """
        import multiprocessing
        import numpy as np
        from multiprocessing import shared_memory

        class Values:
            def __init__(self, make):
                self.values = [make("i"), make("i")]

            def __getitem__(self, at):
                return self.values[at].value

            def __setitem__(self, at, value):
                self.values[at].value = value

        class Through:
            def __init__(self, find):
                self.find = find

            def __getitem__(self, at):
                return self.find()[at]

            def __setitem__(self, at, value):
                self.find()[at] = value

        context = multiprocessing.get_context("spawn")
        manager = multiprocessing.get_context("fork").Manager()
        memory = shared_memory.SharedMemory(create=True, size=64)
        nested = manager.dict(inner=manager.list([0, 0]))
        cells = {
            "Value": Values(context.Value),
            "RawValue": Values(context.RawValue),
            "Array": context.Array("i", 2),
            "RawArray": context.RawArray("d", 2),
            "view of an Array": np.ctypeslib.as_array(multiprocessing.Array("i", 6).get_obj())[::-2],
            "view of a RawArray": np.frombuffer(context.RawArray("d", 4), offset=16),
            "SharedMemory": Through(lambda: memory.buf),
            "view of SharedMemory": np.ndarray(2, np.int32, memory.buf, 32),
            "ShareableList": shared_memory.ShareableList([0, 0]),
            "list proxy": manager.list([0, 0]),
            "nested proxy": Through(lambda: nested["inner"]),
        }
    """
    after = 'cells.pop("view of SharedMemory"); memory.unlink(); cells["ShareableList"].shm.unlink()'
    check_both_ways(cells, start_method, tmp_path, after)


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_shared_tensors_stay_shared_and_others_stay_private(strategy, tmp_path):
    pytest.importorskip("torch")
    cells = f"""
        import torch
        torch.multiprocessing.set_sharing_strategy("{strategy}")
        table, private = torch.zeros(4, 4).share_memory_(), torch.zeros(2)
        cells = {{
            "whole": torch.zeros(2, dtype=torch.bfloat16).share_memory_(),
            "column": table[2:, 1],
            "array": table[1].numpy()[1:],
            "parameter": torch.nn.Parameter(torch.zeros(2), requires_grad=False).share_memory_(),
        }}
        cells["whole"].neighbour = private
    """
    check_both_ways(cells, "forkserver", tmp_path, "assert not private.is_shared()")


def test_locks_events_and_queues_work_after_a_restart(start_method, tmp_path):
    script = """
        import gc, multiprocessing, sys
        context = multiprocessing.get_context("spawn")

        class Reporter(Numbered):
            def __getitem__(self, index):
                sample = super().__getitem__(index)
                with self.own_lock:
                    if index == 7:
                        assert self.go.wait(30)
                        self.replies.put((self.orders.get(timeout=30), self.lock.acquire(False)))
                return sample

        dataset = Reporter(8, {3: Once(sys.argv[2] + "/once", segfault)})
        dataset.lock, dataset.own_lock, dataset.go = context.Lock(), context.Lock(), context.Event()
        dataset.orders, dataset.replies = context.Queue(), context.Queue()
        with DataLoader(dataset, num_workers=1, start_method=sys.argv[1]) as loader, dataset.lock:
            batches = iter(loader)
            del dataset.own_lock  # the pass still needs it
            gc.collect()
            next(batches)
            dataset.orders.put("order")
            dataset.go.set()
            print(len(list(batches)), loader.stats().restarts, dataset.replies.get(timeout=30))
    """
    assert run_trainer(script, start_method, tmp_path) == ("7 1 ('order', False)\n", CRASH.format(3))


def test_memory_that_a_worker_opens_by_name_outlives_that_worker(tmp_path):
    script = """
        import sys
        from multiprocessing.shared_memory import SharedMemory
        memory = SharedMemory(create=True, size=1)
        memory.buf[0], name = 7, memory.name

        def read(sample):
            opened = SharedMemory(name)
            return opened.buf[0]

        dataset = Numbered(6, {2: Once(sys.argv[1] + "/once", segfault)})
        with DataLoader(dataset, transform=read, num_workers=1, start_method="spawn") as loader:
            print([batch.item() for batch in loader])
        memory.unlink()
    """
    assert run_trainer(script, tmp_path) == ("[7, 7, 7, 7, 7, 7]\n", CRASH.format(2))


def test_another_shared_object_of_the_same_form_is_a_change(make_loader):
    torch = pytest.importorskip("torch")
    held = [None]
    loader = make_loader([0], transform=lambda _: int(held[0]), num_workers=1, start_method="forkserver")
    for value in (1, 2):
        held[0] = torch.tensor(value).share_memory_()
        assert run_epoch(loader) == [value]


def test_loading_again_leaks_no_descriptors(make_loader):
    held = [0, multiprocessing.RawValue("i", 5), ctypes.c_int(2)]
    loader = make_loader(
        [0],
        transform=lambda _: held[1].value + held[2].value,
        worker_init_fn=lambda _: gc.collect(),
        num_workers=1,
        start_method="forkserver",
    )
    counts = []
    for held[0] in range(12):
        assert run_epoch(loader) == [7]
        counts += [worker.num_fds() for worker in workers_of_this_process()]
    assert counts[-1] < counts[2] + 4


class Holder:
    def __init__(self, held):
        self.held = held

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return float(sum(each.sum() for each in self.held))


def refusal(make_loader, held):
    with pytest.raises(WorkerError, match=r"Create it in the worker.*leave out start_method") as caught:
        iter(make_loader(Holder(held), num_workers=1, start_method="forkserver"))
    return str(caught.value)


def test_lock_from_the_fork_context_is_refused(make_loader):
    message = refusal(make_loader, [multiprocessing.get_context("fork").Value("i")])
    assert message.startswith("dataset.held[0]._lock (a RLock) cannot be sent")
    assert 'get_context("spawn")' in message


def test_tensor_on_another_device_is_refused(make_loader):
    torch = pytest.importorskip("torch")
    message = refusal(make_loader, torch.nn.Linear(1, 1, bias=False, device="meta"))
    assert message.startswith("dataset.held._parameters['weight'] (a Parameter) cannot be sent")
    assert "device meta" in message


def test_as_many_descriptors_as_fit_are_sent_and_more_are_refused(make_loader):
    torch = pytest.importorskip("torch")
    tensors = [torch.ones(1).share_memory_() for _ in range(251)]
    message = refusal(make_loader, tensors)
    assert message.startswith("dataset.held[0] (a Tensor) cannot be sent")
    assert "251 descriptors" in message
    views = [tensor[:] for tensor in tensors[:250]]
    with make_loader(Holder(tensors[:250] + views), num_workers=1, start_method="forkserver") as loader:
        assert run_epoch(loader) == [500]


def test_tensors_that_only_look_shared_go_by_value(make_loader, tmp_path):
    torch = pytest.importorskip("torch")
    np.ones(4, np.float32).tofile(tmp_path / "ones")
    mapped = torch.from_file(os.fspath(tmp_path / "ones"), size=4)
    held = [mapped, mapped.numpy(), torch.eye(2).to_sparse(), torch.zeros(0).share_memory_()]
    assert run_epoch(make_loader(Holder(held), num_workers=1, start_method="forkserver")) == [10]
