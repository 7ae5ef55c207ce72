"""Further images, maps and masks stay on the image, whatever the steps."""

import io
import random

import numpy as np
import pytest
from chains import colour_steps, turning_steps, upright_steps
from painting import PAIRS, paint_of, painted, samples_of, shrunk
from pictures import difference, encoded, jpeg, photo, write_files
from PIL import ImageOps

from runflat import TooManyFailures
from runflat import transforms as T

ROLES = T.Fields(right="image", hr="image", depth="map", flow="map", parts="mask", heatmap="fixed")


def with_roles(seed, **size):
    sample = painted(seed, **size)
    image, mask = sample["image"], sample["mask"]
    del sample["names"]
    return sample | {
        "right": image.copy(),
        "hr": image.repeat(2, 0).repeat(2, 1),
        "depth": mask * np.float32(1000),
        "flow": np.stack([mask, -1.0 * mask]).astype(np.float32),
        "parts": mask.astype(np.int64) * 300,
        "heatmap": np.eye(*mask.shape),
    }


class Scenes(list):
    keypoint_pairs = PAIRS


def run(make_loader, steps, seed, roles=ROLES, make=with_roles):
    return samples_of(make_loader(Scenes(make(3 * seed + n) for n in range(3)), transform=[roles, *steps], seed=seed))


def assert_aligned(sample):
    mask = sample["mask"]
    np.testing.assert_array_equal(sample["right"], sample["image"])
    np.testing.assert_array_equal(sample["parts"], mask.astype(np.int64) * 300)
    assert sample["hr"].shape == (2 * mask.shape[0], 2 * mask.shape[1], 3)
    assert (sample["depth"].shape, sample["flow"].shape) == (mask.shape, (2, *mask.shape))
    for label in range(4):
        inside = shrunk(mask == label + 1, 4)
        assert paint_of(sample["hr"][::2, ::2], label)[inside].all()
        assert (mask[shrunk(paint_of(sample["hr"][::2, ::2], label), 3)] == label + 1).all()
        np.testing.assert_allclose(sample["depth"][inside], 1000 * (label + 1), rtol=0.02)
        np.testing.assert_allclose(sample["flow"][1][inside], -(label + 1), rtol=0.02)
    assert np.abs(sample["depth"][shrunk(mask == 0, 4)]).max(initial=0) < 20


def moving_steps(seed):
    draw = random.Random(seed)
    steps = draw.sample(upright_steps(draw), draw.randint(1, 4))
    if seed % 3 == 0:
        steps.insert(draw.randint(0, len(steps)), draw.choice(turning_steps(draw)))
    return [each for step in steps for each in (step, dict)[: 1 + (draw.random() < 0.2)]]


@pytest.mark.parametrize("seed", range(24))
def test_every_role_stays_aligned_through_random_chains(make_loader, seed):
    for index, sample in enumerate(run(make_loader, moving_steps(seed), seed)):
        assert_aligned(sample)
        np.testing.assert_array_equal(sample["heatmap"], with_roles(3 * seed + index)["heatmap"])


@pytest.mark.parametrize("step", [*colour_steps(), T.Normalize(0.5, 0.2)], ids=lambda step: step.name)
def test_images_share_their_colour_draws_and_maps_keep_their_values(make_loader, step):
    for index, sample in enumerate(run(make_loader, [step], 1)):
        np.testing.assert_array_equal(sample["right"], sample["image"])
        assert difference(sample["hr"][::2, ::2], sample["image"]) < 6
        if "Augment" not in step.name:
            np.testing.assert_array_equal(sample["depth"], with_roles(3 + index)["depth"])


def clip(seed):
    sample = painted(seed)
    del sample["names"]
    return sample | {"image": np.stack([sample["image"]] * 3), "depth": np.stack([sample["mask"] * 1.0] * 3)}


@pytest.mark.parametrize("seed", range(12))
def test_the_frames_of_a_clip_get_what_one_image_would(make_loader, seed):
    steps = [*moving_steps(seed), random.Random(seed).choice(colour_steps()[:5]), T.Normalize(0.5, 0.2), T.ToCHW()]
    clips = run(make_loader, [T.Layout("THWC"), *steps], seed, T.Fields(depth="map"), clip)
    stills = run(make_loader, steps, seed, [], lambda seed: {k: v for k, v in painted(seed).items() if k != "names"})
    for ours, still in zip(clips, stills, strict=True):
        np.testing.assert_allclose(ours["image"], [still["image"]] * 3, atol=1e-5)
        np.testing.assert_array_equal(ours["mask"], still["mask"])
        assert ours["depth"].shape == (3, *still["mask"].shape)


@pytest.mark.parametrize(
    "step", [T.PadBatch(32), T.RandomBatchResize([90]), T.CutMix(), T.Mosaic(200, fill=0)], ids=repr
)
def test_roles_hold_through_batch_steps(make_loader, step):
    size = {} if step.name in ("PadBatch", "RandomBatchResize") else {"height": 100, "width": 120}
    scenes = Scenes(with_roles(seed, **size) for seed in range(4))
    [batch] = make_loader(scenes, 4, transform=ROLES, batch_transform=step, ragged=["heatmap"], seed=0)
    for row in range(4):
        assert_aligned({name: values[row] for name, values in batch.items()})


