"""Parquet files with embedded images as an indexed source."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from runflat import checks
from runflat.sources import parquet_file, paths
from runflat.sources.base import facts_of
from runflat.sources.classes import checked_classes
from runflat.sources.draft import Draft, log_problems
from runflat.sources.file_splits import folder_of
from runflat.sources.files import PathLike, existing_folder
from runflat.sources.objects import BoxFormat
from runflat.sources.packed import PackedStrings
from runflat.sources.parquet_columns import OBJECTS, Column, columns_of, roles_of
from runflat.sources.parquet_file import File, decoding
from runflat.sources.parquet_groups import GroupReader
from runflat.sources.parquet_labels import NONE, Numbering, is_missing, within
from runflat.sources.parquet_paths import find_files
from runflat.sources.storage import is_within
from runflat.sources.text import as_path
from runflat.storage.urls import StorageOptions, Url, is_url, redacted
from runflat.transforms.arguments import one_of
from runflat.transforms.errors import AnnotationError, DecodeError


class Parquet:
    """Parquet files with embedded images, as Hugging Face publishes them. It needs `runflat[parquet]`.

    Samples have `image` (the file's bytes), `label` and `path` (`file:row`). A row is read with its whole row group,
    so a loader with `shuffle=True` shuffles by group. A file whose footer is damaged becomes one sample, which fails.

    Args:
        files: A file, a folder, a pattern such as "data/train-*.parquet", or a list of those. They may be URLs.
        classes: The class names in label order. By default they are those that the files list, or else the sorted
            values of the labels.
        split: Which of the files to read, by their names, such as "train". It is needed where there are several.
        image: The column of the images, where there are several.
        label: The column of the labels, where there are several, or False for none. A list gives a multi-hot label.
        fields: Further columns, as in `["caption"]` or `{"mask": "annotation"}`. An image comes as its file's bytes.
        box_format: "xywh", "xyxy" or "cxcywh", to read `boxes` and `labels` from the column `objects`.
        root: The folder of images that a row names and does not hold. By default, that of the Parquet files.
        memory: The bytes in which the latest row groups are kept, once for all workers. It is at least 2.5 times the
            largest group. By default it is what the order needs, and at least 512 MiB.
        storage_options: For URLs: the keys, the endpoint and so on.
        urls: Whether to read an image that a row names outside the root.
    """

    @paths.opens
    def __init__(
        self,
        files: PathLike | Iterable[PathLike],
        classes: Sequence[str] | None = None,
        *,
        split: str | None = None,
        image: str | None = None,
        label: str | bool = True,
        fields: Sequence[str] | Mapping[str, str] = (),
        box_format: BoxFormat | None = None,
        root: PathLike | None = None,
        memory: int | None = None,
        storage_options: StorageOptions | None = None,
        urls: bool = False,
    ) -> None:
        parquet_file.arrow()
        classes = checked_classes(classes)
        self._box_format: BoxFormat | None = box_format and one_of("box_format", box_format, get_args(BoxFormat))
        memory = None if memory is None else checks.integer("memory", int(memory), 1)
        folder = folder_of(found := find_files(files, split))
        self.root = existing_folder(root) if root is not None else folder and paths.absolute(_beside(found[0], folder))
        self._storage, self._origin = paths.storage(), found[0] + (f" and {len(found) - 1} more" if found[1:] else "")
        opened = parquet_file.open_files(found)
        opened, schemas = map(list, zip(*map(_with_columns, opened), strict=True))
        self.problems = [file.damage for file in opened if file.damage]
        if len(self.problems) == len(opened):
            raise DecodeError(self.problems[0])
        first, columns = next((file, each) for file, each in zip(opened, schemas, strict=True) if not file.damage)
        self._roles = roles = roles_of(self._origin, columns, image, label, bool(box_format), fields)
        self._columns = {name: columns[name] for name in roles.columns}
        self.unread = [f"{os.path.basename(first.path)}: the column {n!r}" for n in columns if n not in self._columns]
        for file, own in zip(opened, schemas, strict=True):
            if not file.damage:
                _refuse_other_columns(first, columns, file, own, roles.columns)
        groups = [(number, *group) for number, file in enumerate(opened) for group in _groups(file, roles.columns)]
        if not groups:
            raise ValueError(f"{self._origin} has no samples. Check the path.")
        self.group_reader = GroupReader(opened, groups, roles.columns, memory)

        draft, target = Draft(self._origin, self.root), roles.of_classes(columns)
        if label is True and roles.label and self._has_no_labels(roles.label):  # as in a test set
            self._roles = roles._replace(label=None)
        targets = [roles.of_classes(own or columns) for own in schemas]
        names, values = [each and each.names for each in targets], self._class_values()
        self._numbering = Numbering(draft, names, found, classes, values)
        self.classes, self.counts = self._numbering.classes, Counter[str]()
        own_fields = ("boxes", "labels", "annotated_size") if roles.box else ("label",) if self._roles.label else ()
        self.fields = ("image", *own_fields, *roles.fields, "path")
        self._is_multi_label = bool(self._roles.label and target and target.depth)
        self.sample_facts = facts_of({*own_fields, *{"mask"} & roles.fields.keys()}, "encoded")
        self.sample_facts |= {"label": "soft"} if self._is_multi_label else {}
        self.problems += draft.problems
        log_problems(self.problems)

    def __len__(self) -> int:
        return int(self.group_reader.starts[-1])

    def __getitem__(self, index: int) -> dict[str, Any]:
        index, roles = range(len(self))[index], self._roles
        row, file, path = self.group_reader.row(index), self.group_reader.place(index)[0], self.key(index)
        sample = {"image": self._file(row[roles.image], roles.image, path)}
        try:
            if roles.label:
                sample["label"] = self._numbering.label(row[roles.label], file)
            if roles.box and self._box_format:
                sample |= self._numbering.objects(row[OBJECTS], roles.box, self._box_format, file)
        except ValueError as error:
            raise AnnotationError(f"{path}: {error}. Correct or remove the row, or pass label=False.") from None
        for name, column in roles.fields.items():
            is_image = self._columns[column][:2] == ("image", 0)
            sample[name] = self._file(row[column], column, path) if is_image else row[column]
        sample["path"] = path
        return sample

    def key(self, index: int) -> str:
        """The file, and the number there of the row at this `index`."""
        file, row = self.group_reader.place(range(len(self))[index])
        return f"{self.group_reader.files[file].path}:{row}"

    def name_checksums(self) -> NDArray[np.uint32]:
        """One for each sample's name, by which the loader notices that files have moved."""
        files = PackedStrings(self.files()).path_checksums()
        return (files[self.group_reader.file_of_each_row()] + np.arange(len(self))).astype(np.uint32)

    def reads(self, index: int) -> list[Any]:
        """The files that the row at this `index` names and does not hold, if its group has been read."""
        if not (self.group_reader.rows.name_files and (row := self.group_reader.row_at_hand(index))):
            return []
        images = (name for name in self._roles.fields.values() if self._columns[name][:2] == ("image", 0))
        found = (self._held_or_named(row[name], name, self.key(index)) for name in (*images, self._roles.image))
        return [self._storage.part(each) for each in found if isinstance(each, str) and not self._storage.refusal(each)]

    def files(self) -> Iterator[str]:
        """The paths of the Parquet files."""
        return (str(file.path) for file in self.group_reader.files)

    @cached_property
    def labels(self) -> NDArray[Any] | None:
        """Of all samples, read when first asked for. One that has none gets -1, or a row of zeros."""
        if not self._roles.label:
            return None
        labels = np.zeros((len(self), len(self.classes)), bool) if self._is_multi_label else np.full(len(self), NONE)
        for index, (file, value) in enumerate(self.group_reader.column(self._roles.label)):
            with contextlib.suppress(ValueError):
                labels[index] = self._numbering.label(value, file)
        return labels

    def __repr__(self) -> str:
        return f"Parquet({self._origin!r}): {len(self)} images, {len(self.classes)} classes"

    def _file(self, value: Any, column: str, place: str) -> str | bytes:
        if isinstance(found := self._held_or_named(value, column, place), bytes):
            return found
        self.group_reader.rows.note_named_file()
        return self._storage.for_sample(found)

    def _held_or_named(self, value: Any, column: str, place: str) -> str | bytes:
        if isinstance(value, dict):
            value = value.get("path") if value["bytes"] is None else value["bytes"]
        if isinstance(value, bytes):
            return value
        if not value or not isinstance(value, str):
            raise AnnotationError(f"{place} has nothing in its column {column!r}. Correct or remove the row.")
        path = (
            self._storage.path_of(value) if is_url(value) else paths.normalised(paths.join(self.root, as_path(value)))
        )
        if not (self._storage.urls or (self.root and is_within(paths.normalised(path), [self.root]))):
            raise AnnotationError(
                f"{place} only names its image, {redacted(path)}, which lies outside {self.root or 'the root'}. "
                "Pass its folder as root=; or if you trust these files, urls=True."
            )
        return path

    def _class_values(self) -> Iterator[Any]:
        if self._roles.box:
            yield from (within(objects, self._roles.box[1]) for _, objects in self.group_reader.column(OBJECTS))
        elif self._roles.label:
            yield from (value for _, value in self.group_reader.column(self._roles.label))

    def _has_no_labels(self, column: str) -> bool:
        """Nearly always, the first group shows one."""
        values = chain(self.group_reader.column(column, 1), self.group_reader.column(column))
        return all(is_missing(value) for _, value in values)


def _beside(file: str, path: str) -> str:
    return file.beside(path) if isinstance(file, Url) else path


def _with_columns(file: File) -> tuple[File, dict[str, Column]]:
    try:
        with decoding(f"The footer of {file.path}"):
            return file, {} if file.damage else columns_of(file.metadata)
    except DecodeError as error:
        return file._replace(footer=b"", damage=str(error)), {}


def _refuse_other_columns(
    first: File, columns: Mapping[str, Column], file: File, own: Mapping[str, Column], read: list[str]
) -> None:
    for name in read:
        if str(own.get(name)) != str(columns[name]):
            raise ValueError(
                f"The column {name!r} is {columns[name]} in {first.path}, but {own.get(name, 'missing')} in "
                f"{file.path}. Choose columns that all files have with image=, label= and fields=, or choose files "
                "of one kind with split= or a pattern."
            )


def _groups(file: File, columns: list[str]) -> Iterator[tuple[int, int, int]]:
    """The number, rows and bytes of each that is not empty. A damaged file counts as one row."""
    if file.damage:
        yield 0, 1, 0
        return
    metadata = file.metadata
    for number in range(metadata.num_row_groups):
        group, size = metadata.row_group(number), parquet_file.size_of(file, number, columns)
        if size > parquet_file.MAX_GROUP_BYTES or group.num_rows > parquet_file.MAX_GROUP_ROWS:
            raise ValueError(parquet_file.too_large(file, number))
        if group.num_rows > 0:
            yield number, group.num_rows, size
