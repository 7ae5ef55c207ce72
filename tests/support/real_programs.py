"""Runs the training programs in tests/programs, which know nothing of runflat, under `runflat run`."""

import re
from pathlib import Path

from trainers import finish, python

from runflat import read_quarantine

PROGRAMS = Path(__file__).parents[1] / "programs"
BAD = 5


def offline(home):
    """The variables that turn off downloads, update checks and telemetry, and keep settings files in `home`."""
    (home / "Ultralytics").mkdir(parents=True)
    (home / "Ultralytics/Arial.ttf").touch()  # or it is downloaded, even offline
    folders = ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "YOLO_CONFIG_DIR", "HF_HOME", "MPLCONFIGDIR")
    return dict.fromkeys(folders, str(home)) | {
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "false",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "NO_ALBUMENTATIONS_UPDATE": "1",
        "WANDB_MODE": "disabled",
        "MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "RES_OPTIONS": "attempts:0",  # or PyTorch's store asks the name server about 127.0.0.1
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
    }


def check_trains_past_a_bad_sample(name, *arguments, kind="crash"):
    """In the working directory. Every program has 16 samples, and takes 4 in a step."""
    command = ["-m", "runflat", "run", "--quarantine", "failed", PROGRAMS / f"train_{name}.py", BAD, *arguments]
    with python(*command, **offline(Path("home").absolute())) as process:
        out, _ = finish(process)
    assert re.findall(r"trained epoch (\d) in (\d+) steps", out) == [("0", "4"), ("1", "4")]
    assert [(failure.index, failure.kind) for failure in read_quarantine("failed")] == [(BAD, kind)]
