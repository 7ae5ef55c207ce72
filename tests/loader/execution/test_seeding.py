"""Same seed, same bytes: for every generator that a dataset or a step may draw from."""

import random
import types

import drawing
import numpy as np
import pytest
from epochs import as_bytes
from faulty import At, Numbered, Visits, add_noise, fail
from trainers import run_trainer

from runflat import DataLoader
from runflat import transforms as T


class LazySlot:
    __slots__ = ["rng"]

    def __call__(self, sample):
        if not hasattr(self, "rng"):
            self.rng = np.random.default_rng()
        return {"lazy": self.rng.random()}


def two_epochs(dataset, batch_size=4, *, seed=0, **options):
    with DataLoader(dataset, batch_size, seed=seed, on_error="raise", **options) as loader:
        return [*loader, *loader]


def check_draws(make_step, size=48):
    """Each field of the step's result must differ from sample to sample, and depend on the seed alone."""
    inline = two_epochs(range(size), transform=make_step(), num_workers=0)
    reseeded = two_epochs(range(size), transform=make_step(), num_workers=0, seed=1)
    in_workers = two_epochs(range(size), transform=make_step(), num_workers=2)
    for name in inline[0]:
        draws = [row.tobytes() for batch in inline + reseeded for row in batch[name]]
        assert len(set(draws)) == 4 * size, name
        assert draws[: 2 * size] == [row.tobytes() for batch in in_workers for row in batch[name]], name


def test_global_generators_repeat_with_the_seed():
    check_draws(lambda: lambda _: {"random": random.gauss(0, 1), "numpy": np.random.standard_normal()})


def test_owned_and_module_level_generators_repeat_with_the_seed():
    check_draws(drawing.Owner)


def test_generator_in_a_closure_repeats_with_the_seed():
    def make_step():
        rng, draw = np.random.default_rng(), random.Random().random
        return lambda _: {"generator": rng.random(), "method": draw()}

    check_draws(make_step)


def test_generator_made_on_first_use_is_seeded_from_the_next_sample():
    inline, forked = (two_epochs(range(12), transform=drawing.Lazy(), num_workers=count) for count in (0, 1))
    draws = [np.concatenate([batch["lazy"] for batch in run]).reshape(2, 12)[:, 1:] for run in (inline, forked)]
    assert draws[0].tolist() == draws[1].tolist()
    assert len(np.unique(draws)) == 22


@pytest.mark.slow
@pytest.mark.parametrize("holder", [list, tuple, dict, "objects"])
def test_generator_far_down_a_long_container_repeats_with_the_seed(holder):
    def make_step():
        if holder == "objects":
            held = [types.SimpleNamespace(rng=None) for _ in range(999)] + [types.SimpleNamespace(rng=random.Random())]
            return lambda _: {"draw": held[999].rng.random()}
        items = [*["text"] * 999, np.random.default_rng()]
        held = dict(enumerate(items)) if holder is dict else holder(items)
        return lambda _: {"draw": held[999].random()}

    check_draws(make_step)


def test_user_code_runs_once_whenever_it_first_draws(make_loader, num_workers, tmp_path):
    visits, lazy = Visits(tmp_path / "visits"), drawing.Lazy()

    def collate(samples):
        if samples[0]["index"] == 160:
            np.random.random(), lazy(None)
        return [visits(sample) for sample in samples]

    list(make_loader(Numbered(200), 2, collate_fn=collate, num_workers=num_workers))
    assert sorted(visits.indices()) == list(range(200))


@pytest.mark.parametrize("home", ["attribute", "slot", "dict", "closure"])
def test_generator_made_in_a_later_batch_is_seeded_from_the_next(home):
    def make_step():
        held, rng = {"attribute": drawing.Lazy(), "slot": LazySlot()}, None

        def draw():
            nonlocal rng
            if home == "closure":
                rng = rng or np.random.default_rng()
                return rng.random()
            return held.setdefault(home, random.Random()).random() if home == "dict" else held[home](None)["lazy"]

        return lambda index: draw() if index >= 40 else 0.0

    inline, in_workers = (two_epochs(range(60), transform=make_step(), num_workers=count) for count in (0, 1))
    assert np.reshape(inline, (2, 60))[:, 44:].tolist() == np.reshape(in_workers, (2, 60))[:, 44:].tolist()
    assert len(np.unique(inline)) == 1 + 2 * 20


