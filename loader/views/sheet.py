"""A sheet of samples, as the model gets them."""

import contextlib
import math
import os
from collections.abc import Iterator
from itertools import islice
from typing import Any

from PIL import Image, ImageDraw

from runflat import checks
from runflat.dataset import key_of, path_in
from runflat.reports.drawing import Colour, Scene, draw, font, shortened
from runflat.runtime.engine import Engine
from runflat.sampling.stream import is_read_once
from runflat.transforms.compose import as_steps
from runflat.views import variants
from runflat.views.scenes import NothingToShow, SceneBuilder

_SIDE, _CAPTION, _LINE, _GAP = 320, 36, 17, 6
_SMALL_SIDE, _IN_A_ROW = 160, 10  # for a sample of several pictures
_MAX_COUNT = 1024
_PAPER, _INK, _FAINT = (32, 33, 36), (240, 240, 240), (154, 160, 166)


def preview(loader: object, count: int = 16, *, seed: int = 0) -> Image.Image:
    """Random samples after all steps, un-normalised, with their boxes, masks, keypoints and class names.

    A sample's views, further images, maps and masks, and some frames of a clip, are shown side by side.

    `loader` is runflat's or PyTorch's, which stays as it was, or a dataset. `seed` picks the `count` samples and
    their draws. A notebook shows the picture inline.
    """
    if checks.integer("count", count, 1) > _MAX_COUNT:
        raise NothingToShow(f"A sheet holds at most {_MAX_COUNT} samples, not {count}. Draw several, with other seeds.")
    tiles = list(islice(_tiles(variants.as_engine(loader), count, checks.integer("seed", seed, 0)), count))
    if not tiles:
        raise NothingToShow("There are no samples to show.")
    # As many columns as make the sheet about as wide as one of single pictures.
    return _grid(tiles, math.ceil(math.sqrt(len(tiles)) * _SIDE / max(_SIDE, *(tile.width for tile in tiles))), _GAP)


def _grid(tiles: list[Image.Image], columns: int, margin: int) -> Image.Image:
    width, height = (max(tile.size[axis] for tile in tiles) + _GAP for axis in (0, 1))
    rows, extra = -(-len(tiles) // columns), 2 * margin - _GAP
    sheet = Image.new("RGB", (columns * width + extra, rows * height + extra), _PAPER)
    for number, tile in enumerate(tiles):
        row, column = divmod(number, columns)
        sheet.paste(tile, (column * width + margin, (row + 1) * height - tile.height + margin - _GAP))
    return sheet


def _tiles(engine: Engine, count: int, seed: int) -> Iterator[Image.Image]:
    config = engine.config
    if is_read_once(config.dataset):
        raise NothingToShow("A preview would use up items of this iterator. Give a function that returns one.")
    # A last step that only repacks samples for the model has a twin that repacks them to be looked at.
    batch_steps = [getattr(step, "for_preview", step) for step in as_steps(config.batch_transform)]
    changes: dict[str, Any] = {"seed": seed, "with_info": True, "drop_last": False, "ordered": True, "ragged": ()}
    changes |= {"max_failures": 0.9}  # or a chain that always fails would be tried on the whole dataset
    changes |= variants.at_random(config, count)
    changes |= {"num_workers": max(config.num_workers, 1)}  # a crash must not take the notebook with it
    with contextlib.closing(variants.trial(engine, batch_transform=batch_steps, collate_fn=list, **changes)) as trial:
        trial.set_epoch(engine.epoch)
        builder = SceneBuilder(trial.job(trial.plan()))
        for samples, info in trial:
            in_order = len(samples) == len(info.indices)
            for number, sample in enumerate(samples):
                scenes = builder.scenes(sample)
                key = path_in(sample) or (in_order and key_of(config.dataset, info.indices[number], None))
                yield _side_by_side(scenes, os.path.basename(key or ""))


def _side_by_side(scenes: list[Scene], name: str) -> Image.Image:
    if len(scenes) == 1:
        return _tile(scenes[0], name, _SIDE)
    tiles = [_tile(scene, "" if number else name, _SMALL_SIDE) for number, scene in enumerate(scenes)]
    return _grid(tiles, min(len(tiles), _IN_A_ROW), _GAP)


def _tile(scene: Scene, name: str, side: int) -> Image.Image:
    picture = draw(scene, side)
    legend = list(_legend(scene, side))
    below = picture.height + (legend[-1][1] if legend else 0)  # a caption has the last line to itself
    below += _LINE if legend and (scene.caption or scene.boxes) else 0
    tile = Image.new("RGB", (side, below + _CAPTION), _PAPER)
    tile.paste(picture, ((side - picture.width) // 2, 0))
    caption = scene.caption or (f"{len(scene.boxes)} box{'' if len(scene.boxes) == 1 else 'es'}" if scene.boxes else "")
    pen, size = ImageDraw.Draw(tile), "{} x {}".format(*scene.picture.size)
    for x, y, text, colour in legend:
        pen.text((x, picture.height + 2 + y), text, colour, font(13))
    pen.text((0, below + 2), shortened(caption, side, 13), _INK, font(13))
    pen.text((0, below + 2 + _LINE), shortened(f"{size}  {name}", side), _FAINT, font())
    return tile


def _legend(scene: Scene, side: int) -> Iterator[tuple[int, int, str, Colour]]:
    """The place of each name of a mask's classes, in as many lines as they need."""
    x = y = 0
    for name, colour in scene.legend:
        width = math.ceil(font(13).getlength(text := shortened(name, side, 13)))
        if x and x + width > side:
            x, y = 0, y + _LINE
        yield x, y, text, colour
        x += width + 2 * _GAP
