"""Which column of a manifest holds what."""

from collections.abc import Sequence
from typing import Literal, get_args

from runflat.sources.objects import BoxFormat
from runflat.sources.text import plain

# A column's name; None to look for the usual names; False for no such column.
Choice = str | Literal[False] | None

_USUAL = {
    "image": "image images img file filename path filepath imagepath imagefile imagename imagefilename imgpath fname",
    "label": "label labels class classes classname classid category categoryid categories target",
    "mask": "mask maskpath maskfile maskname maskfilename segmentation",
    "width": "width imagewidth imgwidth",
    "height": "height imageheight imgheight",
}
_CORNERS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("left", "top", "right", "bottom"),
    ("boxes",),
)
# Tools disagree on what these mean, so they need box_format.
_UNCLEAR = (("x", "y", "w", "h"), ("x", "y", "width", "height"), ("bbox",), ("bboxes",), ("box",))

USUAL_NAMES = {name for names in (*map(str.split, _USUAL.values()), *_CORNERS, *_UNCLEAR) for name in names}


class Columns:
    """Finds columns in a header of plain names."""

    def __init__(self, path: str, header: Sequence[str]) -> None:
        self.path = path
        self.header = header

    def named(self, name: str) -> str:
        if (count := self.header.count(plain(name))) != 1:
            amount = "several columns" if count else "no column"
            raise ValueError(f"{self.path} has {amount} {name!r}. Its columns are {list(self.header)}.")
        return plain(name)

    def find(self, role: str, choice: Choice, taken: Sequence[str | None] = ()) -> str | None:
        if choice is not None:
            return self.named(choice) if choice else None
        found = [name for name in _USUAL[role].split() if name in self.header and name not in taken]
        if found[1:] and role not in ("width", "height"):
            raise ValueError(f"In {self.path}, the {role} may be in any of the columns {found}. Choose with {role}=.")
        return self.named(found[0]) if found else None

    def boxes(self, choice: Sequence[str] | Choice, box_format: BoxFormat | None) -> tuple[str, ...]:
        """Four columns of numbers, one column of lists, or none."""
        if box_format not in (None, *get_args(BoxFormat)):
            raise ValueError(f"box_format must be one of {get_args(BoxFormat)}, not {box_format!r}.")
        if choice is None:
            choice = next((names for names in (*_CORNERS, *_UNCLEAR) if set(names) <= set(self.header)), ())
            if not choice and (some := [name for name in self.header if name.endswith(_CORNERS[0]) or "bbox" in name]):
                raise ValueError(f"{self.path} has columns such as {some}. Name all four with boxes=, or pass False.")
        names = tuple(map(self.named, [choice] if isinstance(choice, str) else choice or ()))
        if len(names) not in (0, 1, 4):
            raise ValueError(f"boxes must name four columns of numbers, or one of lists, not {choice!r}.")
        if names and names not in _CORNERS and box_format is None:
            raise ValueError(
                f"In {self.path}, it is unclear what the numbers in {list(names)} are. Pass box_format='xyxy' (two "
                "corners), 'xywh' (a corner and a size) or 'cxcywh' (the centre and a size); or boxes=False."
            )
        return names
