"""A state resumes wherever the dataset lies, and is refused if a position would now mean another sample."""

import shutil

import pytest
from annotated import PNG
from pictures import write_files
from remote import SOURCES, all_layouts

from runflat import sources

WRAPPERS = {
    "itself": lambda source: source,
    "Subset": lambda source: sources.Subset(source, range(len(source))),
    "Concat": lambda source: sources.Concat([source, source]),
    "split": lambda source: sources.split(source, [0.9, 0.1], 0)[0],
    "Arrays": lambda source: sources.Arrays([source.key(index) for index in range(len(source))]),
}


class Keyed:
    def __init__(self, folder, numbers):
        self.files, self.asked = [f"{folder}/{number}.jpg" for number in numbers], 0

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return index

    def key(self, index):
        self.asked += 1
        return self.files[index]


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_file_that_moved_to_another_class_is_noticed(make_loader, tmp_path, wrap):
    write_files(tmp_path, {f"{name}/{number:03}.png": PNG for name in ("cat", "dog") for number in range(60)})
    (tmp_path / "cat/059.png").rename(tmp_path / "cat/100.png")
    (tmp_path / "dog/000.png").rename(tmp_path / "dog/0.png")
    write_files(tmp_path, {f"owl/{number:03}.png": PNG for number in range(200)})
    state = make_loader(wrap(sources.ImageFolder(tmp_path))).state_dict()
    (tmp_path / "cat/100.png").rename(tmp_path / "dog/100.png")
    with pytest.raises(ValueError, match="other names or another order"):
        make_loader(wrap(sources.ImageFolder(tmp_path))).load_state_dict(state)


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    root = all_layouts(tmp_path_factory.mktemp("first") / "data")
    return root, shutil.copytree(root, tmp_path_factory.mktemp("second") / "deeper" / "copy")


@pytest.mark.parametrize("name", SOURCES)
def test_a_copy_in_another_folder_has_the_same_state(make_loader, copies, name):
    first, second = (make_loader(SOURCES[name](root.joinpath)).state_dict() for root in copies)
    assert first == second
    assert first["dataset_checksum"] is not None


def test_a_copy_in_a_bucket_has_the_same_state(make_loader, copies, s3):
    url = s3.upload(copies[0])
    for make in SOURCES.values():
        remote = make(lambda path: f"{url}/{path}", storage_options=s3.options)
        assert make_loader(remote).state_dict() == make_loader(make(copies[0].joinpath)).state_dict()


def test_a_users_dataset_is_known_by_a_spread_of_its_keys(make_loader):
    dataset = Keyed("/here", range(10_000))
    state = make_loader(dataset).state_dict()
    assert dataset.asked < 100
    make_loader(Keyed("/there", range(10_000))).load_state_dict(state)
    moved = [*range(1000), *range(1001, 2000), 1000, *range(2000, 10_000)]
    with pytest.raises(ValueError, match="other names or another order"):
        make_loader(Keyed("/here", moved)).load_state_dict(state)


def test_a_part_of_a_dataset_with_no_keys_has_a_state(make_loader):
    assert make_loader(sources.Subset(range(9), [1, 2])).state_dict()["dataset_checksum"] is None


def test_a_rank_that_looked_at_a_batch_is_told_to_load_the_state_again(make_loader):
    first, second = (make_loader(range(16), 2, shard=(0, 2)) for _ in range(2))
    next(batches := iter(first))
    second.load_state_dict(state := first.state_dict())
    next(iter(second))
    with pytest.raises(RuntimeError, match="load_state_dict again"):
        iter(second)
    second.load_state_dict(state)
    assert [batch.tolist() for batch in second] == [batch.tolist() for batch in batches]
