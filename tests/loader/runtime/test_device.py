"""Batches on a device. CUDA is a mock here; torch's "cpu" and "meta" and JAX's CPU devices are real."""

import contextlib
import os
import signal
import threading
import types

import numpy as np
import pytest
from epochs import indices, is_intact
from faulty import LARGE, Numbered, fail, segfault, wait_until
from trainers import finish, needs, python

from runflat import DataLoader
from runflat.workers import Pool

COPIER = "runflat-background"


def is_copying():
    return COPIER in [thread.name for thread in threading.enumerate()]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def on_move(torch, monkeypatch):
    """Has a function called with the number of each batch of one that is moved, and then makes a real copy."""

    def install(function):
        def to(tensor, device):
            if tensor.ndim == 1:
                function(int(tensor[0]))
            return tensor.clone()

        monkeypatch.setattr(torch.Tensor, "to", to)

    return install


@pytest.fixture
def quick_workers(monkeypatch):
    """Workers that have finished all their tasks whenever the loop asks for a batch."""
    wait = Pool.wait
    monkeypatch.setattr(Pool, "wait", lambda pool, tickets, **_: [wait(pool, [each])[0] for each in tickets])


@pytest.mark.parametrize("output", ["numpy", "paddle"])
def test_a_device_needs_torch_or_jax(output):
    with pytest.raises(ValueError, match=f'device needs output="torch" or "jax", but output is "{output}"'):
        DataLoader([1], output=output, device="cuda")


@pytest.mark.parametrize(("device", "problem"), [("gpu", "must be such as"), ("cuda:99", "CUDA devices")])
def test_a_device_that_torch_lacks_is_refused(torch, device, problem):
    with pytest.raises(ValueError, match=problem):
        DataLoader([1], output="torch", device=device)


def test_every_tensor_is_moved(torch, make_loader, num_workers):
    sample = {"x": np.ones(3), "half": torch.ones(2, dtype=torch.bfloat16), "boxes": np.zeros((2, 4)), "path": "a"}
    for batch in make_loader([sample] * 4, 2, output="torch", device="meta", num_workers=num_workers):
        assert [each.device.type for each in (batch["x"], batch["half"], *batch["boxes"])] == ["meta"] * 4
        assert batch["path"] == ["a", "a"]


@pytest.mark.slow
@pytest.mark.parametrize("ordered", [True, False])
def test_batches_stay_intact_among_failures(torch, make_loader, ordered):
    dataset = Numbered(120, {7: fail, 30: segfault}, LARGE)
    batches = list(make_loader(dataset, 2, output="torch", device="cpu", num_workers=2, ordered=ordered))
    assert sorted(indices(batches)) == [index for index in range(120) if index not in (7, 30)]
    assert all(map(is_intact, batches))


def test_the_next_batch_is_copied_during_the_step_and_not_counted(make_loader, on_move, quick_workers):
    moved = []
    on_move(lambda number: moved.append((number, threading.current_thread().name)))
    loader = make_loader(Numbered(5), output="torch", device="cpu", num_workers=1, prefetch=3)
    batches = iter(loader)
    for step in range(5):
        assert indices([next(batches)]) == [step]
        wait_until(lambda: len(moved) == min(step + 2, 5))  # noqa: B023
        assert loader.state_dict()["step"] == loader.stats().delivered == step + 1
    assert moved == [(number, COPIER) for number in range(5)]
    assert not is_copying()


def test_a_slab_is_kept_until_its_copy_has_ended(make_loader, on_move, quick_workers):
    may_go_on = threading.Event()
    on_move(lambda number: number == 1 and may_go_on.wait())
    loader = make_loader(
        Numbered(12, shape=LARGE), output="torch", device="cpu", num_workers=1, prefetch=2, persistent_workers=True
    )
    batches = iter(loader)
    loader.device = None
    other = iter(loader)  # a whole pass on the same slabs
    next(batches)
    assert all(map(is_intact, other))
    may_go_on.set()
    assert is_intact(batch := next(batches))
    assert indices([batch]) == [1]


def test_an_error_of_the_copy_comes_at_its_batch(make_loader, on_move, quick_workers):
    on_move(lambda number: number == 2 and fail(None))
    loader = make_loader(Numbered(6), output="torch", device="cpu", num_workers=1, prefetch=3)
    batches = iter(loader)
    assert indices([next(batches), next(batches)]) == [0, 1]
    with pytest.raises(ValueError, match="a bad sample"):
        next(batches)
    assert (loader.state_dict()["step"], loader.stats().delivered, is_copying()) == (2, 2, False)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["break", "close", "Ctrl-C", "fork"])
