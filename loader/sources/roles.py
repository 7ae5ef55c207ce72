"""Which column of a manifest holds what. A table whose targets would stay unread is refused."""

import re
from collections.abc import Mapping, Sequence

from runflat.sources.cells import Parser, strict
from runflat.sources.columns import Choice, Columns
from runflat.sources.objects import BoxFormat
from runflat.sources.tables import Sheet
from runflat.sources.text import class_name

_CAPTIONS = ("text", "caption", "captions", "prompt")
_BITS = ("0", "1", "0.0", "1.0", "true", "false")
_ROW_NUMBER = re.compile(r"(unnamed\d+)?(#\d+)?")  # as pandas writes it
_NEVER_LABELS = re.compile(r"(.*\.)?(id|index|imageid|area|iscrowd|(image|img)?(width|height))")
_COORDINATE = re.compile(
    r".*([xy]min|[xy]max|min[xy]|max[xy]|[xy]center|center[xy])|(b?box)?(c?[xy]|[xy][0-2]|left|top)"
)
_COORDINATES = re.compile(r"""[\[( ]*(-?[\d.]+[\[\]() ,;]+){3}-?\d|.{0,200}["'](x|xmin|x1|b?box(es)?|points)["'] ?:""")


class Roles:
    """The keys of the columns. An empty key or list means that there is none."""

    def __init__(
        self,
        sheet: Sheet,
        split: str | None,
        image: str | None,
        label: Sequence[str] | Choice,
        mask: Choice,
        boxes: Sequence[str] | Choice,
        box_format: BoxFormat | None,
        fields: Mapping[str, Parser],
        box_fields: Mapping[str, type],
    ) -> None:
        self._sheet = sheet
        self._columns = columns = Columns(sheet)
        columns.taken.update([split] if split else [], filter(_ROW_NUMBER.fullmatch, list(sheet.names)[:2]))
        self.fields = {name: (columns.named(name), strict(kind)) for name, kind in fields.items()}
        self.box_fields = {name: (columns.named(name, inner=True), strict(kind)) for name, kind in box_fields.items()}
        self.label = columns.named(label, inner=True) if isinstance(label, str) else None
        marked = [columns.named(name) for name in label] if label and not self.label else []
        self.mask = columns.named(mask) if mask else None
        if image is None and sheet.has_only_classes and "filename" in sheet.names:
            image = "filename"
        self.image = (columns.named(image) if image else columns.find("image")) or ""
        if not self.image:
            raise ValueError(f"{sheet.path} has no image column among {self._written()}. Name it with image=.")

        if label is None and sheet.has_only_classes and self._are_bits(self._unread()):
            marked = self._unread()
        elif label is None:
            self.label = (columns.inner and columns.find("label", columns.inner)) or columns.find("label")
            rest = [key for key in self._unread() if not _NEVER_LABELS.fullmatch(key)]
            if not self.label and not boxes and rest[1:] and self._are_bits(rest):
                marked = rest
        columns.taken.update(marked)
        self.class_columns = {key: class_name(sheet.names[key]) for key in marked}
        if mask is None:
            self.mask = columns.find("mask")
        self.box, self.box_format = columns.boxes(boxes, box_format)
        if box_fields and not self.box:
            raise ValueError(f"{sheet.path} has no boxes for box_fields. Name their columns with boxes=.")
        if marked and self.box:
            raise ValueError(f"{sheet.path} has boxes, which take one column as label=. Name it, or pass boxes=False.")
        self.size = [(self._side(side) if self.box else None) or "" for side in ("height", "width")]
        # With a row for each box, a text may be that of the box.
        captions = [key for key in self._unread() if key in _CAPTIONS and (columns.inner or not self.box)]
        self.captions = captions
        columns.taken.update(captions)

        unread = [key for key in self._unread() if key in sheet.examples]
        if boxes is None:
            self._refuse_unread_boxes(unread)
        if label is None and not self.label and not marked and (self.box or not self.mask):
            self._refuse_unread_labels(unread)
        self.unread = self._written(unread)

    def _unread(self) -> list[str]:
        return [key for key in self._sheet.names if key not in self._columns.taken]

    def _written(self, keys: Sequence[str] | None = None) -> list[str]:
        return [self._sheet.names[key] for key in (self._sheet.names if keys is None else keys)]

    def _side(self, side: str) -> str | None:
        """The image's width or height, which may be a field as well."""
        names = [name for name in (side, "image" + side, "img" + side) if name in self._sheet.names]
        # Beside a box that has a size of its own, a bare "width" may be the box's.
        if {"width", "height"} & set(self.box):
            names = [name for name in names if name != side]
        self._columns.taken.update(names[:1])
        return next(iter(names), None)

    def _are_bits(self, keys: Sequence[str]) -> bool:
        """Whether these columns all hold 0 and 1, but for a few bad cells."""
        columns = [[str(cell).lower() in _BITS for cell in self._sheet.examples.get(key, ())] for key in keys]
        return any(columns) and all(4 * sum(fits) >= 3 * len(fits) for fits in columns)

    def _refuse_unread_boxes(self, unread: Sequence[str]) -> None:
        like = [key for key in unread if _COORDINATE.fullmatch(key.rpartition(".")[2])]
        like = like if like[1:] else []  # one alone, such as "y", is no box
        if not self.box:
            examples = self._sheet.examples
            like += [key for key in unread if "bbox" in key or _COORDINATES.match(str(examples[key][0])[:400])]
        if like:
            raise ValueError(
                f"{self._sheet.path} has columns such as {self._written(list(dict.fromkeys(like)))}, which look like "
                "boxes or shapes. Name all four with boxes=, or the one that holds lists; or pass boxes=False."
            )

    def _refuse_unread_labels(self, unread: Sequence[str]) -> None:
        if names := self._written([key for key in unread if not _NEVER_LABELS.fullmatch(key)]):
            several = "" if self.box else " (a list, where each class has a column of 0 and 1)"
            raise ValueError(
                f"{self._sheet.path} has no label column that is known by its name, and {names[:20]} would not be "
                f"read. Name the labels with label={several}, or pass label=False if there are none. "
                "Other columns can be read with fields=."
            )
