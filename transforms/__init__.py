"""Transforms: functions of a sample and a random generator. They work in a loader, or alone."""

from typing import TYPE_CHECKING, NoReturn

from runflat.transforms.base import Transform
from runflat.transforms.compose import Compose, OnField
from runflat.transforms.errors import AnnotationError, ChainError, DecodeError
from runflat.transforms.ops.affine import RandomAffine, RandomRotation
from runflat.transforms.ops.batch import PadBatch, PadBoxes, RandomBatchResize
from runflat.transforms.ops.choice import InEpochs, RandomApply, RandomChoice
from runflat.transforms.ops.colour import ColorJitter, RandomGrayscale, RandomPhotometricDistort, RandomSolarize
from runflat.transforms.ops.crop import CenterCrop, RandomCrop, RandomIoUCrop, RandomResizedCrop
from runflat.transforms.ops.declare import Fields, Layout
from runflat.transforms.ops.decode import Decode
from runflat.transforms.ops.flip import RandomHorizontalFlip, RandomVerticalFlip
from runflat.transforms.ops.labels import ConvertBoxes, PerObject, TrackOriginal, to_original
from runflat.transforms.ops.mix import CutMix, MixUp
from runflat.transforms.ops.mosaic import Mosaic
from runflat.transforms.ops.normalize import Normalize, ToCHW
from runflat.transforms.ops.obscure import GaussianBlur, RandomErasing
from runflat.transforms.ops.pad import Letterbox, Pad, RandomZoomOut
from runflat.transforms.ops.pillow import Pillow
from runflat.transforms.ops.policies import RandAugment, TrivialAugmentWide
from runflat.transforms.ops.resize import RandomResize, RandomShortestSize, Resize, ResizeToBucket
from runflat.transforms.ops.views import Views
from runflat.transforms.ops.with_albumentations import Albumentations
from runflat.transforms.ops.with_torchvision import Torchvision

__all__ = [
    "Albumentations",
    "AnnotationError",
    "CenterCrop",
    "ChainError",
    "ColorJitter",
    "Compose",
    "ConvertBoxes",
    "CutMix",
    "Decode",
    "DecodeError",
    "Fields",
    "GaussianBlur",
    "InEpochs",
    "Layout",
    "Letterbox",
    "MixUp",
    "Mosaic",
    "Normalize",
    "OnField",
    "Pad",
    "PadBatch",
    "PadBoxes",
    "PerObject",
    "Pillow",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomBatchResize",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomIoUCrop",
    "RandomPhotometricDistort",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resize",
    "ResizeToBucket",
    "ToCHW",
    "Torchvision",
    "TrackOriginal",
    "Transform",
    "TrivialAugmentWide",
    "Views",
    "to_original",
]

_INSTEAD = dict.fromkeys(
    ("ToTensor", "ToTensorV2", "ToImage", "ToDtype", "PILToTensor"),
    ' Normalize scales uint8 itself, as in Normalize(0, 1); ToCHW() puts the channels first; and output="torch" on '
    "the loader gives tensors.",
) | {"Lambda": " Any function is a step.", "SanitizeBoundingBoxes": " Every step drops the boxes that it empties."}

if not TYPE_CHECKING:  # which would take any misspelt name for a step

    def __getattr__(name: str) -> NoReturn:
        fix = _INSTEAD.get(name, " For another library's, use Torchvision(step) or Albumentations(step).")
        raise AttributeError(f"runflat.transforms has no {name}.{fix}")
