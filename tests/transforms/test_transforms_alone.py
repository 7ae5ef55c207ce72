"""Transforms as plain functions, outside a loader."""

import copy
import pickle
from collections import namedtuple

import numpy as np
import pytest
from pictures import encoded, jpeg, noise, through_loader
from PIL import Image

from runflat import transforms as T

IMAGE = noise(20, 30, 3)
Pair = namedtuple("Pair", "image label")


def invert_in_place(image):
    return np.invert(image, out=image)


STEPS = [
    T.Resize((20, 30)),
    T.Resize(8),
    T.Resize(40),
    T.CenterCrop((20, 30)),
    T.CenterCrop((4, 30)),
    T.RandomCrop(8, 2),
    T.RandomResizedCrop(8),
    T.RandomHorizontalFlip(0),
    T.RandomVerticalFlip(1),
    T.Normalize(0.5, 0.5),
    T.ToCHW(),
    T.Compose([T.CenterCrop(10), T.RandomHorizontalFlip(), T.ToCHW()]),
]
# How to wrap an image, and where to find it again.
FORMS = {
    "array": (lambda image: image, lambda result: result),
    "read-only array": (lambda image: np.broadcast_to(image, image.shape), lambda result: result),
    "pillow": (Image.fromarray, lambda result: result),
    "dict": (lambda image: {"image": image, "label": 3}, lambda result: result["image"]),
    "tuple": (lambda image: (image, 3), lambda result: result[0]),
    "list": (lambda image: [image, "cat"], lambda result: result[0]),
    "namedtuple": (lambda image: Pair(image, np.int64(3)), lambda result: result.image),
    "dict in a tuple": (lambda image: ({"image": image}, 3), lambda result: result[0]["image"]),
    "tuple with many labels": (lambda image: (image, *range(40)), lambda result: result[0]),
}


def seeded(step, sample):
    np.random.seed(5)
    return step(sample)


@pytest.mark.parametrize("form", FORMS)
def test_the_input_is_left_alone_and_the_result_is_the_callers_own(form):
    wrap, find = FORMS[form]
    for step in STEPS:
        image = IMAGE.copy()
        sample = wrap(image)
        result = find(seeded(step, sample))
        assert type(result) is np.ndarray
        assert np.array_equal(result, seeded(step, IMAGE))
        assert result.flags.c_contiguous
        result[:] = 0
        assert np.array_equal(image, IMAGE)
        assert np.array_equal(find(sample), IMAGE)


def test_the_container_and_the_other_fields_are_kept():
    step = T.CenterCrop(4)
    assert step({"image": IMAGE, "label": 3})["label"] == 3
    for sample in [(IMAGE, 3), [IMAGE, 3, "a"], Pair(IMAGE, 3)]:
        assert (type(step(sample)), step(sample)[1:]) == (type(sample), sample[1:])


def test_decoded_images_are_writable():
    for data in (jpeg(IMAGE), encoded(IMAGE), Image.fromarray(IMAGE)):
        for step in (T.Decode(), T.Compose([T.Decode(), T.Resize(4)])):
            assert step(data).flags.writeable


def test_a_palette_image_gives_its_colours():
    image = Image.fromarray(IMAGE).quantize()
    assert np.array_equal(T.RandomVerticalFlip(0)(image), image.convert("RGB"))


def test_a_tensor_is_taken_as_an_array():
    torch = pytest.importorskip("torch")
    assert np.array_equal(T.CenterCrop(4)(torch.from_numpy(IMAGE)), T.CenterCrop(4)(IMAGE))


def test_draws_differ_from_call_to_call_and_follow_numpys_seed():
    def crops():
        np.random.seed(1)
        return [T.RandomCrop(4)(IMAGE).tobytes() for _ in range(10)]

    assert crops() == crops()
    assert len(set(crops())) > 5


def test_a_copy_of_a_step_does_the_same():
    for step in STEPS:
        for twin in (copy.deepcopy(step), pickle.loads(pickle.dumps(step))):
            assert np.array_equal(seeded(twin, IMAGE), seeded(step, IMAGE))


def test_compose_runs_nested_steps_and_functions_in_order():
    image = IMAGE.copy()
    step = T.Compose([invert_in_place, [T.Compose([T.CenterCrop(4)]), np.flipud], T.ToCHW()])
    assert np.array_equal(step(image), np.flipud(~IMAGE[8:12, 13:17]).transpose(2, 0, 1))
    assert np.array_equal(image, IMAGE)


def test_on_field_changes_one_field_and_nothing_else():
    sample = {"image": IMAGE.copy(), "other": IMAGE.copy()}
    result = T.OnField("other", [invert_in_place, T.CenterCrop(4)])(sample)
    assert np.array_equal(result["other"], ~IMAGE[8:12, 13:17])
    assert all(np.array_equal(image, IMAGE) for image in (result["image"], *sample.values()))
    pair = T.OnField(1, T.CenterCrop(4))(Pair(IMAGE, IMAGE))
    assert (pair.image.shape, pair.label.shape) == ((20, 30, 3), (4, 4, 3))


