"""Arguments that DataLoader refuses."""

import copy
import os
import pickle
import sys

import numpy as np
import pytest
from faulty import Numbered, keep
from pictures import encoded, photo
from PIL import Image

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


def test_an_assigned_attribute_is_checked_and_holds_from_the_next_pass(make_loader):
    loader = make_loader(range(8), 4)
    batches = iter(loader)
    with pytest.raises(ValueError, match="batch_size must be"):
        loader.batch_size = 0
    loader.batch_size = 2
    assert [len(batch) for batch in (*batches, *loader)] == [4, 4, 2, 2, 2, 2]
    loader.shuffle, loader.sampler = True, [0]
    with pytest.raises(ValueError, match="Leave one"):
        iter(loader)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_has_settings_and_stats_of_its_own(make_loader, duplicate):
    loader = make_loader(range(8), 4)
    other = duplicate(loader)
    other.dataset = range(20)
    list(loader), list(other)
    assert (loader.stats().delivered, other.stats().delivered) == (8, 20)


def test_no_pass_is_running_in_a_pickled_loader(make_loader):
    loader = make_loader(range(8), 4)
    next(batches := iter(loader))
    other = pickle.loads(pickle.dumps(loader))
    other.set_epoch(5)
    assert [each.state_dict()["epoch"] for each in (loader, other)] == [0, 5]
    assert len(list(batches)) == 1


def test_folders_are_where_they_were_named_and_are_made_at_the_first_pass(make_loader, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loader = make_loader([{"image": encoded(photo())}], transform=T.Decode(), cache="kept", quarantine_dir="bad")
    (tmp_path / "run").mkdir()
    monkeypatch.chdir(tmp_path / "run")
    assert os.listdir(tmp_path) == ["run"]
    list(loader)
    assert sorted(os.listdir(tmp_path)) == ["bad", "kept", "run"]


def test_each_of_pytorchs_arguments_is_told_its_replacement():
    with pytest.raises(
        TypeError, match=r"(?s)pin_memory: .*device=.*prefetch=.*generator: pass seed=.*sample_timeout="
    ):
        DataLoader(Numbered(4), pin_memory=True, prefetch_factor=2, generator=None, timeout=5)


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic"])
def test_a_pillow_filter_is_told_its_name(name):
    with pytest.raises(ValueError, match=f'pass interpolation="{name}"'):
        T.Resize(40, getattr(Image, name.upper()))
