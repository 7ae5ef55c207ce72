"""The command as a process, and small datasets for it."""

import json
import os
import subprocess
import sys
import textwrap
from typing import NamedTuple

from pictures import jpeg, photo, write_files

RUNFLAT = [sys.executable, "-m", "runflat"]
JPEG = jpeg(photo(48, 64))
CUT = JPEG[: len(JPEG) * 3 // 4]
PRELUDE = "import numpy as np\nfrom runflat import DataLoader, sources, transforms as T\nfrom faulty import *\n"


class Ended(NamedTuple):
    code: int
    out: str
    errors: str

    @property
    def json(self):
        return json.loads(self.out)


def start(*arguments, program=RUNFLAT, **options):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return subprocess.Popen(
        [*program, *map(str, arguments)],
        env=inherited | {"PYTHONPATH": os.pathsep.join(sys.path), "XDG_CACHE_HOME": os.path.abspath("../cache")},
        start_new_session=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | {"text": True} | options,
    )


def runflat(*arguments, typed="", **options):
    with start(*arguments, **options) as process:
        try:
            out, errors = process.communicate(typed)
        finally:
            process.kill()
    return Ended(process.returncode, out, errors)


def refusal(*arguments):
    """The message of a command that was used wrongly."""
    ended = runflat(*arguments)
    assert ended.code == 2, ended
    assert "Traceback" not in ended.errors
    return ended.errors


def script(folder, code):
    (folder / "train.py").write_text(PRELUDE + textwrap.dedent(code))
    return "train.py:loader"


def pets(root, bad=()):
    """Three cats and three dogs, with some of them cut short."""
    names = [f"{kind}/{number}.jpg" for kind in ("cat", "dog") for number in range(3)]
    return write_files(root, dict.fromkeys(names, JPEG) | dict.fromkeys(bad, CUT))


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}
