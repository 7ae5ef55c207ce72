"""`runflat check`, and what all the commands share."""

import contextlib
import fcntl
import os
import pty
import signal
import struct
import sys
import sysconfig
import termios
from pathlib import Path

import pytest
from faulty import wait_until
from running import contents, pets, refusal, runflat, script, start

from runflat import read_quarantine

CONFIG = """\
TrainReader:
  inputs_def: {fields: [image]}
  dataset: !COCODataSet {anno_path: nowhere.json}
  sample_transforms: [!DecodeImage {}, %s]
"""


def test_help_imports_nothing_heavy():
    ended = runflat("--help", program=[sys.executable, "-X", "importtime", "-m", "runflat"])
    imported = {line.rpartition("|")[2].strip() for line in ended.errors.splitlines()}
    assert ended.code == 0
    assert all(command in ended.out for command in ("check", "report", "replay", "preview", "bench"))
    assert "argparse" in imported
    assert not imported & {"numpy", "cv2"}


@pytest.mark.slow
def test_a_second_check_replaces_the_failures_of_the_first(here):
    before = contents(data := pets(here / "data", ["cat/1.jpg", "dog/0.jpg"]))
    first = runflat("check", "data", "--quarantine", "failed")
    assert first.code == 1
    assert "2 x decode at Decode" in first.out
    assert "6 samples: 4 passed, 2 failed." in first.out
    assert "\x1b" not in first.out + first.errors
    assert [failure.key for failure in read_quarantine("failed")] == [f"{data}/cat/1.jpg", f"{data}/dog/0.jpg"]
    assert contents(data) == before

    pets(data)
    installed = Path(sysconfig.get_path("scripts"), "runflat")
    second = runflat("check", "data", "--quarantine", "failed", program=[installed])
    assert (second.code, second.errors) == (0, "")
    assert read_quarantine("failed") == []


def test_every_sample_of_a_script_is_tried_and_its_files_stay_as_they_were(here):
    pets(here / "data", ["dog/2.jpg"])
    (here / "steps.py").write_text(
        "import os\n"
        "def noisy(sample):\n"
        "    os.write(1, b'from a worker')\n"
        "    return os.abort() if sample['path'].endswith('cat/1.jpg') else sample\n"
    )
    target = script(
        here,
        """
        from steps import noisy
        print("from the script")
        loader = DataLoader(sources.ImageFolder("data"), 4, transform=[T.Decode(), noisy], sampler=[0, 0, 3],
                            drop_last=True, num_workers=0, on_error="raise", quarantine_dir="own", cache="pixels")
        """,
    )
    before = contents(here)
    ended = runflat("check", target, "--json", "--workers", 1)
    assert ended.code == 1
    assert [ended.json[name] for name in ("clean", "samples", "passed", "failed")] == [False, 6, 4, 2]
    assert [(each["index"], each["kind"]) for each in ended.json["failures"]] == [(1, "crash"), (5, "decode")]
    assert contents(here) == before


def test_shapes_that_meet_only_when_shuffled_are_found(here):
    target = script(here, "loader = DataLoader([np.zeros(1 + n // 16) for n in range(32)], 4, shuffle=True, seed=0)")
    assert runflat("check", target, "--workers", 1).code == 1


def test_a_dataset_of_paths_is_decoded(here):
    pets(here / "data", ["cat/2.jpg"])
    script(here, "def pairs():\n    return [(f'data/cat/{n}.jpg', n) for n in range(3)]")
    failures = runflat("check", "train.py:pairs", "--json", "--workers", 1).json["failures"]
    assert [(each["key"], each["kind"]) for each in failures] == [("data/cat/2.jpg", "decode")]


def test_a_stream_that_raises_is_an_error_in_json(here):
    ended = runflat("check", script(here, "def loader():\n    yield 1\n    yield 1 / 0"), "--json", "--workers", 1)
    assert (ended.code, ended.json["error"]["type"]) == (1, "ZeroDivisionError")


@pytest.mark.slow
def test_a_configs_chain_is_checked_without_data(here):
    (here / "sound.yml").write_text(CONFIG % "!Permute {}")
    (here / "wrong.yml").write_text(CONFIG % "!NormalizeImage {is_channel_first: false}, !RandomDistort {}")
    assert runflat("check", "sound.yml", "--chain-only").code == 0
    wrong = runflat("check", "wrong.yml")
    assert wrong.code == 1
    assert "RandomDistort" in wrong.errors


def test_a_configs_error_suggests_no_option_that_configs_lack(here):
    (here / "model.yml").write_text("TestDataset: !ImageFolder {}\nTestReader: {sample_transforms: [Decode: {}]}")
    errors = runflat("check", "model.yml", "--split", "test").errors
    assert "names no images" in errors
    assert "--option" not in errors


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("nowhere", "nowhere does not exist"),
        ("data --workers 0", "above 0"),
        ("data --images data", "--images has no meaning"),
        ("train.py:loader --split val", "--split has no meaning"),
        ("data --quarantine data/failed", "would count as a class"),
        ("data --quarantine run", "failures of a training run"),
        ("train.py:loader", "ZeroDivisionError"),
    ],
)
def test_wrong_use_says_why_and_changes_nothing(here, arguments, words):
    pets(here / "data")
    script(here, "1 / 0")
    (here / "run").mkdir()
    (here / "run/failures-1.jsonl").touch()
    before = contents(here)
    assert words in refusal("check", *arguments.split())
    assert contents(here) == before


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_ends_it_quietly(here, options):
    pets(here / "data")
    reading, writing = os.pipe()
    os.close(reading)
    ended = runflat("check", "data", "--workers", 1, *options, stdout=writing)
    os.close(writing)
    assert (ended.code, ended.errors) == (141, "")


def test_on_a_terminal_there_is_a_bar_and_ctrl_c_prints_what_was_found(here):
    target = script(
        here,
        """
        faults = {0: fail, 2: Gate("gate")}
        loader = DataLoader(Numbered(9, faults), num_workers=1, prefetch=1)
        """,
    )
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with start("check", target, "--quarantine", "failed", stderr=terminal) as process:
        os.close(terminal)
        wait_until(lambda: (here / "gate").exists() and (here / "gate").read_text() and read_quarantine("failed"))
        os.killpg(process.pid, signal.SIGINT)
        out, _ = process.communicate()
    shown = b""
    with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):  # how a terminal ends
        while more := file.read(4096):
            shown += more
    assert process.returncode == 130
    assert "a bad sample" in out
    assert "Stopped after" in out
    assert b"checking" in shown
    assert b"Traceback" not in shown


def test_kangaroo_has_one_bad_sample(real_data):
    ended = runflat("check", real_data / "voc/kangaroo", "--json")
    assert ended.code == 1
    assert [os.path.basename(each["key"]) for each in ended.json["failures"]] == ["00090.jpg"]
