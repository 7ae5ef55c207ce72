"""The default number of workers, and free memory, under affinity masks and cgroups."""

import os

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
    return DataLoader([0]).num_workers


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
