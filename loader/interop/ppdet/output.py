"""The steps that a reader adds to its config's: leaving out empty samples, and picking the fields."""

from typing import Any

import numpy as np

from runflat.errors import Skip
from runflat.interop.ppdet.base import Operator
from runflat.interop.ppdet.config import suggestion
from runflat.transforms.base import NOTHING
from runflat.transforms.compose import Step
from runflat.transforms.context import Context
from runflat.transforms.errors import ChainError
from runflat.transforms.fields import Fields
from runflat.transforms.render.pending import Pending

# Fields of a batch, by the record's field that they are made from.
SOURCES = {"im_shape": "h", "im_size": "h", "is_difficult": "difficult", "gt_mask": "gt_poly"}
_DTYPES = {"im_id": np.int64, "gt_bbox": np.float32, "gt_score": np.float32, "im_info": np.float32} | dict.fromkeys(
    ("gt_class", "is_crowd", "is_difficult", "semantic"), np.int32
)
_PROVIDERS = {
    "target": "Gt2YoloTarget gives it, with use_fine_grained_loss: true.",
    "semantic": "COCODataSet gives it, with load_semantic: true.",
    "is_difficult": "VOCDataSet gives it.",
    "gt_mask": "COCODataSet gives it.",
}


def is_empty(record: Fields, needs_polygons: bool) -> bool:
    """Whether it is annotated, and yet has nothing to learn from. PadBox's rows of zeros do not count."""
    if "gt_bbox" not in record:
        return False
    lacks_polygons = needs_polygons and not all(polygons and all(map(len, polygons)) for polygons in record["gt_poly"])
    return lacks_polygons or not np.any(record["gt_bbox"])


class DropEmpty(Operator):
    needs = NOTHING

    def run(self, sample: Any, context: Context) -> Any:
        if is_empty(sample, "gt_mask" in self.setting.fields and "gt_poly" in sample):
            raise Skip
        return sample


class PickFields(Operator):
    """The fields of inputs_def, in the dtypes that Paddle's feeder cast them to."""

    on_batches = True
    for_preview: Step | None = None  # the step that takes its place there

    def __init__(self, fields: list[str]) -> None:
        self.fields = fields
        self.needs = {"stage": "decoded"} if "image" in fields else {}
        self.fixes = {"stage": "Put DecodeImage in sample_transforms."}
        self.reads = tuple(SOURCES.get(name, name) for name in fields)

    @property
    def name(self) -> str:
        return "inputs_def"

    def lacks(self, field: str) -> str:
        name = self.fields[self.reads.index(field)]
        provider = _PROVIDERS.get(name.rstrip("0123456789"), "Correct or remove it.")
        return (
            f"names the field {name}, which nothing gives. {provider}{suggestion(name, {*SOURCES, *_DTYPES} - {name})}"
        )

    def run(self, sample: Any, context: Context) -> Any:
        for source in self.reads:
            if source not in sample:
                raise ChainError(f"{self.place}, {self.name}, {self.lacks(source)}")
        return {name: _field(sample, name) for name in self.fields}


def _field(sample: Fields, name: str) -> Any:
    if name == "im_shape":
        return np.array([sample["h"], sample["w"], 1], np.float32)
    if name == "im_size":
        return np.array([sample["h"], sample["w"]], np.int32)
    value = sample[SOURCES.get(name, name)]
    if name == "gt_mask":
        return [[np.array(polygon, np.float32).reshape(-1, 2) for polygon in polygons or ()] for polygons in value]
    if name == "image":
        return as_float32(value)
    return np.asarray(value, _DTYPES[name]) if name in _DTYPES else value


def as_float32(image: Any) -> Any:
    if type(image) is not Pending:
        return np.asarray(image, np.float32)
    return image if image.depth == "float32" else image.rescale((1,) * image.channels, (0,) * image.channels)
