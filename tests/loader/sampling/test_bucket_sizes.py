"""Samples are resized to their bucket's size, wherever the steps run."""

import json

import numpy as np
import pytest
import running
from epochs import blamed, run_epoch
from pictures import jpeg, photo, write_files

import runflat
from runflat import ChainError, DataLoader, samplers, sources
from runflat import transforms as T

SIZES = [(16, 32), (24, 24), (32, 16)]
SHAPES = [(30, 70), (40, 44), (64, 30)] * 4 + [(30, 50)]


@pytest.fixture
def folder(tmp_path):
    write_files(tmp_path, {f"data/a/{n:02}.jpg": jpeg(photo(*shape)) for n, shape in enumerate(SHAPES)})
    return tmp_path / "data"


def bucketed(data, steps, batch_size=2, **options):
    buckets = samplers.Buckets(samplers.aspect_ratios(data), batch_size, sizes=SIZES)
    return DataLoader(data, batch_sampler=buckets, transform=steps, **{"num_workers": 0, "seed": 0} | options)


@pytest.mark.parametrize("resize", [T.ResizeToBucket(), lambda sample: T.ResizeToBucket()(sample)])
def test_each_batch_has_its_buckets_size_and_only_the_bad_file_is_blamed(folder, resize):
    (folder / "a/01.jpg").write_bytes(b"no image")
    loader = bucketed(sources.ImageFolder(folder), [T.Decode(), resize], with_info=True)
    shapes = {index: batch["image"].shape[1:3] for batch, info in run_epoch(loader) for index in info.indices}
    assert shapes == {index: SIZES[index % 3] for index in range(13) if index != 1}
    assert blamed(loader) == [(1, "decode")]
    (folder / "a/01.jpg").write_bytes(jpeg(photo(40, 44)))
    assert loader.replay(loader.quarantine[0])["image"].shape == (24, 24, 3)


@pytest.mark.parametrize("crop", ["center", "random"])
def test_labels_follow_and_nothing_is_stretched(crop):
    def painted(height, width):
        mask, top, left = np.zeros((height, width), np.uint8), height // 2 - 6, width // 2 - 6
        mask[top : top + 12, left : left + 12] = 1
        boxes = np.float32([[left, top, left + 12, top + 12]])
        return {"image": np.dstack([255 * mask] * 3), "mask": mask, "boxes": boxes, "labels": np.array([0])}

    buckets = samplers.Buckets([width / height for height, width in SHAPES], 4, sizes=[(40, 80), (60, 60), (80, 40)])
    steps = T.ResizeToBucket(crop)
    loader = DataLoader([painted(*shape) for shape in SHAPES], batch_sampler=buckets, transform=steps, num_workers=0)
    rows = [row for batch in loader for row in zip(batch["image"], batch["mask"], batch["boxes"], strict=True)]
    assert len(rows) == len(SHAPES)
    for image, mask, [box] in rows:
        assert box[2] - box[0] == pytest.approx(box[3] - box[1], abs=0.5)
        for down, across in (np.nonzero(image[..., 0] > 127), np.nonzero(mask)):
            assert [across.min(), down.min(), across.max() + 1, down.max() + 1] == pytest.approx(box, abs=1)


def test_the_step_is_refused_without_sizes(folder):
    with pytest.raises(ChainError, match="sizes="):
        DataLoader(sources.ImageFolder(folder), 2, transform=[T.Decode(), T.ResizeToBucket()])
    with pytest.raises(ChainError, match="sizes="):
        T.ResizeToBucket()(photo())


def test_aspect_ratios_are_upright_and_come_from_annotations_where_they_can(tmp_path):
    turned = jpeg(photo(20, 40), orientation=6)
    write_files(tmp_path, {"0.jpg": turned})
    height, width = T.Decode()(turned).shape[:2]
    data = [tmp_path / "0.jpg", {"image": turned}, {"image": "unread.jpg", "annotated_size": (10, 30)}, b"no image"]
    assert samplers.aspect_ratios(data).tolist() == [width / height, width / height, 3, 1]


@pytest.mark.slow
def test_preview_shows_several_buckets(folder):
    def note(sample):
        (folder.parent / f"{sample['image'].shape}.seen").touch()
        return sample

    runflat.preview(bucketed(sources.ImageFolder(folder), [T.Decode(), T.ResizeToBucket(), note], 32), 12)
    assert len(list(folder.parent.glob("*.seen"))) == 3


@pytest.mark.slow
def test_the_commands_work_with_buckets(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    (folder / "a/01.jpg").write_bytes(b"no image")
    (folder.parent / "bucketed.py").write_text(
        "from runflat import DataLoader, samplers, sources, transforms as T\n"
        "data = sources.ImageFolder('data')\n"
        f"buckets = samplers.Buckets(samplers.aspect_ratios(data), 3, sizes={SIZES}, drop_last=True)\n"
        "loader = DataLoader(data, batch_sampler=buckets, transform=[T.Decode(), T.ResizeToBucket()], num_workers=1)\n"
    )
    assert running.runflat("check", "bucketed.py:loader", "--quarantine", "bad").code == 1
    assert [failure.index for failure in runflat.read_quarantine("bad")] == [1]
    (folder / "a/01.jpg").write_bytes(jpeg(photo(40, 44)))
    assert running.runflat("replay", "bucketed.py:loader", "bad").code == 0
    bench = running.runflat("bench", "bucketed.py:loader", "--seconds", 0.1, "--workers", 1, "--json")
    assert json.loads(bench.out)["timings"][0]["samples_per_s"] > 0
