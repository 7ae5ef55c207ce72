"""Finding a manifest's columns by their names."""

from collections.abc import Sequence
from typing import Literal, get_args

from runflat.sources.objects import BoxFormat
from runflat.sources.tables import Sheet
from runflat.sources.text import plain

# A column's name; None to look for the usual names; False for no such column.
Choice = str | Literal[False] | None

# The names after a bar count only where none before it is there.
_USUAL = {
    "image": "image images img file filename path filepath imagepath imagefile imagename imagefilename imgpath fname"
    " | filenames filepaths imagepaths imgname imgfile imageid imgid imageindex | id | name",
    "label": "label labels class classes classname classid category categoryid categories target"
    " | labelname labelnames classnames classlabel classlabels categoryname categorynames choice tag tags targets"
    " | labelid labelids labelidx labelindex classids classidx classindex categoryids cls",
    "mask": "mask maskpath maskfile maskname maskfilename segmentation",
}
_SIZES = (("w", "h"), ("width", "height"))
_FOURS: dict[tuple[str, ...], BoxFormat | None] = {
    ("xmin", "ymin", "xmax", "ymax"): "xyxy",
    ("x1", "y1", "x2", "y2"): "xyxy",
    ("x0", "y0", "x1", "y1"): "xyxy",
    ("left", "top", "right", "bottom"): "xyxy",
    ("minx", "miny", "maxx", "maxy"): "xyxy",
    ("xtl", "ytl", "xbr", "ybr"): "xyxy",
    **{(*corner, *size): "xywh" for corner in (("xmin", "ymin"), ("left", "top")) for size in _SIZES},
    **{
        (*at, *size): "cxcywh"
        for at in (("cx", "cy"), ("xcenter", "ycenter"), ("centerx", "centery"))
        for size in _SIZES
    },
    **{("x", "y", *size): None for size in _SIZES},
}
# Tools disagree on what those with None mean, so they need box_format.
BOX_COLUMNS: dict[tuple[str, ...], BoxFormat | None] = {
    **{tuple(start + name for name in four): _FOURS[four] for start in ("", "bbox", "box") for four in _FOURS},
    ("bboxx", "bboxy", "bboxwidth", "bboxheight"): "xywh",  # makesense.ai
    ("boxes",): "xyxy",
    **{(name,): None for name in ("bbox", "bboxes", "box")},
}

BOX_NAMES = {names[0] for names in BOX_COLUMNS}
LABEL_NAMES = set(_USUAL["label"].split()) - {"|"}
USUAL_NAMES = {name for names in (*map(str.split, _USUAL.values()), *BOX_COLUMNS) for name in names} - {"|"}


def column_names(*choices: Sequence[str] | Choice) -> list[str]:
    return [name for choice in choices for name in ([choice] if isinstance(choice, str) else choice or ())]


class Columns:
    """Gives the keys of a sheet's columns, and remembers which were taken."""

    def __init__(self, sheet: Sheet) -> None:
        self.path = sheet.path
        self.names = sheet.names
        self.taken: set[str] = set()
        # What the keys of the columns within a column of objects start with.
        self.inner = next((key.partition(".")[0] + "." for key in self.names if "." in key), "")

    def named(self, name: str, inner: bool = False) -> str:
        """With `inner`, a column within the objects comes before another of the same name."""
        if inner and self.inner and (key := self.inner + plain(name)) in self.names:
            found = [key]
        else:
            found = [key for key in self.names if self.names[key] == name]
            found = found or [key for key in self.names if plain(self.names[key]) == plain(name)]
        if len(found) != 1:
            amount = "several columns" if found else "no column"
            raise ValueError(f"{self.path} has {amount} {name!r}. Its columns are {list(self.names.values())}.")
        self.taken.add(found[0])
        return found[0]

    def find(self, role: str, within: str = "") -> str | None:
        """The column with a usual name, among those not taken."""
        tiers = _USUAL[role].split("|") + ["name"] * bool(within)
        for tier in tiers:
            keys = {within + name for name in tier.split()} - self.taken
            if found := [key for key in self.names if key.partition("#")[0] in keys]:
                names = [self.names[key] for key in found]
                if len(set(names)) > 1:
                    raise ValueError(
                        f"In {self.path}, the {role} may be in any of the columns {names}. Choose with {role}=."
                    )
                return self.named(names[0])
        return None

    def boxes(self, choice: Sequence[str] | Choice, box_format: BoxFormat | None) -> tuple[list[str], BoxFormat]:
        """Four columns of numbers, one column of lists, or none; and what the numbers are."""
        if box_format not in (None, *get_args(BoxFormat)):
            raise ValueError(f"box_format must be one of {get_args(BoxFormat)}, not {box_format!r}.")
        if choice is None:
            free = self.names.keys() - self.taken
            usual = ([start + name for name in names] for start in (self.inner, "") for names in BOX_COLUMNS)
            choice = [self.names[key] for key in next(filter(free.issuperset, usual), ())]
        keys = [self.named(name, inner=True) for name in column_names(choice)]
        if len(keys) not in (0, 1, 4):
            raise ValueError(f"boxes must name four columns of numbers, or one of lists, not {choice!r}.")
        if keys == ["objects.bbox"]:  # Hugging Face follows COCO
            box_format = box_format or "xywh"
        box_format = box_format or BOX_COLUMNS.get(tuple(key.removeprefix(self.inner) for key in keys))
        if keys and box_format is None:
            raise ValueError(
                f"In {self.path}, it is unclear what the numbers in {[self.names[key] for key in keys]} are. Pass "
                "box_format='xyxy' (two corners), 'xywh' (a corner and a size) or 'cxcywh' (the centre and a size); "
                "or boxes=False."
            )
        return keys, box_format or "xyxy"
