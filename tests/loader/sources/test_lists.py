"""List files."""

import pytest
from annotated import column, failures, save

from runflat.sources import ListFile

NAMES = ["a.png", "b.png", "c.png"]


def load(root, text, **options):
    return ListFile(save(root, {"list.txt": text}, NAMES) / "list.txt", **options)


@pytest.mark.parametrize(
    ("labels", "given", "classes", "numbers"),
    [
        (("10", "2", "2.0"), None, [str(n) for n in range(11)], [10, 2, 2]),
        (("sea lion", "cat", "747"), None, ["747", "cat", "sea lion"], [2, 1, 0]),
        (("caf\u00e9", "cafe\u0301", "tea"), None, ["caf\u00e9", "tea"], [0, 0, 1]),
        (("sea lion", "sea\u00a0lion", "sea  lion"), None, ["sea lion"], [0, 0, 0]),
        (("dog", "cat", "dog"), ["dog", "ant", "cat"], ["dog", "ant", "cat"], [0, 2, 0]),
        (("1", "0", "1"), ["dog", "cat"], ["dog", "cat"], [1, 0, 1]),
        (("1", "2", "1"), ["1", "2"], ["1", "2"], [0, 1, 0]),
    ],
)
def test_labels_are_numbers_or_names(tmp_path, labels, given, classes, numbers):
    source = load(tmp_path, "\n".join(map(" ".join, zip(NAMES, labels, strict=True))), classes=given)
    assert (source.classes, column(source, "label")) == (classes, numbers)
    assert (type(source[0]["label"]), source.sample_facts["label"]) == (int, "hard")


def test_a_list_may_have_no_labels_or_masks(tmp_path):
    assert load(tmp_path, f"a.png\n{tmp_path}/b.png\n")[1] == dict.fromkeys(["image", "path"], str(tmp_path / "b.png"))
    source = load(tmp_path, "a.png masks\\a 1.png\n")
    assert (column(source, "mask"), source.sample_facts["mask"]) == (["masks/a 1.png"], "present")


def test_paths_start_from_the_root(tmp_path):
    save(tmp_path, {"list.txt": "a.png 0"}, ["images/a.png"])
    assert ListFile(tmp_path / "list.txt", tmp_path / "images").key(0) == str(tmp_path / "images/a.png")
    assert ListFile(tmp_path / "list.txt").key(0) == str(tmp_path / "images/a.png")
    with pytest.raises(FileNotFoundError, match="root="):
        ListFile(tmp_path / "list.txt", tmp_path)


@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("b.png", "followed by nothing"),
        ("b.png one", "'one' is not a number"),
        ("b.png -1", "class -1"),
        ("b.png 20240101", "class 20240101"),
        ("b.png NaN", "label is missing"),
        ("b.pn 1", "names no image"),
    ],
)
def test_a_bad_line_costs_one_sample_and_renumbers_nothing(tmp_path, position, line, cause):
    lines = ["a.png 0", "c.png 2"]
    lines.insert(position, line)
    source = load(tmp_path, "\n".join(lines))
    found = failures(source)
    assert (list(found), source[2]["label"], len(source.classes)) == ([position], 2, 3)
    assert f"list.txt:{position + 1}: " in found[position]
    assert cause in found[position]


def test_a_name_that_is_not_in_classes_costs_one_sample(tmp_path):
    assert "'dog' is not in classes" in failures(load(tmp_path, "a.png cat\nb.png dog", classes=["cat"]))[1]


def test_names_that_look_alike_are_reported(tmp_path):
    assert "'Cat.' and 'cat'" in load(tmp_path, "a.png cat\nb.png Cat.").problems[0]


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        ("", ValueError, "No line"),
        ("a.png 0 1\nb.png 1 1", ValueError, "several values"),
        ("a.png 0.5\nb.png 1.5", ValueError, "not a whole number"),
        ("a.png a.xml", ValueError, "use VOC"),
        ("0 a.png", FileNotFoundError, "must start with a path"),
        ("a.png 0\0\0", ValueError, "Save it as UTF-8"),
    ],
)
def test_a_list_of_another_kind_is_refused(tmp_path, text, error, words):
    with pytest.raises(error, match=words):
        load(tmp_path, text)
