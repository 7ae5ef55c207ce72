"""When the file behind a memmap is replaced, workers give the trainer's values or an error."""

import os

import numpy as np
import pytest
from faulty import Once, segfault

from runflat import WorkerError
from runflat.workers import system


@pytest.fixture(params=["forkserver", pytest.param("spawn", marks=pytest.mark.slow)])
def start_method(request):
    return request.param


class Rows:
    def __init__(self, folder):
        self.path = folder / "rows.npy"
        self.replace_file(1)
        self.rows = np.load(self.path, mmap_mode="r")
        self.crash = None

    def replace_file(self, value, rows=12):
        np.save(new := self.path.with_stem("new"), np.full((rows, 600), value))
        os.replace(new, self.path)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        assert isinstance(self.rows, np.memmap)
        if self.crash and index == 8:
            self.crash(index)
        return self.rows[index, -1]


def values(batches):
    return [batch.item() for batch in batches]


@pytest.mark.skipif(not system.LINUX, reason="only Linux tells which file is mapped")
@pytest.mark.parametrize("moved_away", [False, True])
def test_file_replaced_before_the_first_pass(make_loader, tmp_path, start_method, moved_away):
    dataset = Rows(tmp_path)
    if moved_away:
        dataset.path.rename(tmp_path / "old.npy")
    dataset.replace_file(2)
    assert values(make_loader(dataset, num_workers=1, start_method=start_method)) == [1] * 12


@pytest.mark.parametrize("linux", [system.LINUX, False])
def test_file_replaced_between_passes(make_loader, tmp_path, monkeypatch, linux):
    monkeypatch.setattr(system, "LINUX", linux)
    dataset = Rows(tmp_path)
    dataset.crash = Once(tmp_path / "once", segfault)
    loader = make_loader(dataset, num_workers=1, start_method="forkserver")
    assert values(loader) == [1] * 12
    dataset.replace_file(2)
    (tmp_path / "once").unlink()
    assert values(loader) == [1] * 12
    dataset.rows = np.load(dataset.path, mmap_mode="r")
    assert values(loader) == [2] * 12


def test_new_file_mapped_at_the_same_path_is_a_change(make_loader, tmp_path):
    dataset = Rows(tmp_path)
    loader = make_loader(dataset, num_workers=1, start_method="forkserver")
    assert values(loader) == [1] * 12
    dataset.replace_file(2)
    dataset.rows = np.load(dataset.path, mmap_mode="r")
    assert values(loader) == [2] * 12


@pytest.mark.slow
@pytest.mark.parametrize("rows", [12, 2])
def test_file_replaced_before_a_restart_is_an_error(make_loader, tmp_path, start_method, rows):
    dataset = Rows(tmp_path)
    dataset.crash = Once(tmp_path / "once", segfault)
    loader = make_loader(dataset, num_workers=1, prefetch=1, start_method=start_method)
    batches = iter(loader)
    seen = [next(batches)]
    dataset.replace_file(2, rows)
    with pytest.raises(WorkerError, match=r"rows\.npy was replaced or removed during this pass"):
        seen.extend(batches)
    assert set(values(seen)) == {1}
    assert not loader.quarantine
    assert set(values(loader)) == {1}


def test_masked_view_of_a_memmap_keeps_its_mask(make_loader, tmp_path):
    masked = np.ma.masked_array(Rows(tmp_path).rows[0, :3], [0, 1, 0])
    assert values(make_loader([0], transform=lambda _: masked.sum(), num_workers=1, start_method="forkserver")) == [2]
