"""Draws the README's picture, from generated images of shapes: python examples/pictures.py docs/preview.png"""

import sys

import numpy as np
from PIL import Image, ImageDraw

import runflat
from runflat import transforms as T
from runflat.sources import Arrays

CLASSES = ["disc", "square", "triangle"]
WIDTH, HEIGHT = 480, 320


def scene(rng: np.random.Generator) -> tuple[np.ndarray, list[list[int]], list[int], np.ndarray]:
    """An image, and a box, a label and a mask for each shape in it."""
    image = Image.fromarray(rng.integers(30, 110, (2, 3, 3), np.uint8)).resize(
        (WIDTH, HEIGHT), Image.Resampling.BICUBIC
    )
    boxes, labels, masks = [], rng.integers(len(CLASSES), size=3).tolist(), []
    for column, label in enumerate(labels):
        side = int(rng.integers(70, 130))
        left, top = column * WIDTH // 3 + int(rng.integers(WIDTH // 3 - side)), int(rng.integers(HEIGHT - side))
        right, bottom = left + side, top + side
        pen = ImageDraw.Draw(mask := Image.new("1", image.size))
        if CLASSES[label] == "triangle":
            pen.polygon([left, bottom, right, bottom, left + side // 2, top], 1)
        else:
            (pen.ellipse if CLASSES[label] == "disc" else pen.rectangle)([left, top, right, bottom], 1)
        image.paste(tuple(rng.integers(150, 256, 3).tolist()), mask=mask)
        boxes.append([left, top, right + 1, bottom + 1])
        masks.append(np.asarray(mask, np.uint8))
    return np.asarray(image), boxes, labels, np.stack(masks)


generator = np.random.default_rng(0)
images, boxes, labels, masks = zip(*(scene(generator) for _ in range(16)), strict=True)
steps = [
    T.RandomAffine(12, scale=(0.8, 1.2), interpolation="bilinear"),
    T.RandomHorizontalFlip(),
    T.ColorJitter(0.3, 0.3),
    T.Normalize(0.45, 0.22),
    T.ToCHW(),
]
loader = runflat.DataLoader(Arrays(images, labels, CLASSES, boxes=boxes, masks=masks), 4, transform=steps)
runflat.preview(loader, 6).save(sys.argv[1] if sys.argv[1:] else "preview.png", optimize=True)
