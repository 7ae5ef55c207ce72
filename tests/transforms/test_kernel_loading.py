"""Compiling kernels and keeping them, in a copy of the package, with the kernel that is quickest to compile."""

import contextlib
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from trainers import finish, python

import runflat

pytestmark = pytest.mark.slow

NOTICE = "runflat: compiling"
USE = """
import numpy as np
from runflat import transforms as T
from runflat.transforms import kernels
assert (T.ColorJitter(hue=(0.5, 0.5))(np.full((9, 9, 3), (200, 0, 0), np.uint8)) == (0, 200, 200)).all()
print("compiled" if kernels.load("hue").shift_hue.stats.cache_misses else "loaded")
"""


class Installed:
    def __init__(self, root):
        self.root, self.kernels = root, root / "runflat" / "transforms" / "kernels"
        shutil.copytree(
            Path(runflat.__file__).parent, root / "runflat", ignore=shutil.ignore_patterns("compiled", "*.nb?")
        )
        (root / "tmp").mkdir()

    def start(self, code=USE):
        places = {"HOME": str(self.root / "home"), "TMPDIR": str(self.root / "tmp")}
        path = os.pathsep.join([str(self.root), *sys.path])
        return python("-c", code, PYTHONPATH=path, XDG_CACHE_HOME="", NUMBA_CACHE_DIR="", **places)

    def run(self, before=""):
        """What it did, and how often it told the user."""
        with self.start(before + USE) as process:
            out, errors = finish(process)
        return out.strip(), errors.count(NOTICE)

    def block(self, *folders):
        """With a file in its place, since permissions do not stop root."""
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
            folder.touch()


@pytest.fixture
def installed(tmp_path):
    return Installed(tmp_path)


def test_of_eight_processes_one_compiles_and_says_so(installed):
    with contextlib.ExitStack() as stack:
        results = list(map(finish, [stack.enter_context(installed.start()) for _ in range(8)]))
    assert sorted((out, errors.count(NOTICE)) for out, errors in results) == [("compiled\n", 1)] + [("loaded\n", 0)] * 7


def test_damaged_or_outdated_code_is_compiled_again(installed):
    installed.run()
    changes = {
        "**/*.nbi": lambda data: data[:40],
        "**/*.nbc": lambda data: data[:1000] + bytes(500) + data[1500:],
        "jit.py": lambda data: data + b"\n",
    }
    for pattern, change in changes.items():
        for file in installed.kernels.glob(pattern):
            file.write_bytes(change(file.read_bytes()))
        assert installed.run() == ("compiled", 1)
    assert installed.run() == ("loaded", 0)


@pytest.mark.parametrize("has_home", [True, False])
def test_a_read_only_package_keeps_its_kernels_elsewhere(installed, has_home):
    installed.block(installed.kernels / "__pycache__", *[] if has_home else [installed.root / "home"])
    assert [installed.run(), installed.run()] == [("compiled", 1), ("loaded", 0)]
    assert list(installed.root.glob(f"{'home' if has_home else 'tmp'}/**/*.nbc"))


def test_a_temporary_folder_that_others_can_write_is_not_used(installed):
    installed.block(installed.kernels / "__pycache__", installed.root / "home")
    (folder := installed.root / "tmp" / f"runflat-kernels-{os.getuid()}").mkdir()
    folder.chmod(0o777)
    assert installed.run(f"import os\nos.chdir({str(installed.root)!r})") == ("compiled", 1)
    assert not list(installed.root.glob("**/*.nbc"))


def test_a_disk_that_fills_up_costs_only_a_compile(installed):
    limit = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))\n"
    limit += "import sys\nsys.dont_write_bytecode = True"
    assert [installed.run(limit), installed.run()] == [("compiled", 1)] * 2


def test_ctrl_c_ends_the_compile_and_leaves_nothing_in_the_way(installed):
    with installed.start(f"import sys\n{USE}\nsys.stdin.read()") as process:
        assert NOTICE in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate()[1]
    assert installed.run()[0] in ("compiled", "loaded")


def test_a_program_that_goes_on_after_ctrl_c_in_numbas_import_still_gets_its_kernels(installed):
    interrupt = """
import os, signal, sys
from runflat.transforms import kernels
class Interrupter:
    def find_spec(self, name, *_):
        if name == "numba.core.decorators":
            sys.meta_path.remove(self)
            os.kill(os.getpid(), signal.SIGINT)
sys.meta_path.insert(0, Interrupter())
try:
    kernels.load("hue")
except KeyboardInterrupt:
    print("interrupted")
"""
    assert installed.run(interrupt) == ("interrupted\ncompiled", 1)


UNFORESEEN = """
import numpy as np
from runflat import DataLoader, transforms as T
def inside(sample):
    return T.Resize(8)(sample)
dtype, step = {case}
samples = [np.full((20, 20, 3), 7, dtype)] * 8
with DataLoader(samples, 2, transform=step, num_workers=2, sample_timeout=1, start_method={method!r}) as loader:
    print(sum(map(len, loader)), loader.stats().restarts)
"""


@pytest.mark.parametrize("case", ["np.uint8, inside", "np.uint16, T.Resize(8)"])
def test_no_sample_is_timed_while_a_kernel_is_compiled(installed, start_method, case):
    with installed.start(UNFORESEEN.format(case=case, method=start_method)) as process:
        out, errors = finish(process)
    assert out == "8 0\n"
    assert NOTICE in errors  # twice, if each spawned worker compiles another kernel
