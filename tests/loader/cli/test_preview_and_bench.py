"""`runflat preview` and `runflat bench`. What a preview draws is tested in tests/views."""

from dataclasses import replace

import pytest
from PIL import Image
from running import contents, pets, refusal, runflat, script

from runflat import transforms as T
from runflat.cli.advice import Timing, advice


def test_preview_shows_the_samples_that_pass(here):
    pets(here / "data", ["cat/0.jpg", "dog/0.jpg"])
    ended = runflat("preview", "data", "-o", "sheet.png")
    assert ended[:2] == (0, "Wrote sheet.png, from data (folder).\n")
    assert "quarantined" in ended.errors
    assert Image.open("sheet.png").width // 320 == 2


def test_preview_refuses_samples_without_an_image(here):
    assert "no image to show" in refusal("preview", script(here, "loader = [{'text': 'a'}]"))
    assert not (here / "preview.png").exists()


@pytest.mark.slow
def test_bench_times_each_step_and_leaves_the_cache_folder_alone(here):
    pets(here / "data")
    target = script(
        here,
        """
        def slow(sample):
            time.sleep(0.02)
            return sample

        loader = DataLoader(sources.ImageFolder("data"), transform=[T.Decode(), slow, T.Resize(8)], cache="pixels")
        """,
    )
    before = contents(here)
    result = runflat("bench", target, "--workers", 0, "--seconds", 0.05, "--json").json
    [timing] = result["timings"]
    assert 0 < timing["samples_per_s"] <= 50
    assert timing["step_us"]["2 slow"] >= 20_000
    assert 0 < result["cached"]["samples_per_s"] <= 50
    assert contents(here) == before


def test_bench_gives_a_dataset_a_usual_chain(here):
    pets(here / "data")
    ended = runflat("bench", "data", "--workers", 1, "--seconds", 0.05)
    assert (ended.code, ended.errors) == (0, "")
    assert all(words in ended.out for words in ("samples/s", "RandomResizedCrop", "What to change"))


def test_bench_refuses_an_iterator(here):
    assert "only once" in refusal("bench", script(here, "loader = iter(range(9))"))


def test_advice_follows_the_timings_and_the_order_of_the_steps(make_loader):
    def said(steps, timings, size=1000):
        loader = make_loader(range(size), transform=steps, num_workers=1)
        return " ".join(advice(loader.current_engine(), timings, timings[0], None, cpus=4))

    flip, resize = T.RandomHorizontalFlip(), T.Resize(8)
    busy = Timing(1, 100, 10, 0.1, 1.0, 0.25, {"dataset": 0, "1 first": 5000, "2 second": 5000})
    faster = replace(busy, workers=4, samples_per_s=390, busy_cpus=3.9)
    assert "Set num_workers=4" in said([flip, resize], [busy, faster])
    assert "Set num_workers" not in said([flip, resize], [busy, replace(faster, samples_per_s=105)])
    assert "less after Resize" in said([flip, resize], [busy])
    assert "less after" not in said([resize, flip], [busy])
    assert "mostly wait" in said([flip, resize], [replace(busy, busy_cpus=0.1)])
    assert "mostly wait" not in said([flip, resize], [replace(busy, busy_cpus=0.1, machine_load=1.0)])
    idle = replace(busy, samples_per_s=10)
    assert "Raise batch_size" in said([flip, resize], [idle])
    assert "Raise batch_size" not in said([flip, resize], [idle], size=2)
