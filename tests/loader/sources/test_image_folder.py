import os
import pickle

import pytest
from pictures import encoded, photo, write_files

from runflat import DataLoader, sources
from runflat import transforms as T
from runflat.sources import ImageFolder

PNG = encoded(photo(8, 8))


def tree(root, *names):
    return write_files(root, dict.fromkeys(names, PNG))


def listing(folder):
    return [(os.path.relpath(sample["path"], folder.root), sample.get("label")) for sample in folder]


def test_classes_and_images_are_numbered_in_sorted_order(tmp_path):
    folder = ImageFolder(tree(tmp_path, "dog/b.png", "dog/a.JPEG", "cat/z.webp", "Zebra/a.jpg"))
    assert folder.classes == ["Zebra", "cat", "dog"]
    assert listing(folder) == [("Zebra/a.jpg", 0), ("cat/z.webp", 1), ("dog/a.JPEG", 2), ("dog/b.png", 2)]
    path = str(tmp_path / "dog/b.png")
    assert folder[-1] == {"image": path, "label": 2, "path": path}
    assert repr(folder) == f"ImageFolder({str(tmp_path)!r}): 4 images, 3 classes"
    assert listing(pickle.loads(pickle.dumps(folder))) == listing(folder)


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_loader_batches_images_labels_and_paths(tmp_path, num_workers):
    folder = ImageFolder(tree(tmp_path, "a/1.png", "b/1.png", "b/2.png"))
    with DataLoader(folder, 3, transform=T.Decode(), num_workers=num_workers) as loader:
        [batch] = loader
    assert (batch["image"] == photo(8, 8)).all()
    assert batch["label"].tolist() == [0, 1, 1]
    assert batch["path"] == [sample["path"] for sample in folder]


def test_nested_folders_belong_to_the_class_at_the_top(tmp_path):
    folder = ImageFolder(tree(tmp_path, "a/x/y/1.png", "a/z.png", "b/a/1.png"))
    assert listing(folder) == [("a/z.png", 0), ("a/x/y/1.png", 0), ("b/a/1.png", 1)]


def test_a_flat_folder_has_no_labels(tmp_path):
    folder = ImageFolder(tree(tmp_path, "b.png", "a.png", "notes/readme.txt"))
    assert folder.classes == []
    assert listing(folder) == [("a.png", None), ("b.png", None)]
    assert set(folder[0]) == {"image", "path"}


def test_given_classes_keep_their_numbers(tmp_path):
    folder = ImageFolder(tree(tmp_path, "cat/1.png", "dog/1.png"), classes=("dog", "bird", "cat"))
    assert folder.classes == ["dog", "bird", "cat"]
    assert listing(folder) == [("cat/1.png", 2), ("dog/1.png", 0)]


def test_an_empty_class_folder_keeps_its_number(tmp_path):
    (tmp_path / "b").mkdir()
    assert listing(ImageFolder(tree(tmp_path, "a/1.png", "c/1.png"))) == [("a/1.png", 0), ("c/1.png", 2)]


def test_litter_is_ignored_and_shifts_no_class(tmp_path, caplog):
    litter = [".DS_Store", "._x.jpg", "Thumbs.db", ".ipynb_checkpoints/1-checkpoint.png", "__MACOSX/a/1.png", "a.txt"]
    folder = ImageFolder(tree(tmp_path, "a/1.png", "b/1.png", *litter, *(f"a/{name}" for name in litter)))
    assert folder.classes == ["a", "b"]
    assert listing(folder) == [("a/1.png", 0), ("b/1.png", 1)]
    assert not caplog.text


def test_link_loops_are_ignored_and_shift_no_class(tmp_path, caplog):
    root = tree(tmp_path / "train", "a/x/1.png", "b/1.png")
    links = {"0": ".", "1": "..", "2": "2", "3": "4", "4": "3", "a/up": "..", "a/here": ".", "a/x/up": root / "a"}
    for link, target in links.items():
        (root / link).symlink_to(target)
    folder = ImageFolder(root)
    assert folder.classes == ["a", "b"]
    assert listing(folder) == [("a/x/1.png", 0), ("b/1.png", 1)]
    assert not caplog.text