def test_the_thread_ends(make_loader, on_move, monkeypatch, ending):
    has_returned = threading.Event()

    def interrupt(number):
        if ending == "Ctrl-C" and number == 1:
            has_returned.wait()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    on_move(interrupt)
    loader = make_loader(Numbered(9), output="torch", device="cpu", num_workers=1)
    batches = iter(loader)
    next(batches)
    assert is_copying()
    if ending == "fork":
        at_forks, fork = [], os.fork
        monkeypatch.setattr(os, "fork", lambda: at_forks.append(is_copying()) or fork())
        next(iter(loader))
        assert (at_forks, indices(batches)) == ([False], list(range(1, 9)))
    elif ending == "Ctrl-C":
        with pytest.raises(KeyboardInterrupt):
            has_returned.set() or next(batches)
    elif ending == "close":
        loader.close()
    if ending in ("break", "Ctrl-C"):
        del batches
    assert not is_copying()


def test_cuda_is_fed_from_pinned_memory_on_a_side_stream(torch, make_loader, monkeypatch):
    calls, state = [], threading.local()

    def note(*call):
        calls.append((threading.current_thread().name == COPIER, *call))

    @contextlib.contextmanager
    def setting(name, value):
        setattr(state, name, value)
        yield
        setattr(state, name, None)

    def to(tensor, device, non_blocking):
        note("to", tensor.tolist(), str(device), non_blocking, str(state.device), state.stream is side)
        return tensor + 10

    side = types.SimpleNamespace(record_event=lambda: note("record_event") or "copied")
    loops = types.SimpleNamespace(wait_event=lambda event: note("wait_event", event))
    cuda = {
        "device_count": lambda: 4,
        "current_device": lambda: 3 * (threading.current_thread() is threading.main_thread()),
        "Stream": lambda device: side,
        "device": lambda device: setting("device", device),
        "stream": lambda stream: setting("stream", stream),
        "current_stream": lambda device: loops,
    }
    for name, function in cuda.items():
        monkeypatch.setattr(torch.cuda, name, function)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor + 1)
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, on: note("record", tensor.tolist(), on is loops))
    (batch,) = make_loader([100], output="torch", device="cuda", num_workers=1)
    assert batch.tolist() == [111]
    assert calls == [
        (True, "to", [101], "cuda:3", True, "cuda:3", True),
        (True, "record_event"),
        (False, "wait_event", "copied"),
        (False, "record", [111], True),
    ]


def check_jax():
    import jax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    devices = jax.devices()
    split = NamedSharding(Mesh(np.array(devices), ("rows",)), PartitionSpec("rows"))
    options = {"output": "jax", "num_workers": 2, "start_method": "forkserver"}
    with DataLoader(Numbered(162, shape=LARGE), 4, device=devices[2], **options) as loader:
        batches = list(loader)
        assert {device for batch in batches for array in batch.values() for device in array.devices()} == {devices[2]}
        loader.device, loader.drop_last = split, True
        batches += list(loader)
        shards = batches[-1]["index"].addressable_shards
        assert [(each.device, each.data.tolist()) for each in shards] == [(devices[at], [156 + at]) for at in range(4)]
        loader.drop_last = False
        with pytest.raises(ValueError, match=r"shape \(2,\), which device=.* cannot split evenly.*drop_last=True"):
            batches.extend(loader)
        assert loader.state_dict()["step"] == 40
    assert indices(batches) == [*range(162), *range(160), *range(160)]
    assert all(map(is_intact, batches))
    with pytest.raises(ValueError, match=r"one of jax\.devices"):
        DataLoader([1], output="jax", device="cpu")
    two_axes = NamedSharding(split.mesh, PartitionSpec(None, "rows"))
    with pytest.raises(ValueError, match="cannot split evenly"):
        list(DataLoader([1] * 4, 4, output="jax", device=two_axes, num_workers=0))


@pytest.mark.slow
def test_jax_takes_a_device_or_a_sharding():
    needs("jax")
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
    with python("-c", "import test_device; test_device.check_jax()", **flags) as process:
        finish(process)
