"""The default collation, and the samples that do not fit it."""

import collections
import dataclasses

import numpy as np
import pytest
from epochs import all_but, blamed, indices, run_epoch
from faulty import LARGE, Numbered, reshape
from PIL import Image

from runflat import BatchError


@pytest.fixture
def collate(make_loader):
    """The values as one field of one batch, from which no sample may be missing."""

    def run(values, name="value", **options):
        (batch,) = make_loader([{name: value} for value in values], len(values), on_error="raise", **options)
        return batch[name]

    return run


ODDITIES = {
    "shape": (reshape, ["x is float32 (5, 7)", "float32 (2, 3)"]),
    "broadcastable shape": (lambda sample: {**sample, "x": sample["x"][:1]}, ["(1, 3)", "(2, 3)"]),
    "dtype": (lambda sample: {**sample, "x": sample["x"].astype(np.uint8)}, ["x is uint8", "float32"]),
    "missing key": (lambda sample: {"index": sample["index"]}, ["sample lacks 'x'"]),
    "text for a number": (lambda sample: {**sample, "index": "three"}, ["index is text", "a number"]),
}


@pytest.mark.parametrize("oddity", ODDITIES)
@pytest.mark.parametrize("batch_size", [2, 4])
def test_odd_sample_alone_is_a_mismatch(make_loader, oddity, batch_size):
    change, words = ODDITIES[oddity]
    for odd in (0, 4, 7):
        loader = make_loader(Numbered(8, {odd: change}), batch_size)
        assert indices(run_epoch(loader)) == all_but(8, odd)
        assert blamed(loader) == [(odd, "mismatch")]
        assert all(word in loader.quarantine[0].message for word in words)


def test_first_sample_of_a_worker_does_not_set_the_standard(make_loader):
    loader = make_loader(Numbered(12, {0: reshape, 2: reshape}, LARGE), 2, num_workers=2)
    assert indices(run_epoch(loader)) == all_but(12, 0, 2)


def test_nested_field_is_named_in_full(make_loader):
    loader = make_loader([{"target": {"map": np.zeros(3 if at else 4)}} for at in range(3)], 3)
    run_epoch(loader)
    assert loader.quarantine[0].message.startswith("target.map is float64 (4,)")


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (np.zeros(2, np.uint16), np.zeros(2, np.uint8)),
        (np.zeros(2, np.int64), np.full(2, 0.5)),
        (np.array([b"a"]), np.array(["longer"])),
        (np.zeros(2, "f4,f4"), np.zeros(2, [("other", "f4")])),
        ([1, 2], [1, 2, 3]),
    ],
    ids=str,
)
def test_nothing_is_cast_or_cut_to_fit(make_loader, usual, odd):
    loader = make_loader([usual, odd, usual], 3)
    run_epoch(loader)
    assert blamed(loader) == [(1, "mismatch")]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, 0.5, 2.5], np.float64),
        ([0, np.float32(0.1), np.float32(2)], np.float32),
        ([0.1, np.float32(1), np.float32(2)], np.float64),
        ([np.array(1), np.array(0.5), np.array(2)], np.float64),
        ([np.array(True), np.array(7), np.array(False)], np.int64),
        ([np.ones(2, np.float32), np.full(2, 0.1), np.full(2, 0.2)], np.float64),
        ([np.zeros((0, 4)), np.zeros((0, 4), np.int32), np.zeros((0, 4), np.int32)], np.int32),
        ([np.array(["a"]), np.array(["longer"]), np.array(["bc"])], "U6"),
    ],
    ids=str,
)
def test_ordinary_differences_are_batched_without_loss(collate, values, dtype):
    batch = collate(values)
    assert batch.dtype == dtype
    assert batch.tolist() == [np.asarray(value).tolist() for value in values]


@pytest.mark.parametrize(
    "values",
    [["a", "longer", ""], [b"a", b"bc"], ["a", None], [2**53 + 1, 0.5], [2**70, 1], [np.array(2**53 + 1), 0.5]],
    ids=str,
)
def test_what_no_array_holds_exactly_stays_a_list(collate, values):
    batch = collate(values)
    assert type(batch) is list
    assert batch == values


@pytest.mark.parametrize("batch_size", [2, 8])
def test_forgotten_resize_is_an_error_that_blames_no_sample(make_loader, num_workers, batch_size):
    loader = make_loader([{"image": np.zeros((at + 1, 4))} for at in range(16)], batch_size, num_workers=num_workers)
    with pytest.raises(BatchError, match=r"Resize, crop or pad.*ragged=\['image'\]"):
        list(loader)
    assert not loader.quarantine


