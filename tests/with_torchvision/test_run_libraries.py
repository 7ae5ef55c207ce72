"""Real training programs under `runflat run`. Their libraries are in tests/programs/requirements.txt."""

import pytest
from real_programs import check_trains_past_a_bad_sample
from trainers import needs

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("arguments", [[], ["--multi-epochs"]], ids=["plain", "multi_epochs"])
def test_timm_trains_past_a_crash(arguments):
    needs("timm")
    check_trains_past_a_bad_sample("timm", *arguments)


@pytest.mark.parametrize("workers", [0, 2])
def test_ultralytics_trains_past_an_unreadable_image(workers):
    needs("ultralytics")
    check_trains_past_a_bad_sample("ultralytics", workers, kind="read")


def test_mmengine_trains_past_a_crash():
    needs("mmengine")
    check_trains_past_a_bad_sample("mmengine")


def test_monai_trains_past_a_crash():
    needs("monai")
    check_trains_past_a_bad_sample("monai")


def test_pytorch_geometric_trains_past_a_crash():
    needs("torch_geometric")
    check_trains_past_a_bad_sample("geometric")
