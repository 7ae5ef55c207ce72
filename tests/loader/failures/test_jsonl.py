"""quarantine_dir and read_quarantine."""

import json
import os

import pytest
from epochs import all_but, indices, run_epoch
from faulty import At, Numbered, Raises, add_noise, fail, reshape
from trainers import trainer

from runflat import Failure, read_quarantine

# Files like this are on users' disks. Never change it.
VERSION_1 = (
    '{"version": 1, "index": 4127, "key": "train/0193.jpg", "epoch": 2, "seed": 99, '
    '"step": {"position": 3, "repr": "jitter"}, "chain_length": 5, '
    '"inputs": {"image": {"type": "ndarray", "dtype": "float32", "shape": [4, 6, 3], "range": [-2.0, 2.5]}}, '
    '"kind": "error", "error_type": "TypeError", "message": "no good", "traceback": "Traceback", '
    '"hint": null, "count": 1}\n'
)


def test_version_1_always_loads(tmp_path):
    (tmp_path / "failures-old.jsonl").write_text(VERSION_1)
    inputs = {"image": {"type": "ndarray", "dtype": "float32", "shape": [4, 6, 3], "range": [-2.0, 2.5]}}
    (failure,) = read_quarantine(tmp_path)
    assert failure == Failure(
        4127, "train/0193.jpg", 2, 99, (3, "jitter"), 5, inputs, "error", "TypeError", "no good", "Traceback"
    )
    assert "step 3 of 5, jitter" in str(failure)


def test_newer_version_asks_for_an_upgrade(tmp_path):
    (tmp_path / "failures-new.jsonl").write_text('{"version": 2, "anything": "else"}\n')
    with pytest.raises(ValueError, match=r"version 2\. Upgrade"):
        read_quarantine(tmp_path)


def test_records_are_written_as_they_happen_and_read_back_equal(make_loader, tmp_path):
    folder = tmp_path / "not" / "there [yet]"
    loader = make_loader(Numbered(8), 4, transform=At({1: fail, 6: reshape}), quarantine_dir=folder)
    for number, _ in enumerate(loader, 1):
        assert len(read_quarantine(folder)) == number
    run_epoch(loader)
    assert read_quarantine(folder) == list(loader.quarantine)
    assert [each.count for each in read_quarantine(folder)] == [2, 2]
    (path,) = folder.iterdir()
    assert [json.loads(line)["version"] for line in path.read_text().splitlines()] == [1] * 4


def test_record_can_be_replayed_by_another_loader(make_loader, tmp_path):
    def tell(sample):
        raise LookupError(sample["noise"].tolist())

    steps = [add_noise, At({1: tell})]
    run_epoch(make_loader(Numbered(4), transform=steps, quarantine_dir=tmp_path))
    (failure,) = read_quarantine(tmp_path)
    with pytest.raises(LookupError) as caught:
        make_loader(Numbered(4), transform=steps, seed=5).replay(failure)
    assert str(caught.value) == failure.message


def test_several_loaders_share_a_folder(make_loader, tmp_path):
    dataset = [{"index": index, "path": f"{index}.jpg"} for index in range(8)]
    loaders = [
        make_loader(dataset, 2, transform=At({0: fail, bad: fail}), quarantine_dir=tmp_path) for bad in (3, 4, 7)
    ]
    list(zip(*loaders, strict=True))
    assert len(list(tmp_path.iterdir())) == 3
    assert sorted((each.index, each.count) for each in read_quarantine(tmp_path)) == [(0, 1), (3, 1), (4, 1), (7, 1)]


@pytest.mark.parametrize("name", ["猫 1.jpg", os.fsdecode(b"caf\xe9.jpg"), 'a\nb"\x1b[2J\u2028.jpg'], ids=ascii)
def test_odd_names_survive_in_records_and_logs(make_loader, tmp_path, caplog, name):
    dataset = [{"index": index, "path": name} for index in range(2)]
    run_epoch(make_loader(dataset, transform=At({1: Raises(ValueError, name)}), quarantine_dir=tmp_path))
    (failure,) = read_quarantine(tmp_path)
    assert failure.key == failure.message == name
    assert all(line.isprintable() for message in caplog.messages for line in message.split("\n"))


def test_tuple_index_comes_back_as_a_tuple(make_loader, tmp_path):
    run_epoch(make_loader({"a": 1}, sampler=["a", ("video", 3)], quarantine_dir=tmp_path))
    assert read_quarantine(tmp_path)[0].index == ("video", 3)


def test_line_cut_at_any_byte_costs_only_itself(tmp_path, caplog):
    second = VERSION_1.replace("4127", "5")
    for cut in range(len(second) - 1):
        (tmp_path / "failures-cut.jsonl").write_text(VERSION_1 + second[:cut])
        assert [each.index for each in read_quarantine(tmp_path)] == [4127]
    assert not caplog.records


def test_trainer_killed_mid_write_leaves_its_earlier_records(make_loader, tmp_path):
    code = """
        import logging, resource, signal, sys
        logging.disable()
        for number, _ in enumerate(DataLoader(
            Numbered(8, {1: fail, 3: fail, 5: fail}), 2, num_workers=0, quarantine_dir=sys.argv[1]
        )):
            if number == 1:  # the kernel ends this process 100 bytes into the next record
                (path,) = Path(sys.argv[1]).iterdir()
                signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 100,) * 2)
    """
    with trainer(code, tmp_path) as process:
        assert process.wait() < 0
    assert not next(tmp_path.iterdir()).read_text().endswith("\n")
    run_epoch(make_loader(Numbered(8, {7: fail}), quarantine_dir=tmp_path))
    assert sorted(each.index for each in read_quarantine(tmp_path)) == [1, 3, 7]


def test_foreign_line_is_left_out_with_a_warning(tmp_path, caplog):
    (tmp_path / "failures-mixed.jsonl").write_bytes(b'\xff\x00\n[1]\n\n{"version": 1}\n' + VERSION_1.encode())
    assert len(read_quarantine(tmp_path)) == 1
    assert len(caplog.records) == 3


def test_folder_that_cannot_be_written_does_not_stop_training(make_loader, tmp_path, caplog):
    folder = tmp_path / "records"
    loader = make_loader(Numbered(4, {1: fail}), quarantine_dir=folder)
    folder.touch()
    assert indices(run_epoch(loader)) == all_but(4, 1)
    assert "cannot write" in caplog.text


def test_unusable_folder_is_refused_at_once(make_loader, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="quarantine_dir"):
        make_loader(Numbered(4), quarantine_dir=tmp_path / "file")
    with pytest.raises(FileNotFoundError, match="not a folder"):
        read_quarantine(tmp_path / "missing")


def test_equal_indices_of_datasets_with_no_keys_stay_apart(make_loader, tmp_path):
    for dataset in ([0, None, 2], [3, None, 5]):
        loader = make_loader(dataset, 3, quarantine_dir=tmp_path)
        run_epoch(loader)
        run_epoch(loader)
    assert [(each.index, each.key, each.count) for each in read_quarantine(tmp_path)] == [(1, None, 2)] * 2
