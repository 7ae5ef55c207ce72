"""The drop-in's default collation, against PyTorch's."""

import collections

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

from torch_samples import ARRAYS, MAPPINGS, SEQUENCES, Row, Wrapper, assert_same, clean_datasets  # noqa: E402

from runflat.collation.shape_check import Mismatch  # noqa: E402
from runflat.interop.torch import DataLoader  # noqa: E402
from runflat.interop.torch.collate import TorchCollator  # noqa: E402
from runflat.workers import Outbox  # noqa: E402


def assert_as_pytorch(samples, batch_size, **options):
    loader = DataLoader(samples, batch_size, **{"num_workers": 0} | options)
    try:
        assert_same(list(loader), list(torch.utils.data.DataLoader(samples, batch_size)))
    finally:
        loader.close()


def collate(samples, first_samples=(), outbox=None):
    return TorchCollator((), (), outbox or Outbox(), lambda: list(map(TorchCollator.outline, first_samples))).collate(
        samples
    )


def odd_rows(samples, first_samples=()):
    with pytest.raises(Mismatch) as caught:
        collate(samples, first_samples)
    return list(caught.value.messages)


@pytest.mark.slow
@settings(max_examples=500, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(clean_datasets(), st.integers(1, 4))
def test_clean_data_gives_pytorchs_batches(samples, batch_size):
    assert_as_pytorch(samples, batch_size)


def test_every_container_and_array_keeps_its_type(num_workers):
    def sample(n):
        arrays = [kind(np.full(shape, n, np.float32)) for kind in ARRAYS for shape in ((), (40, 40))]
        return [kind([n, "text"]) for kind in SEQUENCES], [kind({"a": n}) for kind in MAPPINGS], arrays, range(n, n + 2)

    options = {"multiprocessing_context": "fork"} if num_workers else {}
    assert_as_pytorch([sample(n) for n in range(5)], 2, num_workers=num_workers, **options)


@pytest.mark.slow
def test_a_batch_encoding_stays_one():
    encoding = pytest.importorskip("transformers").BatchEncoding
    assert_as_pytorch([encoding({"input_ids": torch.tensor([n, 2]), "mask": [1, 0]}) for n in range(3)], 2)


def test_gradients_pass_through_a_batch():
    weights = [torch.ones(2), torch.nn.Parameter(torch.ones(2))]
    collate(weights).sum().backward()
    assert weights[1].grad.tolist() == [1, 1]
    assert_as_pytorch(weights[::-1], 2)


def test_a_container_keeps_its_attributes():
    row = Row([1, 2])
    row.source = "train"
    assert collate([row, row]).source == "train"


@pytest.mark.parametrize("kind", [Wrapper, collections.Counter])
def test_the_first_sample_is_neither_changed_nor_added_to_the_batch(kind):
    samples = [kind({"a": 1}), kind({"a": 2})]
    assert_same(collate(samples), kind({"a": torch.tensor([1, 2])}))
    assert_same(samples[0], kind({"a": 1}))


@pytest.mark.parametrize("row", [0, 2])
@pytest.mark.parametrize("kind", ARRAYS)
@pytest.mark.parametrize(
    ("shape", "odd_shape"),
    [((2, 3), (3, 2)), ((2, 3), (1, 3)), ((2, 3), (6,)), ((2, 3), (0,)), ((1,), ()), ((), (1,)), ((3,), (1, 3))],
)
def test_an_array_of_another_shape_is_found(kind, shape, odd_shape, row):
    shapes = [odd_shape if n == row else shape for n in range(3)]
    assert odd_rows([{"a": collections.deque([kind(np.ones(each))])} for each in shapes]) == [row]


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
def test_an_integer_image_among_float_ones_is_found(kind):
    assert odd_rows([kind(np.ones((2, 2), dtype)) for dtype in ("float32", "uint8", "float32")]) == [1]


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
@pytest.mark.parametrize(("usual", "rare"), [("float32", "float64"), ("int32", "int64")])
def test_a_batch_keeps_the_usual_dtype(kind, usual, rare):
    batch = collate([kind(np.ones(2, dtype)) for dtype in (rare, usual, usual)])
    assert_same(batch, torch.from_numpy(np.ones((3, 2), usual)))


@pytest.mark.parametrize("kind", MAPPINGS)
def test_an_extra_key_is_left_out(kind):
    assert list(collate([kind({"a": 1, "note": 2}), kind({"a": 1}), kind({"a": 1})])) == ["a"]


def test_gaps_in_text_json_and_ragged_fields_are_data():
    samples = [{"text": np.nan, "json": {"width": None}, "age": None}, {"text": "a", "json": {"width": 3}, "age": 4}]
    (batch,) = DataLoader(samples, 2, ragged="age", num_workers=0)
    assert batch == {"text": [np.nan, "a"], "json": {"width": [None, 3]}, "age": [None, 4]}


@pytest.mark.parametrize("kind", SEQUENCES)
def test_a_sequence_of_another_length_is_found(kind):
    good, odd = kind([kind([1, 2])]), kind([kind([1])])
    assert odd_rows([odd, good, good]) == [0]
    assert odd_rows([odd, good], first_samples=[good] * 3) == [0]


@pytest.mark.parametrize("kind", MAPPINGS)
def test_a_mapping_that_lacks_a_key_is_found(kind):
    assert odd_rows([[kind({key: 1})] for key in "aba"]) == [1]


@pytest.mark.parametrize(
    "kind", [np.asarray, np.ma.masked_array, torch.tensor, lambda array: torch.nn.Parameter(torch.tensor(array), False)]
)
def test_arrays_are_stacked_straight_into_the_outbox(kind):
    class Recording(Outbox):
        def empty(self, shape, dtype):
            self.given = super().empty(shape, dtype)
            return self.given

    outbox = Recording()
    batch = collate([Row([kind(np.ones((40, 40)))])] * 2, outbox=outbox)
    assert batch[0].data_ptr() == outbox.given.ctypes.data
