"""Arguments that DataLoader refuses."""

import sys

import numpy as np
import pytest
from faulty import Numbered, keep

from runflat import ChainError, DataLoader
from runflat import transforms as T

BAD_VALUES = {
    "batch_size": [0, 2.0, True, None],
    "num_workers": [-1, "2"],
    "seed": [-1, 0.5],
    "prefetch": [0],
    "on_error": ["ignore"],
    "max_failures": [-1, 1.5, float("nan"), True, None],
    "sample_timeout": [0, -1, "60", float("nan")],
    "output": ["tensorflow"],
    "start_method": ["thread"],
    "collate_fn": ["stack"],
    "worker_init_fn": [3],
    "sampler": [3],
    "batch_sampler": [3],
    "ragged": [1],
}


@pytest.mark.parametrize(("name", "value"), [(name, value) for name in BAD_VALUES for value in BAD_VALUES[name]])
def test_bad_value_is_refused_by_name(name, value):
    with pytest.raises((TypeError, ValueError)) as caught:
        DataLoader(Numbered(4), **{name: value})
    assert name in str(caught.value)
    assert repr(value) in str(caught.value)


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": [0], "shuffle": True},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"batch_sampler": [[0]], "shuffle": True},
        {"batch_sampler": [[0]], "sampler": [0]},
        {"batch_sampler": [[0]], "drop_last": True},
        {"collate_fn": keep, "ragged": ["x"]},
    ],
    ids=" and ".join,
)
def test_argument_that_would_do_nothing_is_refused(options):
    with pytest.raises(ValueError, match=" takes over the job of ".join(options)):
        DataLoader(Numbered(4), **options)


@pytest.mark.parametrize("dataset", ["train/", None, list], ids=["path", "none", "class"])
def test_dataset_must_have_a_length_and_items(dataset):
    with pytest.raises(TypeError, match="__len__ and __getitem__"):
        DataLoader(dataset)


def test_bad_chain_is_refused_when_the_loader_is_built():
    with pytest.raises(ChainError):
        DataLoader(Numbered(4), transform=[T.Resize(4), T.Decode()])
    with pytest.raises(TypeError, match="callable"):
        DataLoader(Numbered(4), transform=[keep, "flip"])


def test_missing_framework_is_reported_when_the_loader_is_built(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ImportError, match='output="jax" needs jax'):
        DataLoader(Numbered(4), output="jax")


def test_numpy_numbers_are_accepted(make_loader):
    loader = make_loader(Numbered(4), np.int64(2), seed=np.uint8(1), max_failures=np.int32(0), sample_timeout=None)
    assert len(list(loader)) == 2


def test_negative_epoch_is_refused(make_loader):
    with pytest.raises(ValueError, match="epoch"):
        make_loader(Numbered(4)).set_epoch(-1)