def test_generators_of_a_script_repeat_with_the_seed():
    run_trainer("""
        from random import random, uniform
        from numpy.random import rand
        from test_seeding import check_draws

        rng = np.random.default_rng()

        def step(_):
            return {"random": random(), "uniform": uniform(0, 1), "rand": rand(), "rng": rng.random()}

        check_draws(lambda: step)
    """)


def test_generator_first_drawn_from_late_in_the_epoch_is_seeded():
    def step(index):
        late = index >= 200 and index % 7 == 0
        return {"draws": np.array([random.random(), np.random.random(), rng.random()] if late else [0.0] * 3)}

    rng = np.random.default_rng()
    runs = [
        two_epochs(range(240), size, transform=step, num_workers=count) for size, count in [(240, 0), (4, 0), (4, 2)]
    ]
    draws = [np.concatenate([batch["draws"] for batch in run]) for run in runs]
    assert draws[0].tobytes() == draws[1].tobytes() == draws[2].tobytes()
    assert len(np.unique(draws[0])) == 1 + 2 * 6 * 3


def test_built_in_and_batch_steps_repeat_with_the_seed():
    def mix(samples):
        return [{**sample, "weight": np.random.random()} for sample in samples]

    dataset = [{"image": np.arange(32 * 32 * 3).reshape(32, 32, 3).astype(np.uint8)}] * 8
    steps = {"transform": [T.RandomResizedCrop(8), T.RandomHorizontalFlip()], "batch_transform": mix}
    inline = two_epochs(dataset, num_workers=0, **steps)
    assert as_bytes(inline) == as_bytes(two_epochs(dataset, num_workers=2, **steps))
    assert len({weight for batch in inline for weight in batch["weight"]}) == 16


def test_draws_do_not_depend_on_batch_size_or_on_failures(make_loader):
    def draws(batch_size, faults):
        loader = make_loader(Numbered(12), batch_size, transform=[add_noise, At(faults)], shuffle=True)
        return {at: row.tolist() for batch in loader for at, row in zip(batch["index"], batch["noise"], strict=True)}

    assert draws(5, {3: fail}).items() < draws(2, {}).items()


def test_callers_generators_are_left_alone(make_loader, num_workers):
    step = drawing.Owner()

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2:], step.states()

    before = states()
    steps = [add_noise, At({3: fail}), step]
    for _ in make_loader(Numbered(80), 4, transform=steps, shuffle=True, num_workers=num_workers):
        assert states() == before


def test_default_seed_comes_from_numpy():
    def seed(numpy_seed):
        np.random.seed(numpy_seed)
        return DataLoader(Numbered(1)).seed

    assert seed(1) == seed(1) != seed(2)


def test_torch_generators_repeat_with_the_seed_and_are_left_alone():
    torch = pytest.importorskip("torch")
    owned, default = torch.Generator(), torch.default_generator
    before = torch.get_rng_state(), owned.get_state()

    def step(_):
        generators = {"global": None, "owned": owned, "default": default}
        return {name: torch.rand(4, generator=generator) for name, generator in generators.items()}

    check_draws(lambda: step)
    assert torch.equal(before[0], torch.get_rng_state())
    assert torch.equal(before[1], owned.get_state())


@pytest.mark.slow
def test_torch_is_seeded_when_only_a_step_imports_it():
    pytest.importorskip("torch")

    def step(_):
        import torch

        return {"global": torch.rand(4)}

    check_draws(lambda: step)


@pytest.mark.parametrize("seed", [None, 7])
@pytest.mark.slow
def test_albumentations_repeats_with_the_seed(seed):
    A = pytest.importorskip("albumentations")
    image = np.random.default_rng(0).integers(256, size=(24, 24, 3), dtype=np.uint8)

    def make_step():
        inner = A.OneOf([A.RandomBrightnessContrast(p=1), A.RandomGamma(p=1)], p=1)
        chain = A.Compose([A.RandomCrop(16, 16), inner, A.GaussNoise(p=1)], seed=seed)
        return lambda _: chain(image=image)

    check_draws(make_step, size=16)
