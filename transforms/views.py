"""A sample with several views, taken apart into one sample for each, and put together again."""

from collections.abc import Sequence

from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.render.clip import PerView
from runflat.transforms.roles import PER_OBJECT


def apart(fields: Fields) -> list[Fields]:
    several = [name for name, value in fields.items() if type(value) is PerView]
    return [fields | {name: fields[name][view] for name in several} for view in range(len(fields["image"]))]


def together(views: Sequence[Fields], before: Fields, context: Context) -> Fields:
    """What moves with the image, and what the views added, has a value for each view. The rest stays as it was."""
    roles = context.roles
    moving = {"image", *roles.spatial}
    if not before.keys().isdisjoint(("boxes", "masks", "keypoints")):
        moving.update(PER_OBJECT, roles.per_object)
    fields = {}
    for name in dict.fromkeys(name for view in views for name in view):
        is_own = name in moving or name not in before or type(before[name]) is PerView
        fields[name] = PerView(view.get(name) for view in views) if is_own else before[name]
    return fields
