"""Chains that cannot work are refused when they are built, or where a function hides that, when they run."""

import re

import pytest
from pictures import encoded, images_of, photo, write_files

from runflat import DataLoader, SampleError
from runflat import transforms as T
from runflat.sources import ImageFolder

DECODE, RESIZE, NORMALIZE, CHW = T.Decode(), T.Resize(8), T.Normalize(0.5, 0.5), T.ToCHW()


def same(sample):
    return sample


@pytest.fixture
def build(tmp_path):
    folder = ImageFolder(write_files(tmp_path, {"a.png": encoded(photo())}))
    return lambda steps, **options: DataLoader(folder, transform=steps, num_workers=0, on_error="raise", **options)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([RESIZE], "step 1, Resize, needs a decoded image, but the dataset gives a path or bytes. Put Decode() before"),
        ([DECODE, DECODE], "after step 1, Decode, it gets a decoded image. Remove one of them."),
        ([DECODE, CHW, RESIZE], "step 2, ToCHW, it gets an image with its channels first. Move ToCHW after Resize."),
        ([DECODE, NORMALIZE, RESIZE, NORMALIZE], "step 4, Normalize, needs an image that is not normalised"),
        ([DECODE, T.Compose([CHW]), [CHW]], "step 3, ToCHW, needs an image with its channels last"),
        ([DECODE, T.OnField("image", CHW), RESIZE], "Move ToCHW after Resize."),
        ([same, CHW, RESIZE], "Move ToCHW after Resize."),
    ],
)
def test_a_chain_that_cannot_work_is_refused_with_the_remedy(build, steps, message):
    with pytest.raises(T.ChainError, match=re.escape(message)):
        build(steps)


def test_every_problem_is_listed_at_once_through_the_batch_steps(build):
    with pytest.raises(T.ChainError, match=r"\n  step 3, Resize.*\n  batch step 1, ToCHW"):
        build([DECODE, CHW, RESIZE], batch_transform=CHW)


def test_compose_and_on_field_check_their_own_steps():
    with pytest.raises(T.ChainError, match="Move Resize after Decode"):
        T.Compose([RESIZE, DECODE])
    with pytest.raises(T.ChainError, match="Move ToCHW after Resize"):
        T.OnField("left", [CHW, RESIZE])


@pytest.mark.parametrize(
    "steps",
    [
        [DECODE, NORMALIZE, RESIZE, CHW],
        [DECODE, CHW, NORMALIZE],
        [lambda sample: {"image": photo()}, RESIZE],
        [DECODE, CHW, T.OnField("image", lambda image: image.transpose(1, 2, 0)), RESIZE],
        [T.OnField("path", [DECODE, CHW]), DECODE, RESIZE],
    ],
)
def test_a_chain_that_can_work_is_not_refused(build, steps):
    assert len(images_of(build(steps))) == 1


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([same, RESIZE], "still a path or bytes. Put Decode() before this step."),
        ([DECODE, same, DECODE], "decoded already. Remove Decode."),
        ([DECODE, CHW, same, RESIZE], "Resize needs an image with its channels last, but got an image with its"),
    ],
)
def test_after_a_function_the_same_needs_are_checked_on_the_sample(build, steps, message):
    loader = build(steps)
    with pytest.raises(SampleError, match=re.escape(message)):
        images_of(loader)
    assert loader.quarantine[0].step.position == len(steps)


def test_a_chain_changed_between_epochs_is_checked_again(build):
    loader = build([DECODE, CHW])
    images_of(loader)
    loader.transform.append(RESIZE)
    with pytest.raises(T.ChainError):
        images_of(loader)


def test_what_is_no_step_is_refused(build):
    with pytest.raises(TypeError, match=r"Write Decode\(\.\.\.\)"):
        build([T.Decode])
    with pytest.raises(TypeError, match="callable or a list of them, not 'resize'"):
        build([DECODE, "resize"])


def test_a_bare_albumentations_transform_is_refused(build):
    albumentations = pytest.importorskip("albumentations")
    flip = albumentations.HorizontalFlip(p=1)
    for step in (flip, albumentations.Compose([flip])):
        with pytest.raises(T.ChainError, match=r"step 2, \w+, is from Albumentations.*Wrap it"):
            build([DECODE, step])
        with pytest.raises(T.ChainError, match="is from Albumentations"):
            images_of(build([DECODE, same, step]))
        with pytest.raises(T.ChainError, match="is from Albumentations"):
            images_of(build([DECODE, same], batch_transform=step))
        with pytest.raises(T.ChainError, match="is from Albumentations"):
            T.Compose([step])({"image": photo()})
    [image] = images_of(build([DECODE, T.OnField("image", lambda image: flip(image=image)["image"])]))
    assert (image == photo()[:, ::-1]).all()


def test_a_bare_torchvision_transform_is_refused_on_a_dict_of_arrays_but_not_on_its_image(build):
    step = type("Flip", (), {"__module__": "torchvision.transforms.v2", "__call__": lambda self, given: given})()
    with pytest.raises(T.ChainError, match="is from Torchvision"):
        build([DECODE, step])
    assert len(images_of(build([DECODE, T.OnField("image", step)]))) == 1
