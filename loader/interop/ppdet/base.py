"""What the operators share: their place in the config, and their part in the chain check."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from runflat.interop.ppdet.arguments import check_types, require
from runflat.transforms.base import HWC_IMAGE, NOTHING, Transform
from runflat.transforms.check import Facts, Review, in_words
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.render.pending import Pending
from runflat.transforms.roles import USUAL_ROLES

PER_BOX = ("gt_bbox", "gt_class", "gt_score", "is_crowd", "difficult")
UINT8_IMAGE: Facts = {**HWC_IMAGE, "depth": "uint8"}
# As a dataset has them. "frame" is whether the image still has the size that h, w and the boxes are for.
RAW_BOXES: Facts = {"units": "pixels", "corners": "xyxy", "rows": "unpadded", "frame": "unresized"}
RECORD: Facts = {"container": "dict", "stage": "encoded", "sizes": "varied", **RAW_BOXES}
_WORDS = {
    "pixels": "boxes in pixels",
    "shares": "boxes from 0 to 1",
    "xyxy": "boxes as corners",
    "xywh": "boxes as centre and size",
    "unpadded": "boxes that are not padded",
    "padded": "padded boxes",
    "unresized": "an image of the size that h, w and the boxes are for",
    "resized": "a resized image",
    "varied": "images of several sizes",
    "equal": "images of one size",
}
_PROVIDERS = {"shares": "NormalizeBox", "xywh": "BboxXYXY2XYWH", "CHW": "Permute"}


class Setting(NamedTuple):
    """What an operator knows of its reader."""

    fields: Sequence[str] = ()
    mixup_epoch: int | None = None  # None if the config does not say
    num_classes: int = 80
    mosaic_epoch: int | None = None


class Operator(Transform):
    """A dataclass of PaddleDetection's arguments. It moves PaddleDetection's labels, and leaves the image pending."""

    reads: tuple[str, ...] = ()  # fields that the dataset must have
    adds: tuple[str, ...] = ()
    removes: tuple[str, ...] = ()
    # By fact: what would come of it, and the way out where moving the step at fault is not it.
    effects = NOTHING
    fixes = NOTHING
    decoder = "DecodeImage"  # as the config's version calls it
    place = ""  # file and line
    setting = Setting()

    def __post_init__(self) -> None:
        check_types(self)
        for name in (name for name in vars(self) if name.rpartition("_")[2] == "prob"):
            require(self, name, 0 <= getattr(self, name) <= 1, "from 0 to 1")
        self.prepare()

    def prepare(self) -> None:
        """Check the arguments, and declare what depends on them."""

    def review(self, review: Review) -> None:
        """Unlike runflat's own steps, say every need that is not met: here each has a cause of its own."""
        review.place = self.place or review.place
        if self.on_batches and review.on_batches is False:
            review.report(self, "works on a whole batch. Move it to batch_transforms.")
        for name, needed in {**self.needs, **self.label_needs}.items():
            if (found := review.known.get(name)) and found.value != needed:
                review.report(self, self._unmet(name, needed, found.value, found.set_by))
        for name in self.reads:
            if review.holds("fields", "known") and not review.holds(f"field {name}", "present"):
                review.report(self, self.lacks(name))
        self.review_more(review)
        review.learn(self, {**self.gives, **present(self.adds), **{f"field {name}": "absent" for name in self.removes}})

    def review_more(self, review: Review) -> None:
        """Problems that are not one unmet need."""

    def set_image(self, fields: Fields, image: Pending) -> None:
        """For an image that is at the scale of its boxes."""
        fields["image"], fields["h"], fields["w"] = image, float(image.height), float(image.width)
        fields["im_info"] = np.array([image.height, image.width, 1], np.float32)

    def partner(self, context: Context) -> Fields:
        """Another record, as the operators before this one leave it. Set `draws_partners` to use it."""

        def prepared(sample: Fields) -> Fields:
            fields = dict(sample)
            self.take(fields, context)
            return fields

        other: Fields = context.partner(prepared)
        return other

    def review_mixing(self, review: Review, key: str) -> None:
        """For an operator that draws partners until the epoch that this reader key gives."""
        if review.on_batches:
            review.report(self, "draws other samples from the dataset. Move it to sample_transforms.")
        if getattr(self.setting, key) is None:
            review.report(self, f"would do nothing, since the reader has no {key}. Add that, or remove it.")

    def lacks(self, field: str) -> str:
        return f"needs the field {field}, but the dataset has none. Remove {self.name}, or use annotated data."

    def refuse_fields(self, review: Review, *names: str) -> None:
        for name in names:
            if name in self.setting.fields:
                review.report(self, f"cannot keep {name} in step with the image. Remove one of the two.")

    def _unmet(self, name: str, needed: str, found: str, set_by: str | None) -> str:
        providers = {**_PROVIDERS, "decoded": self.decoder}
        if set_by is None:
            source = "the dataset gives"
            fix = f"Put {providers[needed]} before it." if needed in providers else f"Remove {self.name}."
        else:
            place, _, culprit = set_by.rpartition(", ")
            source = f"after {culprit} ({_nearby(place, self.place)}) it gets"
            fix = "Remove one of them." if culprit == self.name else f"Move {culprit} after {self.name}."
            if culprit == self.decoder and needed in providers:
                fix = f"Put {providers[needed]} before it."
        effect = f" {self.effects[name]}" if name in self.effects else ""
        return f"needs {_words(needed)}, but {source} {_words(found)}.{effect} {self.fixes.get(name, fix)}"


def present(fields: Sequence[str]) -> Facts:
    return {f"field {name}": "present" for name in fields}


def facts_after(steps: Sequence[Transform]) -> Facts:
    """What is known of a record that has been through these steps."""
    review = Review(RECORD, 0, USUAL_ROLES)
    for step in steps:
        step.review(review)
    return {name: found.value for name, found in review.known.items()}


def _words(value: str) -> str:
    return _WORDS.get(value) or in_words(value)


def _nearby(place: str, here: str) -> str:
    file, _, line = place.rpartition(":")
    return f"line {line}" if file and file == here.rpartition(":")[0] else place