def test_dtypes_and_structure_are_kept(make_loader, num_workers):
    Pair = collections.namedtuple("Pair", "left right")

    @dataclasses.dataclass(frozen=True)
    class Meta:
        size: int
        name: str

    def arrays(at):
        large = np.arange(np.prod(LARGE), dtype=np.float32).reshape(LARGE) + at
        return {
            "uint8": np.full((2, 2), at, np.uint8),
            "bool": np.array([at == 1, True]),
            "float16": np.full(3, at, np.float16),
            "empty": np.zeros((0, 4), np.float32),
            "0-d": np.array(at, np.int16),
            "0-d float": np.array(at, np.float16),
            "scalar": np.uint8(at),
            "reversed": np.arange(at, at + 4)[::-1],
            "large reversed": large[::-1, ::-1],
            "transposed": large.T,
            "read-only": np.broadcast_to(np.float32(at), LARGE),
            "dates": np.array([at], "datetime64[s]"),
        }

    dataset = [(arrays(at), Pair(at, [0.5, True]), Meta(at, "n" * at), Image.new("L", (3, 2), at)) for at in range(3)]
    ((fields, pair, meta, pictures),) = make_loader(dataset, 3, num_workers=num_workers)
    for name, array in fields.items():
        np.testing.assert_array_equal(array, np.stack([arrays(at)[name] for at in range(3)]), name, strict=True)
        assert array.flags.writeable
    assert (type(pair), pair.left.dtype, type(pair.right)) == (Pair, np.int64, list)
    assert [column.dtype for column in pair.right] == [np.float64, bool]
    assert (type(meta), meta.size.tolist(), meta.name) == (Meta, [0, 1, 2], ["", "n", "nn"])
    assert (pictures.dtype, pictures.shape) == (np.uint8, (3, 2, 3))


@pytest.mark.slow
def test_torch_tensors_are_batched(make_loader, num_workers):
    torch = pytest.importorskip("torch")
    dtypes = (torch.uint8, torch.float16, torch.bool, torch.bfloat16)
    dataset = [[*(torch.full((2, 3), at).to(dtype).T for dtype in dtypes), torch.tensor(at)] for at in range(3)]
    (batch,) = make_loader(dataset, 3, output="torch", num_workers=num_workers)
    for got, column in zip(batch, zip(*dataset, strict=True), strict=True):
        torch.testing.assert_close(got, torch.stack(column), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["boxes", "masks", "keypoints"])
def test_per_object_fields_stay_lists_even_if_their_lengths_agree(collate, name):
    for lengths in ([2, 0, 1], [2, 2]):
        batch = collate([np.zeros((length, 4)) for length in lengths], name)
        assert type(batch) is list
        assert [len(array) for array in batch] == lengths


def test_labels_are_per_object_only_beside_objects(make_loader):
    (text,) = make_loader([{"input_ids": np.arange(3), "labels": np.arange(3)}] * 2, 2)
    assert text["labels"].shape == text["input_ids"].shape == (2, 3)
    (photos,) = make_loader([{"target": {"boxes": np.ones((3, 4)), "labels": np.arange(3)}}] * 2, 2)
    assert type(photos["target"]["labels"]) is list


def test_one_number_called_labels_is_stacked(collate):
    assert collate([3, 4], "labels").tolist() == [3, 4]


def test_ragged_takes_a_name_a_path_or_a_position(make_loader, collate):
    assert [row.tolist() for row in collate([[1], [2, 3]], ragged="value")] == [[1], [2, 3]]
    nested = collate([{"a": np.zeros(at), "b": at} for at in (1, 2)], ragged=["value.a"])
    assert ([len(row) for row in nested["a"]], nested["b"].tolist()) == ([1, 2], [1, 2])
    ((rows, labels),) = make_loader([(np.zeros(at), at) for at in (1, 2)], 2, ragged=[0])
    assert ([len(row) for row in rows], labels.tolist()) == ([1, 2], [1, 2])


def test_batch_shares_no_memory_with_the_dataset(make_loader):
    array = np.zeros((2, 4))
    (batch,) = make_loader([{"x": array, "boxes": array, "masks": [array]}])
    assert not any(np.shares_memory(array, got) for got in (batch["x"], batch["boxes"][0], batch["masks"][0][0]))


@pytest.mark.parametrize("transform", [None, lambda sample: sample])
def test_a_counter_keeps_its_counts(collate, transform):
    batch = collate([collections.Counter(cat=2), collections.Counter(cat=3)], transform=transform)
    assert batch["cat"].tolist() == [2, 3]
