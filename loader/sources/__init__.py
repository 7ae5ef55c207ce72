"""Datasets for the layouts that people keep on disk. Each gives dicts, and leaves decoding to `Decode`."""

from runflat.sources.arrays import Arrays
from runflat.sources.coco import COCO
from runflat.sources.combine import Concat, Subset, split
from runflat.sources.cvat import CVAT
from runflat.sources.image_folder import ImageFolder
from runflat.sources.labelme import LabelMe
from runflat.sources.list_file import ListFile
from runflat.sources.manifests import CSV, JSONLines
from runflat.sources.mask_folder import MaskFolder
from runflat.sources.opening import open as open
from runflat.sources.paired import Paired
from runflat.sources.parquet import Parquet
from runflat.sources.tar_shards import TarShards
from runflat.sources.voc import VOC
from runflat.sources.voc_segmentation import VOCSegmentation
from runflat.sources.yolo import YOLO
from runflat.storage.urls import Url

# Without `open`, or `import *` would hide Python's own.
__all__ = [
    "COCO",
    "CSV",
    "CVAT",
    "VOC",
    "YOLO",
    "Arrays",
    "Concat",
    "ImageFolder",
    "JSONLines",
    "LabelMe",
    "ListFile",
    "MaskFolder",
    "Paired",
    "Parquet",
    "Subset",
    "TarShards",
    "Url",
    "VOCSegmentation",
    "split",
]
