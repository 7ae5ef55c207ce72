"""What `runflat.preview` draws, by its pixels."""

import json
import pickle
import random

import numpy as np
import pytest
from PIL import Image

import runflat
from runflat import transforms as T
from runflat.interop.ppdet import load_reader

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
GROUND, THING = (20, 40, 60), (120, 30, 90)
BOX = (40, 60, 200, 140)  # in an image as wide as a tile, so that nothing is scaled


def sample():
    image = np.full((160, 320, 3), GROUND, np.uint8)
    image[60:140, 40:200] = THING
    return {"image": image, "boxes": np.array([BOX], np.float32), "labels": np.array([1])}


def tile(loader, height=160):
    return np.asarray(runflat.preview(loader, 1))[6 : 6 + height, 6:326].astype(int)


def extent(where):
    rows, columns = np.nonzero(where)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def has(pixels, colour):
    return np.abs(pixels - colour).max(2) <= 2


def assert_box_is_on_the_thing(pixels):
    """Labels are the only bright pixels, and the box's name is above it."""
    assert has(pixels, GROUND).mean() > 0.2
    left, top, right, bottom = extent(has(pixels, THING))
    drawn = extent(pixels.max(2) == 255)
    assert np.abs(np.subtract(drawn, (left - 2, top - 15, right + 2, bottom + 2))).max() <= 2


@pytest.mark.parametrize(
    ("steps", "batch_steps"),
    [
        ([T.RandomHorizontalFlip(1), T.ConvertBoxes("cxcywhn"), T.Normalize(MEAN, STD), T.ToCHW()], [T.PadBoxes(3)]),
        ([T.ConvertBoxes("xywhn")], [T.PadBatch(320, GROUND, relative_boxes=True)]),
        ([T.Resize((80, 160), "nearest")], [T.PadBatch(32, GROUND), T.ConvertBoxes("xyxyn")]),
    ],
)
def test_colours_and_boxes_are_those_before_the_model_needed_them_otherwise(make_loader, steps, batch_steps):
    assert_box_is_on_the_thing(tile(make_loader([sample()], transform=steps, batch_transform=batch_steps)))


def test_pixels_to_ignore_stay_clear_in_a_mask_with_no_class(make_loader):
    mask = np.zeros((160, 320), np.uint8)
    mask[:50] = 255
    image = sample()["image"]
    assert np.array_equal(tile(make_loader([{"image": image, "mask": mask}])), image)


def test_the_classes_in_a_mask_are_named_below_it(make_loader):
    def caption(*classes):
        dataset = type("Named", (list,), {"classes": classes})
        masked = {"image": sample()["image"], "mask": np.full((160, 320), 2, np.uint8)}
        return tile(make_loader(dataset([masked])), 177)[160:].tolist()

    assert caption("ground", "cat", "dog") == caption("sky", "owl", "dog") != caption("ground", "cat", "fox")


def test_masks_and_keypoints_are_drawn_where_they_lie(make_loader):
    mask = np.zeros((160, 320), np.uint8)
    mask[10:30, 250:300], mask[150:] = 3, 255
    masks = np.zeros((1, 160, 320), np.uint8)
    masks[0, 100:120, 220:260] = 1
    points = np.array([[[100, 100, 2], [150, 100, 0]]], np.float32)
    labelled = sample() | {"mask": mask, "masks": masks, "keypoints": points}
    pixels = tile(make_loader([labelled], batch_transform=T.PadBoxes(2)))
    tinted = ~has(pixels, GROUND)
    tinted[:, :210] = False
    assert np.array_equal(tinted, (mask == 3) | (masks[0] == 1))
    assert extent(has(pixels, (255, 255, 0))) == (99, 99, 102, 102)


def test_noise_past_white_does_not_darken_the_picture(make_loader):
    def speck(given):
        given["image"][0, 0] = 5
        return given

    assert_box_is_on_the_thing(tile(make_loader([sample()], transform=[T.Normalize(MEAN, STD), speck]))[1:])


