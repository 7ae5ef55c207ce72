"""`runflat run`, through real processes."""

import signal
import socket
import sys
import textwrap
import venv
from pathlib import Path

import pytest
from running import refusal, runflat, start

from runflat import read_quarantine

TRAIN = """
import ctypes, os, sys
import torch
from torch.utils.data import DataLoader

class Numbers(torch.utils.data.Dataset):
    def __init__(self, bad):
        self.bad = bad

    def __len__(self):
        return 8

    def __getitem__(self, index):
        if index == self.bad:
            ctypes.string_at(0)
        return index

def train(bad, loader_class=DataLoader):
    seen = torch.cat(list(loader_class(Numbers(bad), 2, num_workers=1))).tolist()
    assert set(seen) == set(range(8)) - {bad}
"""


def write(name, code, prelude=""):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(prelude + textwrap.dedent(code))
    return name


def succeed(*arguments, **options):
    ended = runflat(*arguments, **options)
    assert ended.code == 0, ended.errors
    return ended


def quarantined():
    return sorted((failure.index, failure.kind) for failure in read_quarantine("failed"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def needs_torch(test):
    return pytest.mark.slow(pytest.mark.usefixtures("torch")(test))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("program", [["tools/show.py"], ["-m", "tools.show"]], ids=["script", "module"])
@pytest.mark.parametrize(
    "arguments",
    [[], ["--help"], ["--quarantine", "x", "-m", "y"], ["--", "-h", "--", "", "a b", "--q", "--=", "\udcff"]],
)
def test_the_program_sees_what_python_would_show_it(program, arguments):
    write("tools/show.py", "import sys; print(ascii([__name__, __file__, sys.argv, sys.path[0], input()]))")
    by_python = succeed(*program, *arguments, program=[sys.executable], typed="yes")
    assert succeed("run", *program, *arguments, typed="yes") == by_python
    assert not Path("x").exists()


def test_only_pythonpath_changes_in_the_environment():
    script = write("show.py", "import json, os; print(json.dumps({**os.environ, 'PYTHONPATH': None}))")
    assert succeed("run", script).json == succeed(script, program=[sys.executable]).json


@pytest.mark.parametrize(
    ("code", "expected"),
    [("raise SystemExit(7)", 7), ("1 / 0", 1), ("import os; os.kill(os.getpid(), 9)", -signal.SIGKILL)],
)
def test_the_exit_code_is_the_programs(code, expected):
    ended = runflat("run", write("end.py", code))
    assert ended.code == expected
    assert "runflat" not in ended.errors


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_reach_the_program(number):
    code = f"""
        import signal, sys, time
        signal.signal({int(number)}, lambda *_: sys.exit(42))
        print(flush=True)
        time.sleep(30)
    """
    with start("run", write("wait.py", code)) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait() == 42


@pytest.mark.parametrize("flags", [["-m"], ["-u", "-m"], ["-Oum"], ["-X", "utf8", "-W", "error", "-m"]])
def test_the_interpreters_flags_are_kept(flags, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    write("show.py", "import sys; print(sys.flags, sys.warnoptions, sys.stdout.write_through)")
    python = [sys.executable, *flags]
    assert succeed("runflat", "run", "show.py", program=python) == succeed("show", program=python)


def test_wrong_use_is_refused_before_the_program_starts():
    script = write("train.py", "raise SystemExit(7)")
    assert "Name the program" in refusal("run")
    assert "Name the program" in refusal("run", "--quarantine", "failed", "-m")
    assert "not a folder" in refusal("run", "--quarantine", script, script)
    assert "missing.py" in refusal("run", "missing.py")
    ended = runflat("run", script, program=[sys.executable, "-S", "-m", "runflat"])
    assert (ended.code, "Leave that flag out" in ended.errors) == (2, True)


def test_nothing_is_imported_before_the_program_does():
    script = write("show.py", "import sys; print(*sys.modules)")
    assert not {"torch", "numpy", "cv2", "runflat"} & set(succeed("run", script).out.split())


@pytest.mark.parametrize("times", [1, 2])
def test_a_shadowed_sitecustomize_runs_once_and_can_be_imported(times, monkeypatch, here):
    write("site/sitecustomize.py", "import sys; sys.runs = getattr(sys, 'runs', 0) + 1; name = 'theirs'")
    monkeypatch.syspath_prepend(here / "site")
    script = write("show.py", "import sitecustomize, sys; print(sys.runs, sitecustomize.name)")
    assert succeed("run", *["-m", "runflat", "run"] * (times - 1), script).out == "1 theirs\n"


def test_a_python_without_runflat_keeps_pytorchs_loader_and_says_so():
    venv.create("bare")
    Path("torch/utils").mkdir(parents=True)
    write("torch/utils/data/dataloader.py", "class DataLoader:\n def _get_iterator(self): return 'theirs'")
    write("child.py", "from torch.utils.data.dataloader import *; print(*(DataLoader()._get_iterator() for _ in 'ab'))")
    code = """
        import os, subprocess
        os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].split(os.pathsep)[0]  # without what the tests add
        subprocess.run(["bare/bin/python", "child.py"], check=True)
    """
    ended = succeed("run", write("parent.py", code))
    assert ended.out == "theirs theirs\n"
    assert ended.errors.count("keeps PyTorch's loader") == 1


@needs_torch
def test_the_failures_of_all_loaders_are_collected_after_a_change_of_directory():
    code = """
        class Subclass(DataLoader):
            def __iter__(self):
                yield from super().__iter__()

        if __name__ == "__main__":
            assert "runflat" not in sys.modules
            os.chdir("..")
            train(3)
            train(5, Subclass)
    """
    succeed("run", "--quarantine", "failed", write("train.py", code, TRAIN))
    assert quarantined() == [(3, "crash"), (5, "crash")]


@needs_torch
def test_num_workers_is_kept_and_no_folder_is_needed():
    code = """
        class Pids(Numbers):
            def __getitem__(self, index):
                return os.getpid(), getattr(torch.utils.data.get_worker_info(), "num_workers", 0)

        if __name__ == "__main__":
            train(3)
            for count in (0, 2):
                print({(pid == os.getpid(), n) for pid, n in DataLoader(Pids(None), None, num_workers=count)})
    """
    assert succeed("run", write("train.py", code, TRAIN)).out == "{(True, 0)}\n{(False, 2)}\n"


@needs_torch
def test_a_script_with_no_main_guard_runs_once():
    assert succeed("run", write("train.py", "train(3); print('done')", TRAIN)).out == "done\n"


@needs_torch
def test_spawned_processes_are_on_runflat_too():
    code = "if __name__ == '__main__': torch.multiprocessing.spawn(train, nprocs=2)"
    succeed("run", "--quarantine", "failed", write("train.py", code, TRAIN))
    assert quarantined() == [(0, "crash"), (1, "crash")]


@needs_torch
@pytest.mark.parametrize("first", ["torchrun", "runflat"])
def test_torchrun_collects_from_all_ranks(first, monkeypatch):
    monkeypatch.setenv("RES_OPTIONS", "attempts:0")  # or PyTorch's store asks the name server about 127.0.0.1
    loopback = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", *loopback]
    run = ["-m", "runflat", "run", "--quarantine", "failed"]
    script = write("train.py", "if __name__ == '__main__': train(int(os.environ['RANK']))", TRAIN)
    succeed(*(torchrun + run if first == "torchrun" else run + torchrun), script, program=[sys.executable])
    assert quarantined() == [(0, "crash"), (1, "crash")]


@needs_torch
def test_on_error_reaches_the_processes_that_the_program_starts():
    write("child.py", "import torch; list(torch.utils.data.DataLoader([0, None, 2]))")
    script = write("parent.py", "import subprocess, sys; sys.exit(subprocess.call([sys.executable, 'child.py']))")
    ended = runflat("run", "--on-error", "raise", script)
    assert ended.code == 1
    assert "SampleError: sample 1" in ended.errors
