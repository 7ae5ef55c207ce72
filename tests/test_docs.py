"""The manual's examples run, and its links lead somewhere."""

import re

import manual
import pytest
from trainers import finish, python

from runflat.interop.ppdet import tags

EXAMPLES = [example for example in manual.examples() if "torchvision" not in example.frameworks]


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(each, id=each.name, marks=[pytest.mark.slow] * bool(each.frameworks))
        for each in EXAMPLES
        if not each.is_remote
    ],
)
def test_example_runs(example, tmp_path, monkeypatch):
    monkeypatch.setattr(tags, "TAGS", dict(tags.TAGS))  # an example registers one
    manual.run(example, tmp_path, monkeypatch)


@pytest.mark.parametrize("example", [each for each in EXAMPLES if each.is_remote], ids=lambda each: each.name)
def test_example_runs_on_s3(example, tmp_path, monkeypatch, s3):
    manual.run(example, tmp_path, monkeypatch, s3)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    readme, *pages = manual.PAGES
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text()] == []


def test_the_readmes_picture_can_be_drawn(tmp_path):
    with python(manual.ROOT / "examples/pictures.py", tmp_path / "preview.png") as process:
        finish(process)
    assert (tmp_path / "preview.png").read_bytes().startswith(b"\x89PNG")
