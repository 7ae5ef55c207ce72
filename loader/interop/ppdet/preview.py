"""Records as runflat's own samples, for a preview: RGB uint8, with the labels on the image's own pixels."""

import cv2
import numpy as np

from runflat.interop.ppdet.base import facts_after
from runflat.interop.ppdet.images import DecodeImage, NormalizeImage, Permute
from runflat.transforms.base import Transform
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.fields import Fields
from runflat.transforms.render.pending import Pending


class AsSamples:
    """A batch step that undoes what these operators did for the model's sake."""

    def __init__(self, steps: list[Transform]) -> None:
        self._steps = steps
        self._facts = facts_after(steps)

    def __call__(self, records: list[Fields]) -> list[Fields]:
        return [self._sample(record) for record in records]

    def _sample(self, record: Fields) -> Fields:
        image = self._image(record["image"])
        sample = {"image": image, "path": record.get("im_file"), "mask": record.get("semantic")}
        if "gt_bbox" not in record:
            return sample
        stale = self._facts.get("box scale") == "stale"  # the boxes are still at the file's scale
        scale = np.resize(record["scale_factor"], 4) if stale and "scale_factor" in record else np.ones(4)
        boxes = np.array(record["gt_bbox"], np.float32)
        real = boxes.any(1)  # PadBox adds rows of zeros
        if self._facts.get("corners") == "xywh":
            boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        boxes *= np.tile(image.shape[1::-1], 2) if self._facts.get("units") == "shares" else scale
        labels = np.ravel(record.get("gt_class", np.zeros(len(boxes)))).astype(np.int64)
        masks = np.zeros((len(boxes) if "gt_poly" in record else 0, *image.shape[:2]), np.uint8)
        for mask, polygons in zip(masks, record.get("gt_poly", ()), strict=False):  # boxes may be padded or cut
            for polygon in filter(len, polygons or ()):
                cv2.fillPoly(mask, [np.rint(np.reshape(polygon, (-1, 2)) * scale[:2]).astype(np.int32)], (1,))
        masks = np.asarray(record.get("gt_segm", masks))
        return sample | {"boxes": boxes[real], "labels": labels[real], "masks": masks[real] if len(masks) else masks}

    def _image(self, given: object) -> Array:
        image = Pending.of(given).hwc()
        for step in reversed(self._steps):
            if isinstance(step, NormalizeImage):
                image = (image * np.array(step.std) + step.mean) * (255 if step.is_scale else 1)
            elif (isinstance(step, Permute) and step.to_bgr) or (isinstance(step, DecodeImage) and not step.to_rgb):
                image = image[:, :, ::-1]
        return image.clip(0, 255).round().astype(np.uint8)
