"""Rendering after every step defines the right answer. A chain that puts the work off must agree."""

from typing import get_args

import numpy as np
import pytest
from pictures import SUBSAMPLINGS, difference, encoded, jpeg, opencv_encoded, photo, through_loader

from runflat import transforms as T
from runflat.transforms.codecs.pixels import PaddingMode

STD = 0.25
LARGE = photo(900, 900)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def side(rng, low, high):
    return int(rng.integers(low, high + 1))


def small_size(rng):
    return [pick(rng, 1, side(rng, 2, 6), side(rng, 7, 90), side(rng, 7, 90)) for _ in range(2)]


def random_jpeg(rng):
    image = LARGE[: side(rng, 100, 900), : side(rng, 100, 900)]
    data = jpeg(image, pick(rng, *SUBSAMPLINGS), side(rng, 1, 8), progressive=rng.random() < 0.1)
    return data, [T.Decode(pick(rng, "RGB", "RGB", "L"))], 1


def random_small_file(rng):
    image = photo(*small_size(rng))
    if rng.random() < 0.2:
        return opencv_encoded(image * np.uint16(257), ".png"), [T.Decode(keep_depth=True)], 257
    return pick(rng, encoded(image), jpeg(image, orientation=side(rng, 1, 8))), [T.Decode()], 1


def random_array(rng):
    """The image, the steps that it needs first, and the size of one level in it."""
    image = photo(*small_size(rng), pick(rng, 1, 2, 3, 3, 4))
    dtype = np.dtype(pick(rng, "u1", "u1", "u2", ">u2", "f4", "f8", "f2"))
    level = {"u": 1 if dtype.itemsize == 1 else 257, "f": 1 / 255}[dtype.kind]
    image = (image * float(level)).astype(dtype)
    return pick(rng, image, image, image[:, :, 0], image[::-1, ::-1], np.asfortranarray(image)), [], level


def random_step(rng, level):
    size = [pick(rng, side(rng, 1, 8), side(rng, 9, 70), side(rng, 9, 70)) for _ in range(2)]
    interpolation = pick(rng, "bilinear", "bilinear", "bicubic", "lanczos", "nearest")
    padding = pick(rng, None, side(rng, 0, 9), [side(rng, 0, 30) for _ in range(4)])
    mode = pick(rng, "constant", "constant", *get_args(PaddingMode))
    return pick(
        rng,
        T.Resize(size, interpolation),
        T.Resize(size[0], interpolation, max_size=100),
        T.RandomResizedCrop(size, interpolation=interpolation),
        T.CenterCrop(size),
        T.RandomCrop(size, padding, True, pick(rng, 0, 100 * level), mode),
        T.RandomHorizontalFlip(0.8),
        T.RandomVerticalFlip(0.8),
    )


def random_chain(rng, level):
    """The steps, and the size of one level in their result."""
    steps = [random_step(rng, level) for _ in range(side(rng, 0, 3))]
    if rng.random() < 0.5:
        steps.append(T.Normalize(0.4, STD))
        level = 1 / (255 * STD)
    steps += [random_step(rng, level) for _ in range(side(rng, 0, 2))]
    return steps + [T.ToCHW()] * (rng.random() < 0.5), level


def stepwise(steps):
    return [each for step in steps for each in (step, lambda sample: sample)]


def check_random_chain(make_input, seed):
    rng = np.random.default_rng(seed)
    image, first, level = make_input(rng)
    steps, level = random_chain(rng, level)
    steps = first + steps
    [fused], [expected] = through_loader([image], steps, seed), through_loader([image], stepwise(steps), seed)
    assert fused.dtype == expected.dtype, (seed, steps)
    levels = difference(fused, expected) / level
    assert levels <= 1, (levels, seed, steps)


@pytest.mark.parametrize(("make_input", "count"), [(random_jpeg, 150), (random_small_file, 150), (random_array, 400)])
def test_a_fused_chain_is_within_a_level_of_rendering_after_every_step(make_input, count):
    for seed in range(count):
        check_random_chain(make_input, seed)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("subsampling", SUBSAMPLINGS)
def test_a_decode_at_each_reduced_scale_lines_up_with_a_full_one(subsampling, orientation):
    data = jpeg(LARGE[:401, :523], subsampling, orientation)  # both sides end in a partial block
    whole = T.Decode()(data)
    for size in (100, 50, 25):
        resize = T.Resize(size)
        assert difference(T.Compose([T.Decode(), resize])(data), resize(whole)) < 1


def test_a_tiny_output_does_not_take_in_what_lies_past_the_edge():
    for height in range(4, 26):
        data = jpeg(LARGE[:height, :height], "444")
        for size in (1, 2):
            resize = T.Resize(size)
            assert difference(T.Compose([T.Decode(), resize])(data), resize(T.Decode()(data))) <= 1, (height, size)


def test_a_function_gets_an_array_of_its_own_after_decode():
    def blacken(sample):
        image = sample["image"]
        assert (type(image), image.dtype, image.flags.c_contiguous) == (np.ndarray, np.uint8, True)
        kept.append(image.copy())
        image[:] = 0
        return sample

    kept = []
    through_loader([jpeg(photo()), encoded(photo())] * 2, [T.Decode(), blacken])
    assert np.array_equal(kept[:2], kept[2:])
