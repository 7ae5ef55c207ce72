import io
import pickle
import subprocess
import sys

import pytest
from annotated import coco_json, coco_object, save

from runflat.sources import COCO, CSV, progress


def coco_of(root, count):
    images = [{"id": n, "file_name": f"{n}.png"} for n in range(count)]
    objects = [coco_object(image_id=n, segmentation=[[1, 1, 9, 1, 9, 9]], category_id=3 + n % 2) for n in range(count)]
    return COCO(save(root, {"m": coco_json(*objects, images=images)}, ["0.png"]), root / "m", masks=True)


def csv_of(root, count):
    text = "image,label,mask,site\n" + "1.png,cat,1.png,x\n" * count
    return CSV(save(root, {"m": text}, ["1.png"]) / "m", fields={"site": str})


@pytest.mark.parametrize("build", [coco_of, csv_of])
def test_the_index_lies_in_arrays_that_workers_can_share(tmp_path, build):
    copied = pickle.dumps(build(tmp_path, 2000), 5, buffer_callback=lambda buffer: False)
    assert len(copied) < 3000


@pytest.mark.parametrize(("terminal", "delay", "shown"), [(True, 0, True), (True, 600, False), (False, 0, False)])
def test_a_bar_shows_only_on_a_terminal_and_after_a_while(tmp_path, monkeypatch, terminal, delay, shown):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "_BAR_DELAY", delay)
    coco_of(tmp_path, 1)
    assert ("indexing" in screen.getvalue()) == shown


def test_importing_the_sources_imports_none_of_their_libraries():
    libraries = {"pycocotools", "yaml", "tqdm"}
    subprocess.run(
        [sys.executable, "-c", f"import sys, runflat.sources; assert not {libraries} & set(sys.modules)"], check=True
    )