def test_mixup_blends_images_and_maps_by_one_weight(make_loader):
    flat = [
        {name: np.full((8, 8), n, np.float32) for name in ("image", "right", "depth")} | {"label": n} for n in (0, 1)
    ]
    [batch] = make_loader(
        flat, 2, transform=T.Fields(right="image", depth="map"), batch_transform=T.MixUp(1, 2), seed=0
    )
    for name in ("image", "right", "depth"):
        np.testing.assert_allclose(batch[name][:, 0, 0], batch["label"][:, 1], atol=1e-6)
    with pytest.raises(T.ChainError, match="cannot blend"):
        T.Compose([T.Fields(right="mask"), T.MixUp(1, 2)])(*flat)


@pytest.mark.parametrize("other", [photo(48, 64), np.zeros((48, 64)), np.zeros((5, 96, 128)), [photo(48, 64)]])
def test_an_array_of_the_images_size_needs_a_role(make_loader, other):
    with pytest.raises(T.ChainError, match=r'T.Fields\(other="image"\)'):
        list(make_loader([{"image": photo(48, 64), "other": other}], transform=T.RandomHorizontalFlip(0)))


def test_other_arrays_need_no_role():
    sample = {"image": photo(48, 64), "camera": np.eye(3), "tokens": np.arange(48)}
    assert T.Resize(8)(sample)["camera"] is sample["camera"]


def test_an_image_of_another_size_costs_its_sample(make_loader):
    pairs = [{"image": photo(48, 64), "right": photo(48, width)} for width in (64, 60, 64)]
    loader = make_loader(pairs, transform=[T.Fields(right="image"), T.CenterCrop(8)], max_failures=1)
    assert len(list(loader)) == 2
    assert (loader.quarantine[0].index, loader.quarantine[0].kind) == (1, "annotation")


def test_no_field_needs_to_be_called_image():
    low = photo(24, 32)
    pair = {"hr": low.repeat(4, 0).repeat(4, 1), "lr": low}
    result = T.Compose([T.Fields(hr="image", lr="image"), T.RandomCrop(8), T.RandomHorizontalFlip(), T.ToCHW()])(pair)
    assert list(result) == ["hr", "lr"]
    np.testing.assert_array_equal(result["hr"][:, ::4, ::4], result["lr"])


def test_the_mask_can_have_another_role():
    sample = {"image": photo(8, 8), "mask": np.tile(np.float32([0, 1]), (8, 4))}
    assert 0 < T.Compose([T.Fields(mask="map"), T.Resize(4)])(sample)["mask"][1, 1] < 1
    assert T.Compose([T.Fields(mask="fixed"), T.Resize(4)])(sample)["mask"].shape == (8, 8)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: T.Fields(depth="float"), "must be"),
        (lambda: T.Fields(boxes="fixed"), "meaning of its own"),
        (lambda: T.Compose([T.Fields(a="map"), T.Fields(a="mask")]), "two roles"),
        (lambda: T.Fields(detph="map")({"image": photo(), "depth": 1}), "detph"),
        (lambda: T.Compose([T.Fields(a="map"), T.OnField("image", T.Resize(8))])({"image": 0, "a": 0}), "without"),
    ],
)
def test_wrong_roles_are_refused(build, words):
    with pytest.raises((ValueError, KeyError), match=words):
        build()


@pytest.mark.parametrize("cache", [None, "memory"])
def test_decode_reads_each_field_by_its_role(make_loader, tmp_path, cache):
    depth = np.arange(48 * 64, dtype=np.uint16).reshape(48, 64)
    np.save(flow := io.BytesIO(), np.ones((2, 48, 64), ">f4"))
    files = {"image": jpeg(photo()), "right": jpeg(photo()), "depth": encoded(depth), "flow": flow.getvalue()}
    write_files(tmp_path, files := files | {"parts": encoded(depth.astype(np.uint8))})
    steps = [T.Decode(), T.Fields(right="image", depth="map", flow="map", parts="mask"), T.RandomHorizontalFlip(1)]
    loader = make_loader([{name: str(tmp_path / name) for name in files}], transform=steps, cache=cache)
    for _ in range(2):
        [sample] = samples_of(loader)
        np.testing.assert_array_equal(sample["right"], sample["image"])
        np.testing.assert_array_equal(sample["depth"], depth[:, ::-1], strict=True)
        np.testing.assert_array_equal(sample["parts"], depth.astype(np.uint8)[:, ::-1], strict=True)
        np.testing.assert_array_equal(sample["flow"], np.ones((2, 48, 64), np.float32), strict=True)


def test_decode_takes_the_dicts_of_hugging_face_and_lists_of_frames(tmp_path):
    path, mask = write_files(tmp_path, {"a.png": encoded(photo())}) / "a.png", encoded(np.ones((48, 64), np.uint8))
    for file in ({"bytes": path.read_bytes(), "path": "gone.png"}, {"bytes": None, "path": str(path)}):
        sample = T.Decode()({"image": file, "mask": {"bytes": mask, "path": None}})
        assert (sample["image"] == photo()).all()
        assert (sample["mask"] == 1).all()
    assert T.Decode()({"image": [path] * 5})["image"].shape == (5, 48, 64, 3)
    with pytest.raises(T.DecodeError, match=r"named\.png"):
        T.Decode()({"image": {"bytes": b"no", "path": "named.png"}})


