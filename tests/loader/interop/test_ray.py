"""The loader on a real Ray cluster, whose nodes are all on this machine."""

import multiprocessing
import os
import threading

import numpy as np
import psutil
import pytest
from epochs import all_but, as_bytes, blamed, indices, is_intact, run_epoch
from faulty import LARGE, SHORT_TIMEOUT, At, Numbered, Once, Raises, Visits, hold_the_gil, segfault
from heaps import own_heap  # noqa: F401
from pictures import jpeg, photo
from ray_guard import loopback_only
from trainers import run_trainer

from runflat import transforms as T
from runflat.workers import Segment, WorkerError

pytestmark = pytest.mark.slow

# So that a dead node is declared dead in seconds.
HEALTH = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 4}


@pytest.fixture(scope="module")
def cluster():
    """The head, with two CPUs. Tests add the other node."""
    ray = pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    with loopback_only():
        cluster = Cluster()
        try:
            cluster.add_node(num_cpus=2, include_dashboard=False, _system_config=HEALTH)
            ray.init(cluster.address)
            yield cluster
        finally:
            started = psutil.Process().children(recursive=True)
            ray.shutdown()
            cluster.shutdown()
            psutil.wait_procs(started, timeout=2)


@pytest.fixture(autouse=True)
def no_leftover_processes(cluster):
    """Ray keeps idle processes as it likes, so here only the loader's own count."""
    yield
    assert not [process for process in psutil.Process().children(recursive=True) if is_ours(process)]


def is_ours(process):
    try:
        return "runflat.workers" in " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def on_ray(no_leftover_processes):
    from runflat.interop.ray import DataLoader

    loaders = []

    def make(*arguments, **options):
        loaders.append(DataLoader(*arguments, **{"seed": 0, "num_workers": 2} | options))
        return loaders[-1]

    yield make
    for loader in loaders:
        loader.close()


@pytest.fixture
def second_node(cluster):
    node = cluster.add_node(num_cpus=1, resources={"second": 1})
    yield node
    if node in cluster.worker_nodes:
        cluster.remove_node(node, allow_graceful=False)


def test_lost_node_costs_no_sample_and_a_segfault_costs_one(cluster, second_node, on_ray, make_loader, tmp_path):
    raylet = second_node.all_processes["raylet"][0].process.pid
    visits, armed, stuck = Visits(tmp_path / "visits"), tmp_path / "armed", tmp_path / "stuck"
    os.mkfifo(stuck)

    def noise(sample):
        if any(parent.pid == raylet for parent in psutil.Process().parents()):
            visits(sample)
            # A pass begins by giving each actor two batches. Hold the second until the node is killed.
            if armed.exists() and len(visits.indices()) > 5:
                stuck.write_text("!")
                threading.Event().wait()
        return sample | {"x": sample["x"] + np.random.rand()}

    def kill_node():
        stuck.read_text()
        cluster.remove_node(second_node, allow_graceful=False)

    dataset = Numbered(96, shape=LARGE)
    options = {"transform": noise, "shuffle": True, "num_workers": 2, "prefetch": 4}
    loader = on_ray(dataset, 4, workers_per_actor=1, **options)
    while not visits.indices():  # until both nodes take part
        run_epoch(loader)

    dataset.fault = At({41: segfault})
    loader.set_epoch(1000)
    visits.path.write_text("")
    armed.touch()
    killer = threading.Thread(target=kill_node, daemon=True)
    killer.start()
    batches = run_epoch(loader)
    killer.join()

    local = make_loader(dataset, 4, **options)
    local.set_epoch(1000)
    assert as_bytes(batches) == as_bytes(local)
    assert sorted(indices(batches)) == all_but(96, 41)
    assert blamed(loader) == [(41, "crash")]


def test_with_no_node_left_it_says_so_and_a_new_node_serves(cluster, second_node, on_ray):
    loader = on_ray(Numbered(64), 2, num_workers=1, actor_options={"resources": {"second": 1}})
    epoch = iter(loader)
    batches = [next(epoch)]
    cluster.remove_node(second_node, allow_graceful=False)
    spare = cluster.add_node(num_cpus=1, resources={"second": 1})
    try:
        assert indices([*batches, *epoch]) == all_but(64)
        assert not blamed(loader)
    finally:
        cluster.remove_node(spare, allow_graceful=False)
    with pytest.raises(WorkerError, match=r"No Ray node has had room for workers for 0\.5 s"):
        list(on_ray(Numbered(4), actor_options={"resources": {"second": 1}}, node_timeout=0.5))


def test_lost_actor_is_placed_again(on_ray, tmp_path):
    def kill_actor(sample):
        psutil.Process().parent().parent().kill()  # worker, template, actor
        threading.Event().wait()

    loader = on_ray(Numbered(16, {9: Once(tmp_path / "once", kill_actor)}), 2, workers_per_actor=2)
    assert indices(run_epoch(loader)) == all_but(16)
    assert not blamed(loader)
    assert loader.stats().restarts == 2


def test_hang_costs_one_sample(on_ray):
    loader = on_ray(Numbered(24, {5: hold_the_gil}), 4, sample_timeout=SHORT_TIMEOUT)
    assert indices(run_epoch(loader)) == all_but(24, 5)
    assert blamed(loader) == [(5, "timeout")]


