"""Workers that get a pickled job import modules afresh, and take the script's globals and the environment."""

import os

import pytest
from epochs import run_epoch
from faulty import Numbered, Once, segfault
from trainers import run_trainer


@pytest.fixture(params=["forkserver", pytest.param("spawn", marks=pytest.mark.slow)])
def start_method(request):
    return request.param


@pytest.mark.slow
def test_modules_are_imported_afresh_and_the_scripts_globals_travel(tmp_path, start_method):
    (tmp_path / "config.py").write_text("SIZE = 1")
    script = """
        import sys
        sys.path.insert(0, sys.argv[1])
        import config

        loader = DataLoader([0], transform=lambda _: [config.SIZE, SCALE], num_workers=1, start_method=sys.argv[2])
        for SCALE in (2, 3):
            config.SIZE = 384
            print([field.item() for batch in loader for field in batch])
    """
    assert run_trainer(script, tmp_path, start_method)[0] == "[1, 2]\n[1, 3]\n"


def test_environment_holds_from_the_next_pass(make_loader, monkeypatch, start_method):
    environ = os.environ  # as after `from os import environ`

    def read(_):
        assert environ is os.environ
        return " ".join(os.getenv(name, "-") for name in ("SPLIT", "MODE", "OMP_NUM_THREADS", "MKL_NUM_THREADS"))

    monkeypatch.setenv("SPLIT", "train")
    monkeypatch.delenv("MODE", raising=False)
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    loader = make_loader([0], transform=read, num_workers=1, start_method=start_method)
    assert run_epoch(loader) == [["train - 1 1"]]
    monkeypatch.delenv("SPLIT")
    monkeypatch.setenv("MODE", "fast")
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    assert run_epoch(loader) == [["- fast 1 1"]]


def test_restarted_worker_has_the_environment_of_its_pass(make_loader, monkeypatch, tmp_path, start_method):
    dataset = Numbered(8, {5: Once(tmp_path / "once", segfault)})
    loader = make_loader(dataset, 2, transform=lambda _: os.getenv("SPLIT"), num_workers=1, start_method=start_method)
    monkeypatch.setenv("SPLIT", "train")
    batches = iter(loader)
    monkeypatch.setenv("SPLIT", "test")
    assert {split for batch in batches for split in batch} == {"train"}
    assert loader.stats().restarts == 1


@pytest.mark.slow
def test_module_that_a_later_pass_brings_is_imported_in_its_environment(make_loader, monkeypatch, tmp_path):
    (tmp_path / "late.py").write_text("import os\nSPLIT = os.getenv('SPLIT')\ndef step(_):\n    return SPLIT")
    monkeypatch.syspath_prepend(tmp_path)
    dataset = Numbered(8)
    loader = make_loader(dataset, 4, num_workers=1, start_method="forkserver")
    run_epoch(loader)
    monkeypatch.setenv("SPLIT", "test")
    loader.transform = __import__("late").step
    dataset.fault.faults[5] = Once(tmp_path / "once", segfault)  # the new worker has the template's import
    assert run_epoch(loader) == [["test"] * 4] * 2
