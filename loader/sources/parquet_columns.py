"""Which column of a Parquet file holds what. Hugging Face's `datasets` says so in the schema's metadata."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from runflat.nesting import parse_json
from runflat.sources.columns import LABEL_NAMES
from runflat.sources.parquet_file import arrow
from runflat.sources.text import plain

_IMAGE_NAMES = ("image", "img", "jpg", "jpeg", "png", "webp", "bytes", "imagebytes")
_BOX_NAMES = ("bbox", "bboxes", "box", "boxes")
OBJECTS = "objects"


class Column(NamedTuple):
    kind: str  # "image", "bytes", "integer", "text", "struct", or pyarrow's word for the type
    depth: int = 0  # how many lists it lies in
    names: tuple[str, ...] | None = None  # of a ClassLabel
    inner: Mapping[str, "Column"] = {}  # of a struct

    def __str__(self) -> str:
        inner = ", ".join(f"{name}: {column}" for name, column in self.inner.items())
        return "list of " * self.depth + (f"({inner})" if self.kind == "struct" else self.kind)


class Roles(NamedTuple):
    image: str
    label: str | None
    box: tuple[str, str] | None  # the names of the box and of its class, within the objects
    fields: dict[str, str]  # the column for each

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (self.image, self.label, self.box and OBJECTS, *self.fields.values()))))

    def of_classes(self, columns: Mapping[str, Column]) -> Column | None:
        if self.box:
            return columns[OBJECTS].inner[self.box[1]]
        return columns[self.label] if self.label else None


def columns_of(metadata: Any) -> dict[str, Column]:
    features = None
    with contextlib.suppress(KeyError, TypeError, ValueError):
        features = parse_json(metadata.metadata[b"huggingface"])["info"]["features"]
    return dict(_column(arrow().struct(metadata.schema.to_arrow_schema()), features).inner)


def _column(kind: Any, feature: Any) -> Column:
    types = arrow().types
    # The versions of `datasets` write a list in several ways, so only the file's own types count for that.
    while (inner := feature[0] if isinstance(feature, list) and feature else _entry(feature, "feature")) is not None:
        feature = inner
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        column = _column(kind.value_type, feature)
        return column._replace(depth=column.depth + 1)
    if types.is_dictionary(kind):
        return _column(kind.value_type, feature)
    if types.is_struct(kind):
        fields = {
            field.name: _column(field.type, feature.get(field.name) if isinstance(feature, dict) else None)
            for field in kind
        }
        is_file = "bytes" in fields and fields.keys() <= {"bytes", "path"}
        is_image = is_file and _entry(feature, "_type") in (None, "Image")  # sound and video are stored alike
        return Column("image") if is_image else Column("struct", inner=fields)
    if types.is_integer(kind) or types.is_boolean(kind):
        names = _entry(feature, "names")
        return Column("integer", names=tuple(map(str, names)) if isinstance(names, list) and names else None)
    return Column("bytes" if "binary" in str(kind) else "text" if "string" in str(kind) else str(kind))


def _entry(feature: Any, name: str) -> Any:
    """Of a feature with a type. Any other dict has the fields of a struct."""
    return feature.get(name) if isinstance(feature, dict) and isinstance(feature.get("_type"), str) else None


def roles_of(
    origin: str,
    columns: Mapping[str, Column],
    image: str | None,
    label: str | bool,
    has_boxes: bool,
    fields: Sequence[str] | Mapping[str, str],
) -> Roles:
    if isinstance(fields, str):
        raise ValueError(f"fields must be a list of columns or a dict of names and columns, such as [{fields!r}].")
    named = dict(fields) if isinstance(fields, Mapping) else {name: name for name in fields}
    listed = f"Its columns: {', '.join(f'{name} ({column})' for name, column in list(columns.items())[:30])}."
    for name in (image, label, *named.values()):
        if isinstance(name, str) and name not in columns:
            raise ValueError(f"{origin} has no column {name!r}. {listed}")
    free = {name: column for name, column in columns.items() if name not in (image, label, *named.values())}
    image = image or _image(origin, free, listed)
    if columns[image].kind not in ("image", "bytes", "text") or columns[image].depth:
        raise ValueError(f"The column {image!r} of {origin} holds no image or path. {listed} Choose with image=.")
    box = _box(columns.get(OBJECTS))
    if has_boxes and not box:
        raise ValueError(f"box_format is for a column {OBJECTS!r} with boxes and classes. {origin} has none. {listed}")
    if box and not has_boxes and label is True and OBJECTS in free:
        raise ValueError(
            f'{origin} has boxes, and does not say in what format. Pass box_format="xywh" (a corner and a size), '
            '"xyxy" or "cxcywh"; or label=False to take the images alone.'
        )
    if has_boxes and isinstance(label, str):
        raise ValueError(f"A source has one list of classes, here the objects'. Read {label!r} with fields=.")
    chosen = _label(origin, free) if label is True and not has_boxes else label if isinstance(label, str) else None
    if chosen and (columns[chosen].kind not in ("integer", "text", "null") or columns[chosen].depth > 1):
        raise ValueError(
            f"The column {chosen!r} of {origin} holds no classes, but {columns[chosen]}. Pass label=False, and "
            f"fields={{'target': {chosen!r}}} to get its values."
        )
    own = {"image", "path", *(["label"] if chosen else []), *(["boxes", "labels"] if has_boxes else [])}
    if taken := sorted(named.keys() & own):
        raise ValueError(f"Samples have {taken[0]!r} already. Give it another name: fields={{'name': 'column'}}.")
    return Roles(image, chosen, box if has_boxes else None, named)


def _image(origin: str, columns: Mapping[str, Column], listed: str) -> str:
    single = {name: column.kind for name, column in columns.items() if not column.depth}
    usual = [name for name in single if plain(name) in _IMAGE_NAMES]
    found = [name for name, kind in single.items() if kind == "image" or (kind == "bytes" and name in usual)]
    found = found or [name for name, kind in single.items() if kind == "bytes" or (kind == "text" and name in usual)]
    if not found:
        raise ValueError(f"{origin} has no column of images. {listed} Name one of paths or URLs with image=.")
    if found[1:]:
        raise ValueError(
            f"{origin} has several columns of images: {found}. Choose one with image=, and read another with "
            f"fields=, as in {{'mask': {found[1]!r}}}."
        )
    return found[0]


def _label(origin: str, columns: Mapping[str, Column]) -> str | None:
    found = [name for name, column in columns.items() if column.names]
    found = found or [name for name, column in columns.items() if plain(name) in LABEL_NAMES and column.kind != "image"]
    if found[1:]:
        raise ValueError(f"{origin} has several columns of labels: {found}. Choose one with label=, or pass False.")
    return found[0] if found else None


def _box(objects: Column | None) -> tuple[str, str] | None:
    """They are a struct of lists, or a list of structs."""
    inner = (
        {name: (column.kind, column.depth + objects.depth) for name, column in objects.inner.items()} if objects else {}
    )
    boxes = [name for name, (_, depth) in inner.items() if plain(name) in _BOX_NAMES and depth == 2]
    classes = [
        name for name, form in inner.items() if plain(name) in LABEL_NAMES and form in (("integer", 1), ("text", 1))
    ]
    return (boxes[0], classes[0]) if len(boxes) == 1 and classes else None