def test_on_field_reaches_into_nested_samples_and_long_tuples():
    assert type(T.OnField("left", T.Resize(4))({"left": {"image": IMAGE}})["left"]["image"]) is np.ndarray
    assert type(T.OnField(30, T.Resize(4))([IMAGE] * 40)[30]) is np.ndarray


def test_a_subclass_with_its_own_call_is_run_as_written():
    class Inverted(T.CenterCrop):
        def __call__(self, sample):
            return {"image": ~super().__call__(sample)["image"]}

    assert np.array_equal(through_loader([IMAGE], Inverted(4)), [~IMAGE[8:12, 13:17]])


@pytest.mark.parametrize(
    ("sample", "error", "words"),
    [
        ({"img": IMAGE}, KeyError, r"has \[.*img.*OnField"),
        ((IMAGE, IMAGE[:, :, 0]), TypeError, "so that they move together"),
        ({"image": None}, TypeError, "not NoneType"),
        ("cat.jpg", TypeError, r"Put Decode\(\) before"),
        (IMAGE[None], ValueError, r"not uint8 \(1, 20, 30, 3\)"),
        (IMAGE[:0], ValueError, r"\(0, 30, 3\)"),
    ],
)
def test_what_is_no_image_is_refused(sample, error, words):
    with pytest.raises(error, match=words):
        T.Resize(4)(sample)


@pytest.mark.parametrize(
    "text",
    [
        "Decode()",
        "Decode(mode='L', keep_depth=True)",
        "Resize(size=256, interpolation='bicubic', max_size=300)",
        "RandomResizedCrop(size=(224, 224), scale=(0.5, 1.0))",
        "RandomCrop(size=(32, 32), padding=(4, 4, 4, 4), padding_mode='reflect')",
        "RandomHorizontalFlip(p=0.2)",
        "Normalize(mean=(0.5,), std=(0.25,))",
        "Compose(transforms=[Decode(), ToCHW()])",
        "OnField('left', Decode())",
    ],
)
def test_repr_is_the_call_that_builds_the_step(text):
    assert repr(eval(text, vars(T).copy())) == text


def test_repr_has_no_addresses_in_it():
    assert repr(T.OnField("image", invert_in_place)) == "OnField('image', invert_in_place)"
    assert repr(T.Compose([invert_in_place])) == "Compose(transforms=[invert_in_place])"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("Resize(0)", "size must be a positive integer"),
        ("Resize(22.4)", "not 22.4"),
        ("CenterCrop((3, 224, 224))", r"\(height, width\)"),
        ("Resize(224, 224)", "interpolation must be one of 'nearest'"),
        ("Resize((8, 8), max_size=9)", "max_size needs a single size"),
        ("Resize(8, max_size=7)", "max_size"),
        ("Resize(8, max_size=9.5)", "max_size"),
        ("RandomCrop(8, padding=-1)", "padding must be"),
        ("RandomCrop(8, padding=(1, 2, 3))", "padding must be"),
        ("RandomCrop(8, padding_mode='wrap')", "padding_mode must be"),
        ("RandomCrop(8, fill='black')", "fill must be"),
        ("RandomResizedCrop(8, scale=(1, 0.5))", "scale must be"),
        ("RandomResizedCrop(8, 8)", "scale must be"),
        ("RandomResizedCrop(8, ratio=(0, 1))", "ratio must be"),
        ("RandomHorizontalFlip(50)", "p must be between 0 and 1, not 50"),
        ("Normalize((123.7, 116.3, 103.5), (58.4, 57.1, 57.4))", "by 255"),
        ("Normalize(0.5, 0)", "std above 0"),
        ("Normalize((0.5, 0.5, 0.5), (0.2, 0.2))", "one value, or one for each channel"),
        ("Normalize((), ())", "one value, or one for each channel"),
        ("Decode('BGR')", "mode must be one of 'RGB', 'L'"),
        ("Decode(max_pixels=None)", "max_pixels must be"),
    ],
)
def test_a_bad_argument_is_refused_when_the_step_is_built(call, words):
    with pytest.raises(ValueError, match=words):
        eval(call, vars(T).copy())


def test_habits_from_torchvision_work_or_are_told_what_does():
    assert repr(T.Resize(8, antialias=True)) == repr(T.Resize(8))
    with pytest.raises(ValueError, match="always antialias"):
        T.RandomResizedCrop(8, antialias=False)
    with pytest.raises(AttributeError, match=r"ToCHW\(\)"):
        T.ToTensor()
