"""PaddleDetection 2.x and 0.x reader configs, run by runflat's loader. Start with `load_reader`."""

from runflat.interop.ppdet.config import ConfigError
from runflat.interop.ppdet.datasets import COCODataSet, ImageFolder, VOCDataSet
from runflat.interop.ppdet.reader import check_reader, load_reader
from runflat.interop.ppdet.tags import register

__all__ = ["COCODataSet", "ConfigError", "ImageFolder", "VOCDataSet", "check_reader", "load_reader", "register"]