def test_job_is_loaded_once_for_each_change(on_ray, tmp_path):
    log = tmp_path / "starts"

    def note_start(worker):
        with log.open("a") as file:
            file.write(str(worker))

    dataset = Numbered(8)
    loader = on_ray(dataset, 4, num_workers=1, worker_init_fn=note_start)
    assert as_bytes(loader) == as_bytes(loader)
    assert log.read_text() == "0"
    dataset.shape = (5,)
    assert next(iter(loader))["x"].shape == (4, 5)
    assert log.read_text() == "00"


def test_change_of_the_environment_is_not_sent(on_ray, tmp_path, monkeypatch):
    starts = Visits(tmp_path / "starts")
    options = {"transform": lambda _: os.getenv("TOKEN", "none"), "worker_init_fn": lambda at: starts({"index": at})}
    loader = on_ray([0], num_workers=1, start_method="forkserver", **options)
    for token in ("first", "second"):
        monkeypatch.setenv("TOKEN", token)
        assert run_epoch(loader) == [["none"]]
    assert len(starts.pids()) == 1


def test_shared_value_is_refused_by_name(on_ray):
    dataset = Numbered(4)
    dataset.epoch = multiprocessing.RawValue("i")
    with pytest.raises(WorkerError, match=r"dataset\.epoch .* Ray cannot share"):
        list(on_ray(dataset, num_workers=1, start_method="forkserver"))


def test_memmap_reaches_the_node_as_the_trainer_sees_it(on_ray, tmp_path):
    for value in (1, 2):
        np.save(tmp_path / f"{value}.npy", np.full(4, value))
    loader = on_ray(np.load(tmp_path / "1.npy", mmap_mode="r"), 4, num_workers=1, start_method="forkserver")
    assert next(iter(loader)).tolist() == [1] * 4
    os.replace(tmp_path / "2.npy", tmp_path / "1.npy")
    assert next(iter(loader)).tolist() == [1] * 4


def test_break_and_overlapping_passes(on_ray):
    loader = on_ray(Numbered(40), 2)
    for _ in loader:
        break
    pairs = list(zip(loader, loader, strict=True))
    assert indices(pair[0] for pair in pairs) == indices(pair[1] for pair in pairs) == all_but(40)


def test_stream(on_ray, make_loader):
    items = [{"index": index, "x": np.full(LARGE, index, np.float32)} for index in range(40)]
    options = {"transform": At({3: segfault, 7: Raises(ValueError)}), "max_failures": 0.5, "num_workers": 2}
    loader = on_ray(iter(items), 4, **options)
    assert as_bytes(run_epoch(loader)) == as_bytes(make_loader(iter(items), 4, **options))
    assert blamed(loader) == [(3, "crash"), (7, "error")]


def test_batches_are_writable_and_outlive_the_loader(on_ray):
    with on_ray(Numbered(48, shape=LARGE), 2) as loader:
        batches = list(loader)
    assert all(map(is_intact, batches))
    assert all(array.flags.writeable for batch in batches for array in batch.values())


def test_classes_come_back_as_the_trainers_and_segments_reach_the_node(on_ray):
    class Box:
        def __init__(self, value):
            self.value = value

    segment = Segment(2)
    segment.write(b"ab", 0)
    loader = on_ray([0, 1], 2, collate_fn=lambda samples: Box(segment.mapping()[:2]))
    (batch,) = loader
    assert type(batch) is Box
    assert batch.value == b"ab"


def test_set_up_fault_raises_and_blames_no_sample(on_ray):
    loader = on_ray(Numbered(8), worker_init_fn=Raises(KeyError, "no such device"))
    with pytest.raises(WorkerError, match="no such device"):
        list(loader)
    assert not blamed(loader)


@pytest.mark.parametrize(
    "options", [{"start_method": "fork"}, {"workers_per_actor": 0}, {"address": 6379}, {"actor_options": 1}]
)
def test_bad_argument_is_named(on_ray, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        on_ray(Numbered(8), **options)


def test_shard_and_resume(on_ray, make_loader):
    options = {"shuffle": True, "shard": (1, 2), "with_info": True}
    expected = [info.indices for _, info in make_loader(Numbered(40), 4, **options)]
    with on_ray(Numbered(40), 4, **options) as stopped:
        batches = iter(stopped)
        before = [next(batches)[1].indices for _ in range(2)]
        state = stopped.state_dict()
    resumed = on_ray(Numbered(40), 4, num_workers=1, **options)
    resumed.load_state_dict(state)
    assert before + [info.indices for _, info in resumed] == expected


def test_a_rank_with_a_cache_in_memory(on_ray, make_loader):
    samples = [{"image": jpeg(photo(seed=seed))} for seed in range(8)]
    options = {"transform": T.Decode(), "cache": "memory", "shard": (1, 2)}
    loader = on_ray(samples, 2, **options)
    assert as_bytes(loader) == as_bytes(loader) == as_bytes(make_loader(samples, 2, **options))
    assert loader.stats().cache_hits == 4


def test_a_process_connects_by_address(cluster):
    code = """
        import sys, ray
        from ray_guard import loopback_only
        from runflat.interop.ray import DataLoader

        with loopback_only():
            with DataLoader(range(8), 4, address=sys.argv[1], num_workers=1) as loader:
                print("got", [batch.tolist() for batch in loader])
            assert not ray.is_initialized()
    """
    assert "got [[0, 1, 2, 3], [4, 5, 6, 7]]" in run_trainer(code, cluster.address)[0]