def test_links_to_images_and_folders_elsewhere_are_followed(tmp_path):
    tree(tmp_path, "store/cats/1.png", "store/2.png", "train/dog/1.png")
    for link, target in {"train/cat": "store/cats", "train/dog/2.png": "store/2.png", "alias": "train"}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    (tmp_path / "store/cats/back").symlink_to(tmp_path / "train")
    assert listing(ImageFolder(tmp_path / "alias")) == [("cat/1.png", 0), ("dog/1.png", 1), ("dog/2.png", 1)]


@pytest.mark.parametrize("read", [ImageFolder, sources.open])
def test_a_broken_link_that_may_have_been_a_class_shifts_no_label(tmp_path, caplog, read):
    (tree(tmp_path, "b/1.png") / "a").symlink_to("unmounted")
    with pytest.raises(FileNotFoundError, match=r"/a is a broken link.*classes="):
        read(tmp_path)
    assert read(tmp_path, classes=["a", "b"])[0]["label"] == 1
    assert f"{str(tmp_path / 'a')!r} is a broken link" in caplog.text


def test_a_relative_root_survives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tree(tmp_path, "train/a/1.png"))
    folder = ImageFolder("train/")
    monkeypatch.chdir("train")
    assert os.path.isfile(folder[0]["image"])


def test_a_few_images_beside_the_classes_are_left_out_with_a_warning(tmp_path, caplog):
    assert len(ImageFolder(tree(tmp_path, "a/1.png", "a/2.png", "cover.png"))) == 2
    assert "'cover.png'. They have no class" in caplog.text


@pytest.mark.parametrize(
    ("names", "classes", "error", "words"),
    [
        ([], None, FileNotFoundError, "train is not a folder"),
        (["a/1.txt"], None, FileNotFoundError, r"has no images.*\.jpg"),
        (["1.png", "2.png", "thumbs/1.png"], None, ValueError, "'thumbs', so it is unclear"),
        (["a/1.png", "b/1.png"], ["a"], ValueError, r"not in classes: \['b'\]"),
        (["a/1.png"], ["a", "b", "a"], ValueError, "classes must be a list of different names"),
        (["train/a/1.png", "val/a/1.png"], None, ValueError, "look like splits.*classes="),
        (["Train_Set/1.png", "Test_Set/1.png"], None, ValueError, "look like splits"),
        (["train/a/1.png", "extra/1.png"], None, ValueError, "look like splits"),
        (["images/1.png", "val_annotations.txt"], None, ValueError, "'images' in .* does not look like a class"),
        (["pets/a/1.png", "pets/b/1.png"], None, ValueError, "such as 'pets', has the folders"),
        (["art/a/1.png", "art/b/1.png", "photo/a/1.png", "photo/b/1.png"], None, ValueError, "has the folders"),
        (["1/1.png", "2/1.png", "10/1.png"], None, ValueError, "folder 10 would get the label 1. Pass classes="),
        (["a/1.png"], "ab", ValueError, "classes must be a list of different names"),
        (["a/1.png"], {"a", "b"}, ValueError, "classes must be a list of different names"),
        (["a/1.png"], {"b": 1, "a": 0}, ValueError, "classes must be a list of different names"),
    ],
)
def test_a_folder_that_cannot_be_used_is_refused(tmp_path, names, classes, error, words):
    with pytest.raises(error, match=words):
        ImageFolder(tree(tmp_path / "train", *names), classes)


@pytest.mark.parametrize("classes", [["2", "10"], ["10", "2"], ["val", "train"]])
def test_given_classes_settle_what_the_folders_mean(tmp_path, classes):
    folder = ImageFolder(tree(tmp_path, *(f"{name}/1.png" for name in classes)), classes)
    assert dict(listing(folder)) == {f"{name}/1.png": label for label, name in enumerate(classes)}


def test_a_few_classes_may_be_named_like_splits(tmp_path):
    names = ["bullet_train", "cat", "dog", "emu", "test_tube", "train"]
    assert ImageFolder(tree(tmp_path, *(f"{name}/1.png" for name in names))).classes == names


def test_no_image_is_left_out_for_its_format(tmp_path):
    assert len(ImageFolder(tree(tmp_path, "a/1.png", "a/2.HEIC", "a/3.jxl", "a/4.NEF", "a/5.tga"))) == 5


def test_a_transform_in_torchvisions_place_is_sent_to_the_loader(tmp_path):
    with pytest.raises(TypeError, match="give it to the DataLoader"):
        ImageFolder(tmp_path, lambda image: image)
