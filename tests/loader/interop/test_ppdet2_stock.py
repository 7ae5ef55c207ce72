"""The model configs that come with PaddleDetection 2.x, on public data."""

import copy
import functools
import json
import os
import re

import numpy as np
import pytest

from runflat.interop.ppdet import ConfigError, ImageFolder, check_reader, config, load_reader

pytestmark = pytest.mark.slow

LACKS = re.compile(r"\.yml:\d+: (\w+ is not a built-in operator or dataset|\w+ .* is not built in|.* 'gt_track_id')")
FOR_THE_CHAIN = ("sample_transforms", "batch_transforms", "collate_batch", "transform_schedulers")


@pytest.fixture
def models(real_data, monkeypatch):
    """Each file is parsed once, as hundreds share their bases."""
    parse = functools.cache(config._parse)
    monkeypatch.setattr(config, "_parse", lambda path: copy.copy(parse(os.path.normpath(path))))
    folder = real_data / "ppdet/configs-2x"
    return [folder / name for name in (folder / "models.txt").read_text().split()]


@pytest.fixture
def datasets(real_data, tmp_path):
    bccd, images = real_data / "voc/bccd", real_data / "coco/val2017"
    names = sorted(path.stem for path in (bccd / "JPEGImages").iterdir())[:4]
    (tmp_path / "pairs.txt").write_text("".join(f"JPEGImages/{n}.jpg Annotations/{n}.xml\n" for n in names))
    (tmp_path / "names.txt").write_text("RBC\nWBC\nPlatelets\n")
    content = json.loads((real_data / "coco/annotations/instances_val2017.json").read_text())
    # The trackers' readers pad to a video frame, on which an upright image does not fit.
    wide = {image["id"]: image for image in content["images"][:12] if image["width"] > image["height"]}
    objects = [each for each in content["annotations"] if each["image_id"] in wide]
    (tmp_path / "coco.json").write_text(json.dumps(content | {"images": list(wide.values()), "annotations": objects}))
    files = [images / image["file_name"] for image in wide.values()]
    coco = {"image_dir": images, "anno_path": tmp_path / "coco.json"}
    voc = {"image_dir": bccd, "anno_path": tmp_path / "pairs.txt", "label_list": tmp_path / "names.txt"}
    return {
        "COCODataSet": coco | {"sample_num": 2},
        "VOCDataSet": voc | {"sample_num": 2},
        **dict.fromkeys(("ImageFolder", "MOTImageFolder"), ImageFolder(image_dir=files, sample_num=2)),
    }


def test_a_config_gives_batches_or_names_what_it_lacks(models, datasets):
    chains, passed = {}, 0
    for path in models:
        content = config.read_config(path)
        sections, errors = [key for key in content if key.endswith("Reader")], []
        for section in sections:
            try:
                check_reader(path, section)
            except ConfigError as error:
                errors += str(error).splitlines()
        assert all(map(LACKS.search, errors)), errors
        passed += not errors
        for section in () if errors else sections:
            dataset, reader = content[section.replace("Reader", "Dataset")], content[section]
            kind, arguments = (dataset["name"], dataset) if isinstance(dataset, dict) else (dataset.name, dataset.value)
            size = min(reader.get("batch_size", 1), 2)
            chain = kind, size, arguments.get("data_fields"), *map(reader.get, FOR_THE_CHAIN)
            chains.setdefault(repr(chain), (path, section, kind, size))
    assert (len(models), passed) == (479, 337)

    for path, section, kind, size in chains.values():
        options = {"batch_size": size, "num_classes": 80, "num_workers": 0, "seed": 0, "on_error": "raise"}
        with load_reader(path, section, dataset=datasets[kind], **options) as loader:
            batch = next(iter(loader))
        assert (batch["image"].shape[:2], batch["image"].dtype) == ((size, 3), np.float32), (path, section)
        assert batch["image"][..., ::16, ::16].std() > 0.01, (path, section)
        assert "gt_bbox" in batch or section != "TrainReader", (path, section)
