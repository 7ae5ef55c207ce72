"""A sample with several views, taken apart into one sample for each, and put together again."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from runflat.transforms.context import Context
from runflat.transforms.errors import ChainError
from runflat.transforms.fields import Fields, render
from runflat.transforms.render.clip import PerView
from runflat.transforms.roles import PER_OBJECT


def apart(fields: Fields, context: Context) -> list[Fields]:
    count, moving = len(fields["image"]), _moving(fields, context)
    several = [
        name for name, value in fields.items() if type(value) is PerView or (name in moving and value is not None)
    ]
    for name in several:  # a user's function may have replaced it
        if not isinstance(fields[name], (list, tuple)) or len(fields[name]) != count:
            raise ChainError(f"{name} must stay a list with an entry for each of the {count} views. Change it in them.")
    return [fields | {name: fields[name][view] for name in several} for view in range(count)]


def together(views: Sequence[Fields], before: Fields, context: Context) -> Fields:
    """What moves with the image, and what the views added, has a value for each view. The rest stays as it was."""
    fields, moving = {}, _moving(before, context)
    for name in dict.fromkeys(name for view in views for name in view):
        if name in moving or name not in before or type(before[name]) is PerView:
            fields[name] = PerView(view.get(name) for view in views)
        elif all(_same(view[name], before[name]) for view in views if name in view):
            fields[name] = before[name]
        else:
            raise ChainError(f"A view changed {name!r}, which all views share. Put the new value in a new field.")
    return fields


def _moving(fields: Fields, context: Context) -> set[str]:
    moving = {"image", *context.roles.spatial}
    if not fields.keys().isdisjoint(("boxes", "masks", "keypoints")):
        moving.update(PER_OBJECT, context.roles.per_object)
    return moving


def _same(new: Any, old: Any) -> bool:
    """A user's function gets copies of arrays and containers."""
    if new is old:
        return True
    if isinstance(old, dict):
        return isinstance(new, dict) and new.keys() == old.keys() and all(_same(new[key], old[key]) for key in old)
    if isinstance(old, (list, tuple)):
        return isinstance(new, (list, tuple)) and len(new) == len(old) and all(map(_same, new, old))
    new, old = (np.asarray(render(each)) for each in (new, old))
    return np.array_equal(new, old, equal_nan=new.dtype.kind == old.dtype.kind == "f")
