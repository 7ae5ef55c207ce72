"""`runflat replay`, and that its verdict is about the sample that failed."""

import pytest
from pictures import write_files
from running import JPEG, pets, refusal, runflat, script

from runflat import transforms as T
from runflat.cli.locator import SampleLocator, Unsure
from runflat.sources import ImageFolder


@pytest.fixture
def run(make_loader):
    """An epoch that leaves its failures in the folder `failed`."""

    def epoch(dataset, *steps, **options):
        loader = make_loader(dataset, transform=steps or T.Decode(), quarantine_dir="failed", **options)
        list(loader)
        return list(loader.quarantine)

    return epoch


@pytest.mark.slow
def test_each_sample_is_found_after_files_were_deleted_and_mended(here, run):
    data = pets(here / "data", ["cat/0.jpg", "cat/2.jpg", "dog/1.jpg"])
    run(ImageFolder(data))
    (data / "cat/0.jpg").unlink()
    write_files(data, {"cat/2.jpg": JPEG})
    ended = runflat("replay", "data", "failed")
    assert ended.code == 1
    assert f"({data}/cat/0.jpg) is no longer in the dataset" in ended.out
    assert f"({data}/cat/2.jpg) passes now" in ended.out
    assert f"({data}/dog/1.jpg) still fails" in ended.out
    assert runflat("replay", "data", "failed", "2.jpg").code == 0
    assert "No failure has the index or file 5" in refusal("replay", "data", "failed", 5)


def test_a_failure_in_the_users_step_does_not_pass_without_that_step(here, run):
    def opens_a_file(sample):
        return open("missing") if sample["label"] else sample

    run(ImageFolder(pets(here / "data")), T.Decode(), opens_a_file)
    ended = runflat("replay", "data", "failed")
    assert ended.code == 2
    assert "3 not reproduced" in ended.out


def test_another_split_with_the_same_names_is_not_taken_for_a_move(here, run):
    [failure] = run(ImageFolder(pets(here / "old/train", ["dog/1.jpg"])))
    with pytest.raises(Unsure):
        SampleLocator(ImageFolder(pets(here / "old/val"))).find(failure)
    moved = (here / "old").rename(here / "new")
    (moved / "train/cat/0.jpg").unlink()
    for source in (ImageFolder(moved / "train"), ImageFolder(moved, ["train", "val"])):
        found = SampleLocator(source).find(failure)
        assert (found.index, found.key) == (3, f"{moved}/train/dog/1.jpg")


def test_a_dataset_without_keys_does_not_answer_for_another_sample(here, run):
    class Paths:
        def __len__(self):
            return len(list(here.glob("cat/*")))

        def __getitem__(self, index):
            return {"image": str(sorted(here.glob("cat/*"))[index])}

    pets(here, ["cat/1.jpg"])
    [failure] = run(Paths())
    assert SampleLocator(Paths()).find(failure) == failure
    (here / "cat/1.jpg").unlink()
    with pytest.raises(Unsure):
        SampleLocator(Paths()).find(failure)


@pytest.mark.slow
def test_pdb_stops_at_an_exception_and_before_a_crash(here):
    target = script(
        here,
        """
        def step(sample):
            draw = sample["index"] * 111
            if draw == 111:
                raise ValueError(np.random.random())
            if draw == 222:
                segfault(sample)
            return sample

        loader = DataLoader(Numbered(7, {6: reshape}), 7, transform=step, num_workers=1)
        """,
    )
    raised, _, _ = runflat("check", target, "--quarantine", "failed", "--json").json["failures"]
    # A shape is judged by the first samples, of which one crashes.
    assert "sample 6 still fails" in runflat("replay", target, "failed", 6).out
    first = runflat("replay", target, "failed", 1, "--pdb", typed="p draw\nq\n")
    assert (first.code, first.errors) == (1, "")
    assert f"ValueError: {raised['message']}" in first.out
    assert "(Pdb) 111" in first.out
    second = runflat("replay", target, "failed", 2, "--pdb", typed="up\nup\np draw\nq\n")
    assert (second.code, second.errors) == (1, "")
    assert "(Pdb) 222" in second.out
