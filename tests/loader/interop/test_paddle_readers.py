import ctypes
import os
import random

import cv2
import numpy as np
import pytest
from pictures import difference, encoded, jpeg, photo
from trainers import run_trainer

from runflat import DataLoader, WorkerError
from runflat.interop import paddle


def numbers(count):
    return lambda: iter(range(count))


def test_an_unreadable_file_costs_one_sample_and_the_pass_ends(tmp_path):
    """Paddle's mapper thread died on `'NoneType' object has no attribute 'shape'`, and the pass never ended."""
    for number in range(30):
        (tmp_path / f"{number}.jpg").write_bytes(b"" if number == 11 else jpeg(photo(260, 300, seed=number)))

    def mapper(sample):
        path, label = sample
        return paddle.simple_transform(paddle.load_image(path), 256, 224, True).flatten(), label

    reader = paddle.xmap_readers(mapper, lambda: ((str(tmp_path / f"{n}.jpg"), n) for n in range(30)), 2, 1024)
    with reader.loader:
        for _ in range(2):
            samples = [sample for batch in paddle.batch(paddle.shuffle(reader, 20), 8)() for sample in batch]
            assert sorted(label for _, label in samples) == [n for n in range(30) if n != 11]
            assert {(image.shape, image.dtype.name) for image, _ in samples} == {((3 * 224 * 224,), "float32")}
    [failure] = reader.loader.quarantine
    assert (failure.kind, failure.key) == ("decode", str(tmp_path / "11.jpg"))


def test_xmap_runs_in_other_processes_in_order_and_survives_a_crash():
    reader = paddle.xmap_readers(lambda n: ctypes.string_at(0) if n == 7 else (n, os.getpid()), numbers(40), 2, 8, True)
    with reader.loader:
        got = list(reader())
    assert [n for n, _ in got] == [n for n in range(40) if n != 7]
    assert os.getpid() not in {pid for _, pid in got}


def test_plain_decorators():
    assert list(paddle.map_readers(lambda a, b: a * b, numbers(3), numbers(9))()) == [0, 1, 4]
    assert list(paddle.chain(numbers(2), numbers(1))()) == [0, 1, 0]
    assert list(paddle.batch(numbers(5), 2)()) == [[0, 1], [2, 3], [4]]
    assert list(paddle.batch(numbers(5), 2, drop_last=True)()) == [[0, 1], [2, 3]]
    once = iter(range(9))
    assert list(paddle.firstn(lambda: once, 3)()) == [0, 1, 2]
    cached = paddle.cache(lambda: once)
    assert list(cached()) == list(cached()) == [3, 4, 5, 6, 7, 8]
    with pytest.raises(ValueError, match="batch_size"):
        paddle.batch(numbers(1), 0)


