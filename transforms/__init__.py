"""Transforms: functions of a sample and a random generator. They work in a loader, or alone."""

from runflat.transforms.base import Transform
from runflat.transforms.compose import Compose, OnField
from runflat.transforms.crop import CenterCrop, RandomCrop, RandomResizedCrop
from runflat.transforms.decode import Decode
from runflat.transforms.errors import AnnotationError, ChainError, DecodeError
from runflat.transforms.flip import RandomHorizontalFlip, RandomVerticalFlip
from runflat.transforms.normalize import Normalize, ToCHW
from runflat.transforms.resize import Resize

__all__ = [
    "AnnotationError",
    "CenterCrop",
    "ChainError",
    "Compose",
    "Decode",
    "DecodeError",
    "Normalize",
    "OnField",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
    "ToCHW",
    "Transform",
]
