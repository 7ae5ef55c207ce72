"""The programs in examples/, and the manual's examples that need torchvision, on generated files."""

import math

import manual
import pytest
import torch
from pictures import jpeg, photo, write_files
from trainers import finish, python

EXAMPLES = [example for example in manual.examples() if "torchvision" in example.frameworks]


def run(name, *arguments):
    """The lines that it printed."""
    with python(manual.ROOT / "examples" / name, *arguments, OMP_NUM_THREADS="1") as process:
        return finish(process)[0].splitlines()


@pytest.fixture
def photos(tmp_path):
    """Forty images of two classes, and an empty file."""
    files = {f"{'ab'[n % 2]}/{n}.jpg": jpeg(photo(seed=n)) for n in range(40)}
    write_files(tmp_path / "photos", files | {"a/empty.jpg": b""})
    return tmp_path / "photos"


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_example_runs(example, tmp_path, monkeypatch):
    manual.run(example, tmp_path, monkeypatch)


def test_fine_tuning_resumes_to_the_same_weights(photos, tmp_path):
    def train(name, epochs):
        return run(
            "fine_tune.py", photos, "--from-scratch", "--size=32", f"--epochs={epochs}", "--checkpoint", tmp_path / name
        )

    whole = train("whole.pt", 2)
    assert len(whole) == 2
    assert train("resumed.pt", 1) + train("resumed.pt", 2) == whole
    weights = (torch.load(tmp_path / name)["model"] for name in ("whole.pt", "resumed.pt"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_detector_trains_past_an_epochs_end(tmp_path):
    manual.write_data(tmp_path)
    losses = [float(line.split()[-1]) for line in run("detect.py", tmp_path / "extra", "--steps=4", "--size=64")]
    assert len(losses) == 4
    assert all(map(math.isfinite, losses))


@pytest.mark.parametrize("loader", ["pytorch", "drop_in", "native"])
def test_one_loop_trains_on_each_loader(photos, loader):
    if loader == "pytorch":
        (photos / "a/empty.jpg").unlink()
    assert run("migrate.py", photos, loader) == ["epoch 0: 40 images", "epoch 1: 40 images"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["deit.py", "dino.py"])
def test_a_recipe_trains_past_an_epochs_end(photos, name):
    losses = [float(line.split()[-1]) for line in run(name, photos, "--steps=4", "--size=32")]
    assert len(losses) == 4
    assert all(map(math.isfinite, losses))