BANDS = np.random.default_rng(0).integers(10_000, size=(13, 20, 30), dtype=np.uint16)


def test_bands_are_refused_until_their_layout_is_given(make_loader):
    with pytest.raises(TooManyFailures, match=r'T.Layout\("CHW"\)'):
        list(make_loader([{"image": BANDS}], transform=T.RandomVerticalFlip(1)))


@pytest.mark.parametrize("between", [[], [dict]], ids=["fused", "with a function"])
@pytest.mark.parametrize("layout", ["CHW", "HWC", "TCHW", "THWC"])
def test_steps_keep_the_layout_that_was_given(make_loader, layout, between):
    def arranged(bands):
        frame = bands if layout.endswith("CHW") else bands.transpose(1, 2, 0)
        return np.stack([frame, frame // 2]) if layout[0] == "T" else frame

    steps = [T.Layout(layout), T.RandomVerticalFlip(1), *between, T.CenterCrop((20, 10))]
    [batch] = make_loader([{"image": arranged(BANDS)}] * 2, 2, transform=steps)
    np.testing.assert_array_equal(batch["image"][1], arranged(BANDS[:, ::-1, 10:20]))
    assert T.Compose([*steps, T.ToCHW()])({"image": arranged(BANDS)})["image"].shape[-3:] == (13, 20, 10)


@pytest.mark.parametrize(("layout", "shape"), [("CHW", (40, 48, 3)), ("HWC", (1, 28, 28)), ("TCHW", (2, 40, 48, 3))])
def test_a_layout_that_makes_bands_of_a_pictures_rows_is_refused(layout, shape):
    with pytest.raises(ValueError, match=r"bands of .* Use Layout"):
        T.Layout(layout)(np.zeros(shape, np.uint8))


def test_a_tiny_tile_may_have_many_bands():
    assert T.Compose([T.Layout("CHW"), T.CenterCrop(1)])(np.zeros((200, 3, 3), np.uint16)).shape == (200, 1, 1)


def test_a_list_of_frames_is_a_clip():
    assert T.Compose([T.Layout("THWC"), T.RandomCrop(9)])([photo()] * 20).shape == (20, 9, 9, 3)
    with pytest.raises(TypeError, match=r"T\.Layout"):
        T.RandomCrop(9)({"image": [photo()] * 2})


@pytest.mark.parametrize("where", ["step", "dataset", "stream"])
def test_steps_inside_a_users_code_know_the_epoch(make_loader, where):
    resize = T.Compose([T.InEpochs(T.Resize((8, 8)), stop=1), T.InEpochs(T.Resize((16, 16)), start=1)])

    class Resizing(list):
        def __getitem__(self, index):
            return resize(photo())

    dataset = {"step": [photo()], "dataset": Resizing([0]), "stream": lambda: (resize(photo()) for _ in "a")}[where]
    loader = make_loader(dataset, transform=(lambda image: resize(image)) if where == "step" else None)
    assert [batch.shape[1] for _ in range(3) for batch in loader] == [8, 16, 16]
    assert resize(photo()).shape[0] == 8


def test_a_pillow_function_gives_all_images_the_same_draws():
    turn = T.Pillow(lambda image: image.rotate(random.uniform(0, 90) + np.random.uniform(0, 90)))
    result = T.Compose([T.Fields(right="image"), turn])({"image": photo(), "right": photo()})
    assert (result["image"] == result["right"]).all()
    assert difference(result["image"], photo()) > 1
    labelled = {"image": photo(), "mask": photo()[..., 0]}
    with pytest.raises(T.ChainError, match="OnField"):
        turn(labelled)
    assert (T.OnField("image", T.Pillow(ImageOps.invert))(labelled)["image"] == 255 - photo()).all()


@pytest.mark.slow
def test_roles_hold_through_albumentations(make_loader):
    A = pytest.importorskip("albumentations")
    steps = [A.HorizontalFlip(), A.RandomCrop(80, 80), A.Affine(rotate=(-20, 20)), A.RandomBrightnessContrast(0.1, 0.1)]
    wrapped = T.Albumentations(A.Compose(steps, additional_targets={"right": "image", "parts": "mask"}))

    def make(seed):
        return {name: value for name, value in with_roles(seed).items() if name not in ("hr", "heatmap")}

    for sample in run(make_loader, [wrapped], 0, T.Fields(depth="map", flow="map"), make):
        assert_aligned(sample | {"hr": sample["right"].repeat(2, 0).repeat(2, 1)})
    for sample in run(make_loader, [T.Layout("THWC"), T.Albumentations(steps)], 0, T.Fields(depth="map"), clip):
        assert (sample["image"] == sample["image"][0]).all()
        assert (sample["depth"] == sample["mask"]).all()