def test_shuffle_keeps_each_block_together():
    random.seed(0)
    got = list(paddle.shuffle(numbers(25), 10)())
    assert got != list(range(25))
    assert [number // 10 for number in got] == [number // 10 for number in range(25)]


def test_compose_splices_tuples_and_checks_lengths():
    assert list(paddle.compose(lambda: [(1, 2)], lambda: [[3]], lambda: [None])()) == [(1, 2, [3], None)]
    assert list(paddle.compose(numbers(2), numbers(3), check_alignment=False)()) == [(0, 0), (1, 1)]
    with pytest.raises(paddle.ComposeNotAligned, match="Reader 0 ended after 2"):
        list(paddle.compose(numbers(2), numbers(3))())


def test_buffered_passes_on_arrays_none_and_errors():
    def reader():
        yield from (np.arange(3), None, 0)
        raise KeyError("gone")

    got = []
    with pytest.raises(KeyError):
        got.extend(paddle.buffered(reader, 2)())
    assert got[0].tolist() == [0, 1, 2]
    assert got[1:] == [None, 0]


@pytest.mark.parametrize("use_pipe", [True, False])
def test_multiprocess_reader_gives_every_item_of_every_reader(use_pipe):
    def reader_of(name, count):
        return lambda: ((name, n, os.getpid(), np.full(2, n)) for n in range(count))

    got = list(paddle.multiprocess_reader([reader_of("a", 50), reader_of("b", 8)], use_pipe, 48)())
    assert [[n for name, n, *_ in got if name == each] for each in "ab"] == [list(range(50)), list(range(8))]
    assert len({pid for _, _, pid, _ in got} - {os.getpid()}) == 2
    assert "".join(name for name, *_ in got[:6]) == ("ababab" if use_pipe else "aaaabb")


def test_multiprocess_reader_takes_each_item_before_its_buffer_is_filled_again():
    def reader():
        buffer = np.zeros(1)
        for buffer[0] in range(5):
            yield buffer

    got = list(paddle.multiprocess_reader([reader])())
    assert [item[0] for item in got] == [0, 1, 2, 3, 4]
    assert got[0].flags.writeable


def test_multiprocess_reader_takes_an_iterator_whose_length_is_unknown():
    reader = paddle.multiprocess_reader([lambda: DataLoader(numbers(3), num_workers=0)], queue_size=1)
    assert [batch.tolist() for batch in reader()] == [[0], [1], [2]]


def test_xmap_inside_multiprocess_reader_draws_anew_at_each_pass():
    np.random.seed(0)
    mapped = paddle.xmap_readers(lambda _: random.random(), numbers(3), 1, 8)
    reader = paddle.multiprocess_reader([mapped])
    with mapped.loader:
        assert len({*reader(), *reader(), *mapped(), *reader()}) == 12


@pytest.mark.parametrize(
    ("at", "fault", "message"),
    [(9, lambda: 1 / 0, "ZeroDivisionError"), (9, lambda: os._exit(0), "died"), (0, lambda: os._exit(0), "died")],
)
def test_a_reader_that_stops_short_is_an_error(at, fault, message):
    got = []
    with pytest.raises(WorkerError, match=message):
        got.extend(paddle.multiprocess_reader([lambda: (fault() if n == at else n for n in range(20))], True, 24)())
    assert got == list(range(len(got)))
    assert at - 4 < len(got) <= at


def test_images_load_as_opencv_loads_them(tmp_path):
    data = encoded(photo())
    (tmp_path / "a.png").write_bytes(data)
    np.testing.assert_array_equal(paddle.load_image(tmp_path / "a.png"), photo()[:, :, ::-1])
    assert difference(paddle.load_image_bytes(data, False), cv2.imread(str(tmp_path / "a.png"), 0)) < 1
    with pytest.raises(FileNotFoundError, match=r"b\.png"):
        paddle.load_image(tmp_path / "b.png")


@pytest.mark.parametrize("mean", [None, [103.94, 116.78, 123.68], np.full((3, 20, 20), 7.0)])
def test_simple_transform_resizes_crops_and_subtracts(mean):
    image = photo(45, 70)
    expected = cv2.resize(image, (46, 30), interpolation=cv2.INTER_CUBIC)[5:25, 13:33].transpose(2, 0, 1)
    expected = expected - (np.reshape(mean, (3, 1, 1)) if np.ndim(mean) == 1 else 0 if mean is None else mean)
    result = paddle.simple_transform(image, 30, 20, False, mean=mean)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, expected, atol=1e-4)


def test_training_crops_reach_every_place_and_flip():
    np.random.seed(0)
    image = np.arange(12, dtype=np.uint8).reshape(3, 4)
    crops = {paddle.simple_transform(image, 3, 2, True, False).tobytes() for _ in range(200)}
    assert len(crops) == 2 * 3 * 2
    with pytest.raises(ValueError, match="Resize it first"):
        paddle.center_crop(image, 4)


@pytest.mark.slow
def test_the_image_helpers_do_not_make_each_worker_import_numba():
    run_trainer("""
        import sys
        import numpy
        from runflat.interop import paddle

        paddle.simple_transform(numpy.zeros((40, 48, 3), "uint8"), 36, 32, True, mean=(1, 2, 3))
        assert "numba" not in sys.modules
    """)
