"""The default number of workers, and free memory, under affinity masks and cgroups."""

import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from runflat import DataLoader
from runflat.workers import available_memory, resources


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up a machine with these CPUs in the mask, this /proc/self/cgroup and these files in /sys/fs/cgroup."""

    def set_up(cpus=64, membership="", files=None):
        monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: list(range(cpus)), raising=False)
        monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
        monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
        for name, text in {"membership": membership, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.delenv("LOCAL_WORLD_SIZE", raising=False)
    return set_up


def default_workers():
    return DataLoader([0], shard=False).num_workers


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_real_affinity_mask_limits_the_workers():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(before)])
    try:
        assert default_workers() == 1
    finally:
        os.sched_setaffinity(0, before)


def version_1(quota):
    return {"cpu,cpuacct/cpu.cfs_quota_us": quota, "cpu,cpuacct/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("cpus", "membership", "files", "expected"),
    [
        pytest.param(6, "", {}, 6, id="no cgroup"),
        pytest.param(256, "", {}, 16, id="the cap"),
        pytest.param(6, "0::/", {"cpu.max": "max 100000"}, 6, id="no quota"),
        pytest.param(64, "0::/", {"cpu.max": "250000 100000"}, 3, id="a quota"),
        pytest.param(64, "0::/", {"cpu.max": "10000 100000"}, 1, id="less than one CPU"),
        pytest.param(2, "0::/", {"cpu.max": "800000 100000"}, 2, id="a mask below the quota"),
        pytest.param(64, "0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, 4, id="a parent's"),
        pytest.param(64, "4:memory:/x\n2:cpu,cpuacct:/docker/x", version_1("500000"), 5, id="version 1"),
        pytest.param(6, "2:cpu,cpuacct:/", version_1("-1"), 6, id="version 1 with no quota"),
    ],
)
def test_default_workers_follow_the_mask_and_the_quota(machine, cpus, membership, files, expected):
    machine(cpus, membership, files)
    assert default_workers() == expected


@pytest.mark.parametrize(("ranks", "expected"), [("4", 3), ("32", 1), ("0", 12), ("", 12)])
def test_local_ranks_share_the_cpus(machine, monkeypatch, ranks, expected):
    machine(12)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    assert default_workers() == expected


@pytest.fixture
def family(machine, monkeypatch):
    """Sets up this process and those above it, each as its number of CPUs and its environment at its start."""

    class Process:
        def __init__(self, line):
            (self.cpus, self.variables), *self.above = line

        def cpu_affinity(self):
            return list(range(self.cpus))

        def environ(self):
            if self.variables is None:
                raise psutil.AccessDenied
            return self.variables

        def parent(self):
            return Process(self.above) if self.above else None

    def set_up(variables, line, files=None):
        machine(membership="0::/", files=files)
        monkeypatch.setattr(resources, "psutil", SimpleNamespace(Process=lambda: Process(line), Error=psutil.Error))
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_up


TORCHRUN = {"RANK": "1", "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "4"}
LIGHTNING = {"LOCAL_RANK": "0", "NODE_RANK": "0", "WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1"}
SRUN = {"SLURM_STEP_ID": "0", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_TASKS_PER_NODE": "4"}
ONE_TASK = SRUN | {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1", "SLURM_STEP_TASKS_PER_NODE": "1"}


@pytest.mark.parametrize(
    ("variables", "line", "expected"),
    [
        pytest.param(TORCHRUN, [(32, TORCHRUN), (32, {})], 8, id="not pinned"),
        pytest.param(TORCHRUN, [(8, TORCHRUN), (32, {})], 8, id="pinned"),
        pytest.param(TORCHRUN, [(2, TORCHRUN), (32, {})], 2, id="pinned to less than a share"),
        pytest.param(TORCHRUN, [(16, TORCHRUN), (32, {})], 8, id="two ranks to a socket"),
        pytest.param(TORCHRUN, [(8, TORCHRUN), (8, TORCHRUN), (32, {})], 8, id="pinned, below a script"),
        pytest.param(TORCHRUN, [(8, TORCHRUN), (8, {}), (32, {})], 2, id="one mask for all"),
        pytest.param(TORCHRUN | ONE_TASK, [(8, TORCHRUN), (8, ONE_TASK), (32, None)], 2, id="torchrun below srun"),
        pytest.param(LIGHTNING, [(8, {}), (32, {})], 2, id="Lightning's first rank is the launcher"),
        pytest.param(LIGHTNING, [(8, LIGHTNING), (8, {}), (32, {})], 2, id="Lightning's other ranks"),
        pytest.param(SRUN, [(8, SRUN), (32, None)], 8, id="pinned by srun"),
        pytest.param(SRUN | {"SLURM_CPUS_ON_NODE": "8"}, [(8, SRUN), (32, None)], 2, id="one allocation for all"),
    ],
)
def test_each_rank_takes_its_share_of_the_launchers_cpus(family, variables, line, expected):
    family(variables, line)
    assert default_workers() == expected


def test_pinned_ranks_still_divide_a_quota(family):
    family(TORCHRUN, [(8, TORCHRUN), (32, {})], {"cpu.max": "1200000 100000"})
    assert default_workers() == 3


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_a_real_rank_counts_its_launchers_cpus():
    code = (
        "import os; from runflat.workers import resources;"
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(resources._launcher_cpus(['RANK']))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | TORCHRUN)
    assert int(output) == len(os.sched_getaffinity(0))


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "1000", "memory.stat": "anon 300\nfile 600\nshmem 100"}),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "1000", "memory/memory.stat": "total_rss 400\ncache 600"}),
    ],
)
def test_free_memory_is_the_cgroups_limit_less_what_it_cannot_give_up(machine, membership, files):
    machine(membership=membership, files=files)
    assert available_memory() == 600
