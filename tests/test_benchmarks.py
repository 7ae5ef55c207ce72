"""The benchmarks are run by hand, so a rename could break one unseen."""

import json
from pathlib import Path

import pytest
from trainers import finish, python

pytestmark = pytest.mark.slow

COMPARE = Path(__file__).parents[1] / "benchmarks" / "compare.py"


def test_every_workload_can_be_prepared_and_one_is_measured(tmp_path):
    workloads = sorted(path.stem for path in (COMPARE.parent / "workloads").glob("[!_]*.py"))
    figures = tmp_path / "figures.json"
    options = ["--images", 64, "--rounds", 1, "--epochs", 2, "--loaders", "runflat-files", "--json", figures]
    with python(COMPARE, *options, TMPDIR=str(tmp_path)) as compare:
        printed, _ = finish(compare)
    assert [name for name in workloads if f"\n{name}: " not in printed] == []
    assert json.loads(figures.read_text())["results"]["shards"]["runflat-files"]["samples_per_s"]["median"] > 0


def test_the_waiting_of_a_training_loop_is_measured(tmp_path):
    figures = tmp_path / "figures.json"
    options = ["--steps", 2, "--step-ms", 1, "--rounds", 1, "--epochs", 2, "--loaders", "runflat", "--json", figures]
    with python(COMPARE.with_name("waiting.py"), *options, TMPDIR=str(tmp_path)) as waiting:
        printed, _ = finish(waiting)
    assert "waiting, % of the time" in printed
    assert 0 < json.loads(figures.read_text())["results"]["runflat"]["percent"]["median"] < 100
