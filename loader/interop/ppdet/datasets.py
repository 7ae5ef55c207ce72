"""PaddleDetection's datasets. Each holds its arguments, and `open` indexes the files as runflat's sources do."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from runflat.interop.ppdet.arguments import check_types
from runflat.sources.base import FileSource
from runflat.sources.coco import COCO
from runflat.sources.draft import Draft
from runflat.sources.files import absolute, existing_file, existing_folder, find_images, progress, without_suffix
from runflat.sources.text import as_path, class_name, read_lines
from runflat.sources.voc_file import VocFile, read_voc_file, voc_objects
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.errors import AnnotationError
from runflat.transforms.fields import Fields

Location = str | os.PathLike  # type: ignore[type-arg]  # isinstance takes no subscript
_VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog"),
    *("horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
_IMAGE_AND_XML = re.compile(r"(.+?\.\w+)\s+(.+\.xml)", re.IGNORECASE)
_ID = re.compile(r"\s*-?\d{1,18}\s*")


@dataclass(kw_only=True)
class DataSet:
    dataset_dir: Location | None = None
    image_dir: Location | None = None
    anno_path: Location | None = None
    sample_num: int = -1
    with_background: bool = True

    def __post_init__(self) -> None:
        check_types(self)

    def open(self, fields: Sequence[str]) -> "FileSource | CocoRecords":
        """The records, with what these fields of a batch take."""
        raise NotImplementedError

    def path(self, name: Location | None) -> str:
        return absolute(os.path.join(*(as_path(os.fspath(part or "")) for part in (self.dataset_dir, name))))

    def taken(self, count: int) -> int:
        return min(self.sample_num, count) if self.sample_num > 0 else count


@dataclass(kw_only=True)
class COCODataSet(DataSet):
    """A dataset in COCO's format, for `load_reader(dataset=...)`.

    Args:
        dataset_dir: The folder that the other paths are relative to.
        image_dir, anno_path: The folder of images, and the JSON file of annotations.
        sample_num: If above 0, only this many images are used.
        with_background: Whether a 0.x config numbers classes from 1, which leaves 0 for the background.
        load_semantic: Whether to read the field `semantic` from the PNG files in stuffthingmaps/train2017.
    """

    load_semantic: bool = False

    def open(self, fields: Sequence[str]) -> "FileSource | CocoRecords":
        return CocoRecords(self, "gt_mask" in fields)


@dataclass(kw_only=True)
class VOCDataSet(DataSet):
    """A dataset in Pascal VOC's format, for `load_reader(dataset=...)`.

    Args:
        dataset_dir: The folder that the other paths are relative to.
        anno_path, image_dir: A text file with an image and its XML file on each line, and the folder that those are in.
        sample_num: If above 0, only this many images are used.
        with_background: Whether a 0.x config numbers classes from 1, which leaves 0 for the background.
        use_default_label: Whether to use VOC's 20 classes instead of `label_list`.
        label_list: A text file with a class name on each line.
    """

    use_default_label: bool = False
    label_list: Location = "label_list.txt"

    def open(self, fields: Sequence[str]) -> "FileSource | CocoRecords":
        return VocRecords(self)


@dataclass(kw_only=True)
class ImageFolder(DataSet):
    """Images without labels, for `load_reader(dataset=...)`.

    Args:
        dataset_dir: The folder that the other paths are relative to.
        image_dir: An image file or a folder, or a list of them.
        sample_num: If above 0, only this many images are used.
        anno_path, use_default_label, with_background: These are accepted, as configs have them, but have no effect.
    """

    image_dir: Any = None
    use_default_label: bool | None = None

    def open(self, fields: Sequence[str]) -> "FileSource | CocoRecords":
        if not self.image_dir and not self.dataset_dir:
            raise ValueError("it names no images. Pass dataset=ImageFolder(image_dir=...), with a folder or files.")
        draft = Draft(self.path(""), "")
        for path in map(self.path, self.image_dir if isinstance(self.image_dir, (list, tuple)) else [self.image_dir]):
            names = [path] if os.path.isfile(path) else sorted(find_images(existing_folder(path)))
            draft.images += [os.path.join(path, name) for name in names]
        del draft.images[self.taken(len(draft.images)) :]
        return _FolderRecords(draft, ())


class _FolderRecords(FileSource):
    def __getitem__(self, index: int) -> Fields:
        return {"im_file": self.key(index), "im_id": np.array([index])}


class _UnmergedCOCO(COCO):
    """Models number every category of the file, and are evaluated on every image id."""

    _merges = False


class CocoRecords:
    def __init__(self, dataset: COCODataSet, polygons: bool, *, crowd: bool = False, inclusive: bool = True) -> None:
        """With `inclusive`, the far corner is a pixel of the box."""
        self._dataset = dataset
        self._inclusive = inclusive
        self._coco = _UnmergedCOCO(
            dataset.path(dataset.image_dir), dataset.path(dataset.anno_path), masks=polygons, crowd=crowd
        )
        self.classes = self._coco.classes
        # Models number the categories in the file's order.
        self._numbers = np.array(self._coco.category_places, np.int32) + dataset.with_background
        self.label_names = dict(zip(self._numbers.tolist(), self.classes, strict=True))

    def __len__(self) -> int:
        return self._dataset.taken(len(self._coco))

    def key(self, index: int) -> str:
        return self._coco.key(index)

    def __getitem__(self, index: int) -> Fields:
        sample = self._coco.undrawn(range(len(self))[index])
        record = _record(sample, sample["image_id"])
        if self._dataset.load_semantic:
            name = without_suffix(os.path.basename(sample["path"])) + ".png"
            record["semantic"] = self._dataset.path(os.path.join("stuffthingmaps", "train2017", name))
        if not self._coco.counts["boxes"]:  # a test set
            return record
        boxes, crowds = sample["boxes"], sample["iscrowd"]
        if self._inclusive:
            boxes = np.hstack([boxes[:, :2], np.maximum(boxes[:, :2], boxes[:, 2:] - 1)])
        if "masks" in sample:
            shapes = zip(sample["masks"], crowds, strict=True)
            record["gt_poly"] = [[[0.0] * 8] if crowd else self._polygons(*shape) for shape, crowd in shapes]
        labels = _labels(boxes, self._numbers[sample["labels"]])
        return record | labels | {"is_crowd": crowds.astype(np.int32)[:, None]}

    def _polygons(self, annotation_id: object, polygons: object) -> list[list[float]]:
        if not isinstance(polygons, list) or any(not isinstance(each, list) or len(each) % 2 for each in polygons):
            raise AnnotationError(
                f"{self._dataset.path(self._dataset.anno_path)}, annotation {annotation_id!r}: masks must be "
                "polygons, as lists of x and y. Convert its segmentation, or mark it as a crowd."
            )
        return polygons


class VocRecords(FileSource):
    def __init__(self, dataset: VOCDataSet, *, allow_empty: bool = False) -> None:
        self._first_class = int(dataset.with_background)
        classes: Sequence[str] = _VOC_CLASSES
        if not dataset.use_default_label:
            classes = [class_name(line) for _, line in read_lines(existing_file(dataset.path(dataset.label_list)))]
        known = set(classes)
        draft = Draft(existing_file(dataset.path(dataset.anno_path)), dataset.path(dataset.image_dir))
        files, ids = [], []
        for count, (line_number, line) in enumerate(progress(read_lines(draft.origin), "files")):
            if 0 < dataset.sample_num <= len(draft.images):
                break
            if names := _IMAGE_AND_XML.fullmatch(line):
                image, file = as_path(names[1]), read_voc_file(os.path.join(draft.root, as_path(names[2])))
            else:
                image = f"{draft.origin}:{line_number}"
                file = VocFile(image, error="it is not an image and an XML file, with a space between")
            if not (file.names or file.error or allow_empty):
                continue
            sample = draft.add(image)
            files.append(file)
            ids.append(int(file.image_id) if _ID.fullmatch(file.image_id) else count)
            if file.error:
                draft.fail(sample, file.path, file.error)
            for name in (name for name in file.names if name not in known):
                fix = "Add it to label_list, with use_default_label: false in 0.x."
                draft.fail(sample, file.path, f"{name!r} is not among the classes", fix)
        objects = voc_objects(draft, files, classes)
        super().__init__(draft, classes, objects=objects, extras={"image_id": ids})
        self.label_names = dict(enumerate(classes, self._first_class))

    def __getitem__(self, index: int) -> Fields:
        sample = super().__getitem__(index)
        boxes, (height, width) = sample["boxes"], sample["annotated_size"]
        if height:
            boxes[:, 2:] = np.minimum(boxes[:, 2:], (width - 1, height - 1))
        kept = (boxes[:, :2] < boxes[:, 2:]).all(1)
        labels = _labels(boxes[kept], sample["labels"][kept] + self._first_class)
        difficult = sample["difficult"][kept, None].astype(np.int32)
        return _record(sample, sample["image_id"]) | labels | {"difficult": difficult}


def _record(sample: Fields, image_id: object) -> Fields:
    height, width = size = sample["annotated_size"]
    record = {"im_file": sample["path"], "im_id": np.array([image_id]), "h": float(height), "w": float(width)}
    return record | {"annotated_size": size}


def _labels(boxes: Array, classes: Array) -> Fields:
    return {
        "gt_bbox": boxes,
        "gt_class": classes.astype(np.int32)[:, None],
        "gt_score": np.ones((len(boxes), 1), np.float32),
        "is_crowd": np.zeros((len(boxes), 1), np.int32),
    }
