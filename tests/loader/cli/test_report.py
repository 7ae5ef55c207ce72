"""`runflat report`, with names that look like markup, escapes and options."""

import base64
import io
import json
import os
import re
import subprocess

import numpy as np
import pytest
from pictures import write_files
from PIL import Image
from running import CUT, JPEG, refusal, runflat

NAMES = [
    "<script>alert(1)<",
    "[bold red]x[",
    "\x1b[2Ja\nb",
    os.fsdecode(b"\xff"),
    "-rf $(touch made) -- 'a'",
    "{{ 7*7 }}",
]


def data_of(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page, re.DOTALL)[1])


@pytest.mark.slow
def test_names_stay_text_in_the_terminal_the_page_and_the_command(here):
    root = here / "- -- $(touch made)'\n<!--<" / "script>"
    write_files(root, {f"{name}/script>.jpg": CUT for name in NAMES} | {"fine/a.jpg": JPEG})
    checked = runflat("check", root, "--quarantine", "fa'iled", "--workers", 1)
    assert checked.out.replace("\n", "").isprintable()
    for shown in ("[bold red]x[/script>.jpg", r"\x1b[2Ja\nb/", r"\udcff/"):
        assert shown in checked.out

    assert runflat("report", "fa'iled").code == 0
    page = (here / "fa'iled/report.html").read_text()
    assert (page.count("<script"), page.count("</script"), page.count("<!--")) == (2, 2, 0)
    [cause] = data_of(page)["causes"]
    assert len(cause["rows"]) == len(NAMES)
    for row in cause["rows"]:  # the top of a cut file can still be shown
        picture = Image.open(io.BytesIO(base64.b64decode(row[-1].partition(",")[2])))
        assert np.asarray(picture)[:20].std() > 5

    pasted = f"runflat() {{ printf '%s\\0' \"$@\"; }}; {data_of(page)['replay']} {row[0]}"
    words = subprocess.run(["bash", "-c", pasted], capture_output=True, check=True).stdout.decode().split("\0")
    assert words == ["replay", str(root), str(here / "fa'iled"), row[0], ""]
    assert not (here / "made").exists()


def test_ranks_are_merged_and_samples_share_their_texts(here, make_loader):
    def picky(sample):
        _, number = sample
        if number % 10 < 4:
            raise (KeyError if number == 0 else ValueError)(f"not {number}")
        return number

    dataset = [(f"{number}.jpg", number) for number in range(20)]
    for rank in range(2):
        list(make_loader(dataset, transform=picky, shard=(rank, 2), quarantine_dir="failed"))
    ended = runflat("report", "failed", "-o", "page.html", "--target", "train.py:loader")
    assert ended == (0, "Wrote page.html, with 8 failures.\n", "")
    data = data_of((here / "page.html").read_text())
    assert [len(cause["rows"]) for cause in data["causes"]] == [7, 1]
    assert len({row[5] for row in data["causes"][0]["rows"]}) == 1
    assert f"{here}/train.py:loader" in data["replay"]


def test_a_folder_of_other_things_is_refused(here):
    (here / "notes.txt").touch()
    assert "has no failures" in refusal("report", ".")
