"""What goes to another machine, and what may not."""

import multiprocessing
import os
import pickle

import numpy as np
import pytest
from heaps import own_heap  # noqa: F401

from runflat.workers import Snapshot, WorkerError
from runflat.workers.remote_snapshot import RemoteSnapshot


class Holding:
    def __init__(self, held):
        self.held = held

    def preparation(self):
        return object

    def parts(self):
        return {"dataset": self}


@pytest.mark.slow
def test_neither_the_environment_nor_the_key_leaves_the_machine(monkeypatch):
    monkeypatch.setenv("TOKEN", "not for other machines")
    job = Holding(os.environ)
    first = Snapshot.take(job)
    sent = pickle.dumps(RemoteSnapshot.of(first))
    assert b"not for other machines" not in sent
    assert bytes(multiprocessing.current_process().authkey) not in sent

    monkeypatch.setenv("TOKEN", "another")
    second = Snapshot.take(job, first)
    assert second.number != first.number
    assert second.remote_number == first.remote_number != second.renewed().remote_number


@pytest.mark.parametrize("kind", ["RawValue", "view", "Pipe", pytest.param("tensor", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_what_is_shared_is_refused_by_name(kind):
    held = {
        "RawValue": lambda: multiprocessing.RawValue("i"),
        "view": lambda: np.frombuffer(multiprocessing.RawArray("d", 4)),
        "Pipe": lambda: multiprocessing.Pipe()[0],
        "tensor": lambda: pytest.importorskip("torch").ones(2).share_memory_(),
    }[kind]()
    with pytest.raises(WorkerError, match=rf"^dataset\.held \(a {type(held).__name__}\) is shared .* Ray cannot"):
        RemoteSnapshot.of(Snapshot.take(Holding(held)))


@pytest.mark.slow
def test_a_node_takes_a_copy_of_a_mapped_file_but_no_other_file(tmp_path):
    def put(value):
        np.save(tmp_path / "new.npy", np.full(100_000, value))
        os.replace(tmp_path / "new.npy", tmp_path / "rows.npy")

    put(1)
    remote = RemoteSnapshot.of(Snapshot.take(Holding(np.load(tmp_path / "rows.npy", mmap_mode="r"))))
    put(1)
    remote.unpack()
    put(2)
    with pytest.raises(WorkerError, match=r"rows\.npy is missing here, or is not the file"):
        remote.unpack()