def test_the_loader_its_sampler_and_the_generators_stay_as_they_were(make_loader):
    class Sampler:
        def __init__(self):
            self.passes, self.generator = 0, np.random.default_rng(0)

        def __iter__(self):
            self.passes += 1
            return iter([("key", random.random(), self.generator.random())] * 2)

    class Keyed:
        def __len__(self):
            return 2

        def __getitem__(self, key):
            return sample() if key[0] == "key" else None

    def state():
        return pickle.dumps([vars(loader.sampler), random.getstate(), np.random.get_state(), loader.stats()])

    loader = make_loader(Keyed(), sampler=Sampler())
    before = state()
    assert_box_is_on_the_thing(tile(loader))
    assert state() == before
    assert loader.epoch == 0


def test_a_stream_is_shown_unless_that_would_use_it_up():
    assert_box_is_on_the_thing(tile(lambda: iter([sample()])))
    with pytest.raises(ValueError, match="use up"):
        runflat.preview(iter([sample()]))


def test_a_path_that_was_not_decoded_is_no_picture(make_loader):
    with pytest.raises(ValueError, match="add Decode"):
        runflat.preview(make_loader([sample() | {"image": "a.jpg"}]))


def test_a_paddledetection_reader_is_undone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(sample()["image"]).save("a.png")
    coco = {
        "images": [{"id": 1, "file_name": "a.png", "width": 320, "height": 160}],
        "categories": [{"id": 1, "name": "thing"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [40, 60, 160, 80]}],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    (tmp_path / "reader.yml").write_text("""
        TrainReader:
          inputs_def: {fields: [image, gt_bbox, gt_class]}
          dataset: !COCODataSet {anno_path: coco.json}
          sample_transforms:
          - !DecodeImage {}
          - !NormalizeBox {}
          - !PadBox {num_max_boxes: 4}
          - !BboxXYXY2XYWH {}
          - !NormalizeImage {mean: [0.4, 0.5, 0.6], std: [0.2, 0.3, 0.4], is_channel_first: false}
          - !Permute {to_bgr: true}
    """)
    assert_box_is_on_the_thing(tile(load_reader("reader.yml", num_workers=0)))


def test_a_pytorch_loader_is_shown_without_drawing_from_its_generator():
    torch = pytest.importorskip("torch")
    target = {name: torch.from_numpy(value) for name, value in sample().items()}
    pairs = [(target.pop("image").permute(2, 0, 1) / 255, target)]
    generator = torch.Generator().manual_seed(0)
    sampler = torch.utils.data.WeightedRandomSampler([1], 4, generator=generator)
    before = generator.get_state()
    assert_box_is_on_the_thing(tile(torch.utils.data.DataLoader(pairs, 2, sampler=sampler, collate_fn=tuple)))
    assert torch.equal(generator.get_state(), before)


def middles(loader, count):
    """The middle pixel of each of a square sample's pictures."""
    sheet = np.asarray(runflat.preview(loader, 1)).astype(int)
    assert sheet.shape[1] == 18 + 166 * count
    return sheet[92, 92::166].tolist()


def plain(*colour, side=16):
    return np.full((side, side, len(colour)), colour, np.uint8)


def test_views_and_further_fields_are_side_by_side(make_loader):
    depth = np.zeros((16, 16), np.float32)
    depth[0, 0], depth[4:12, 4:12] = np.nan, 5
    fields = {"image": plain(*GROUND), "hr": plain(*THING, side=32), "depth": depth, "parts": plain(3)[:, :, 0]}
    views = T.Views([T.CenterCrop(12), T.RandomHorizontalFlip(1)])
    steps = [T.Fields(hr="image", depth="map", parts="mask"), views, T.Normalize(MEAN, STD), T.ToCHW()]
    found = middles(make_loader([fields], transform=steps), 8)
    image, hr, (red, _, blue), parts = found[:4]
    assert (found[4:], image, hr) == (found[:4], list(GROUND), list(THING))
    assert red > 100 > blue
    assert parts != image


def test_a_clip_of_many_bands_shows_the_first_three_of_some_frames(make_loader):
    clip = np.stack([plain(10 * frame, *range(1, 20)).transpose(2, 0, 1) for frame in range(10)])
    loader = make_loader([{"image": clip}], transform=T.Layout("TCHW"))
    assert middles(loader, 4) == [[10 * frame, 1, 2] for frame in (0, 3, 6, 9)]
