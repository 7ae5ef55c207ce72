"""A short run of benchmarks/soak.py, which does the checking."""

import json
from pathlib import Path

import pytest
from trainers import finish, python

pytestmark = pytest.mark.slow

SOAK = Path(__file__).parents[1] / "benchmarks" / "soak.py"
SCENARIOS = [215, 287, 364, 368, 484]  # small ones, which between them have a hang, streams, boxes, views and a cache


def test_short_soak_keeps_every_promise(tmp_path):
    figures = tmp_path / "figures.json"
    options = "--no-torch", "--no-servers", "--load", 1, "--json", figures
    with python(SOAK, *options, "--scenario", *SCENARIOS, TMPDIR=str(tmp_path)) as soak:
        finish(soak)
    figures = json.loads(figures.read_text())
    assert figures["scenarios"] == len(SCENARIOS)
    assert all(
        figures[name] > 0
        for name in ("samples", "worker deaths", "breaks", "resumes", "kept batches", "outages: errors")
    )
