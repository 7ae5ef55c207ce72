"""Any dataset of PaddleDetection records, as the loader takes it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from runflat.interop.ppdet.base import RECORD, present
from runflat.interop.ppdet.datasets import DataSet
from runflat.interop.ppdet.output import is_empty
from runflat.log import logger
from runflat.transforms.fields import Fields

_PROBES = 32


class Records:
    """With `drop_empty`, those without boxes are left out here, so that batches stay full."""

    def __init__(
        self, dataset: Any, fields: Sequence[str], drop_empty: bool, indices: Sequence[int] | None = None
    ) -> None:
        if isinstance(dataset, DataSet):
            dataset = dataset.open(fields)
        elif hasattr(dataset, "get_roidb"):
            dataset = dataset.get_roidb()
        if not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__") or isinstance(dataset, (str, dict)):
            raise ValueError(f"it must be a sequence of records or have get_roidb(), but is {type(dataset).__name__}.")
        self.source = dataset
        self.wrapped = [dataset]
        self.classes = list(getattr(dataset, "classes", ()))
        self.label_names = getattr(dataset, "label_names", None)
        self.indices = np.arange(len(dataset)) if indices is None else np.array(indices)
        names = {name for _, record in readable(self, _PROBES) for name in record}
        if "boxes" in names and "gt_bbox" not in names:
            raise ValueError("it has runflat's fields. Use COCODataSet or VOCDataSet, or give it gt_bbox and gt_class.")
        self.sample_facts = {**RECORD, **present(list(names)), "fields": "known" if names else "unknown"}
        if drop_empty:
            polygons = "gt_mask" in fields and "gt_poly" in names
            if empty := [index for index, record in readable(self) if is_empty(record, polygons)]:
                logger.info("runflat: drop_empty leaves out %d of %d records.", len(empty), len(self))
                self.indices = np.delete(self.indices, empty)
        if not len(self):
            raise ValueError("it has no records, or none with boxes. Check its paths, or set drop_empty: false.")

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Fields:
        record = dict(self.source[self.indices.item(index)])
        if "image" not in record:
            record["image"] = record["im_file"]
        if "gt_bbox" in record:
            record["gt_bbox"] = np.asarray(record["gt_bbox"], np.float32).reshape(-1, 4)
            record.setdefault("gt_score", np.ones(len(record["gt_bbox"]), np.float32))
            record.setdefault("is_crowd", np.zeros(len(record["gt_bbox"]), np.int32))
            for name in ("gt_class", "gt_score", "is_crowd", "difficult"):
                if name in record:
                    record[name] = np.reshape(record[name], (len(record["gt_bbox"]), 1))
        record.setdefault("im_id", np.array([self.indices.item(index)]))
        return record

    def key(self, index: int) -> str:
        at = self.indices.item(index)
        return str(self.source.key(at) if hasattr(self.source, "key") else self.source[at].get("im_file", at))


def readable(records: Any, limit: int | None = None) -> Iterator[tuple[int, Fields]]:
    """A record that raises is left for the loader, which quarantines it."""
    for index in range(len(records))[:limit]:
        try:
            record = records[index]
        except Exception:
            continue
        yield index, record


class ClassAwareSampler:
    """Draws with replacement, so that rare classes come up as often as common ones."""

    def __init__(self, records: Records, seed: int) -> None:
        classes = {index: np.unique(record.get("gt_class", ())).astype(int) for index, record in readable(records)}
        images_with = np.bincount(np.concatenate([np.zeros(0, int), *classes.values()]))
        self.weights = np.zeros(len(records))
        for index, own in classes.items():
            self.weights[index] = (1 / images_with[own]).sum()
        if not self.weights.any():
            raise ValueError("it has no gt_class, which class_aware_sampling needs. Turn that off.")
        self.seed = seed
        self.epoch = 0

    def __len__(self) -> int:
        return len(self.weights)

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng([self.seed, self.epoch])
        yield from rng.choice(len(self), len(self), p=self.weights / self.weights.sum()).tolist()

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
