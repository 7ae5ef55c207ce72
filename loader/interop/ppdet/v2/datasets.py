"""The datasets of 2.x: their arguments, and which records they use in which order. The files are read as in 0.x."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from runflat.interop.ppdet import datasets, records
from runflat.interop.ppdet.arguments import check_types, require
from runflat.interop.ppdet.base import PER_BOX
from runflat.interop.ppdet.datasets import CocoRecords, Location, VocRecords
from runflat.log import logger
from runflat.transforms.fields import Fields

LABELS = (*PER_BOX, "gt_poly")
_MAX_REPEAT = 1_000_000


@dataclass(kw_only=True)
class DataSet:
    dataset_dir: Location | None = None
    image_dir: Location | None = None
    anno_path: Location | None = None
    data_fields: Sequence[str] = ("image",)
    sample_num: int = -1
    repeat: int = 1
    allow_empty: bool = False
    empty_ratio: float = 1.0

    labels: ClassVar[tuple[str, ...]] = ()  # those that its files have
    sorts_by_id: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_types(self)
        known = ("image", *LABELS)
        require(self, "data_fields", set(self.data_fields) <= set(known), f"among {', '.join(known)}")
        require(self, "repeat", 1 <= self.repeat <= _MAX_REPEAT, f"from 1 to {_MAX_REPEAT:,}")

    @property
    def fields(self) -> list[str]:
        """As in 2.x, a label that this kind of dataset does not have is left out."""
        return ["image", *(name for name in self.labels if name in self.data_fields)]

    @property
    def paths(self) -> dict[str, Any]:
        return {"dataset_dir": self.dataset_dir, "image_dir": self.image_dir, "anno_path": self.anno_path}

    def open(self) -> Any:
        raise NotImplementedError

    def used(self, source: Any) -> list[int]:
        """The indices of the records, in order. One that raises stays, for the loader to quarantine."""
        ids, empty = {}, set()
        for index, record in records.readable(source):
            ids[index] = record["im_id"].item()
            lacks_polygons = "gt_poly" in record and not any(map(any, record["gt_poly"]))
            if "gt_bbox" in record and (not len(record["gt_bbox"]) or (lacks_polygons and not self.allow_empty)):
                empty.add(index)
        order = list(range(len(source)))
        if self.sorts_by_id:
            order = [*sorted(ids, key=ids.__getitem__), *(index for index in order if index not in ids)]
        if empty and not self.allow_empty:
            logger.info("runflat: without allow_empty, %d of %d records are left out.", len(empty), len(source))
            order = [index for index in order if index not in empty]
        order = order[: self.sample_num if self.sample_num > 0 else None]
        full, empties = [at for at in order if at not in empty], [at for at in order if at in empty]
        if 0 <= self.empty_ratio < 1:
            most = int(len(full) * self.empty_ratio / (1 - self.empty_ratio))
            empties = np.random.default_rng(0).permutation(empties)[:most].tolist()  # all ranks must agree
        if not full + empties:
            raise ValueError("it has no records with boxes. Check its paths, or set allow_empty: true.")
        return full + empties


@dataclass(kw_only=True)
class COCODataSet(DataSet):
    load_crowd: bool = False

    labels = ("gt_bbox", "gt_class", "is_crowd", "gt_poly")
    sorts_by_id = True

    def open(self) -> Any:
        files = datasets.COCODataSet(**self.paths, with_background=False)
        return CocoRecords(files, "gt_poly" in self.data_fields, crowd=self.load_crowd, inclusive=False)


@dataclass(kw_only=True)
class VOCDataSet(DataSet):
    label_list: Location | None = None

    labels = ("gt_bbox", "gt_class", "gt_score", "difficult")

    def open(self) -> Any:
        names: dict[str, Any] = {"label_list": self.label_list} if self.label_list else {"use_default_label": True}
        files = datasets.VOCDataSet(**self.paths, **names, sample_num=self.sample_num, with_background=False)
        return VocRecords(files, allow_empty=self.allow_empty)


@dataclass(kw_only=True)
class ImageFolder(DataSet):
    image_dir: Any = None
    use_default_label: bool | None = None

    def open(self) -> Any:
        # Alone, dataset_dir only says where the class names are.
        return datasets.ImageFolder(**self.paths if self.image_dir else {}).open(())


@dataclass(kw_only=True)
class MOTImageFolder(ImageFolder):
    """The frames of one sequence, which a tracker names in image_dir. It alone reads data_root and frame_rate."""

    keep_ori_im: bool = False
    data_root: Location | None = None
    video_file: Location | None = None
    frame_rate: float = -1

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, "video_file", self.video_file is None, "null, with its frames saved in image_dir")


DATASETS: list[type[DataSet]] = [COCODataSet, VOCDataSet, ImageFolder, MOTImageFolder]


class Records(records.Records):
    """Of the labels, only those in `fields` are kept; or with None, all of them."""

    def __init__(self, dataset: Any, fields: Sequence[str] | None) -> None:
        self._unwanted = () if fields is None else [name for name in LABELS if name not in fields]
        self._is_users, self._repeat = not isinstance(dataset, DataSet), 1
        source, used = dataset, None
        if isinstance(dataset, DataSet):
            used = dataset.used(source := dataset.open())
        elif hasattr(dataset, "parse_dataset"):  # but never its check_or_download_dataset
            dataset.parse_dataset()
            if (source := getattr(dataset, "roidbs", None)) is None:
                raise ValueError("its parse_dataset must leave a list of records in self.roidbs.")
        super().__init__(source, (), drop_empty=False, indices=used)
        self._repeat = dataset.repeat if hasattr(dataset, "data_fields") and hasattr(dataset, "repeat") else 1

    def __len__(self) -> int:
        return len(self.indices) * self._repeat

    def __getitem__(self, index: int) -> Fields:
        index = range(len(self))[index]
        record = super().__getitem__(index % len(self.indices))
        for name in self._unwanted:
            record.pop(name, None)
        if self._is_users:
            record = copy.deepcopy(record)  # as in 2.x, whose operators write into their arrays
            whole = [name for name in ("gt_class", "is_crowd", "difficult") if name in record]
            record |= {name: np.asarray(record[name], np.int32) for name in whole}
            record["im_id"] = np.reshape(record["im_id"], -1)
        record["curr_iter"] = index
        return record

    def key(self, index: int) -> str:
        return super().key(range(len(self))[index] % len(self.indices))
