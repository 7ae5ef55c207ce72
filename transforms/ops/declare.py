"""Steps that say what a sample's fields are."""

from typing import Any, get_args

import runflat.transforms.images as images
from runflat.transforms.arguments import one_of
from runflat.transforms.base import ANY_IMAGE, Transform
from runflat.transforms.check import Review
from runflat.transforms.context import Context
from runflat.transforms.errors import ChainError
from runflat.transforms.fields import Fields as Sample
from runflat.transforms.images import LayoutName
from runflat.transforms.render.clip import LAZY, Image
from runflat.transforms.roles import USUAL_ROLES, Role

_MAX_COLOURS = 4  # channels, with alpha
_MAX_PATCH_SIDE = 16  # of the small tiles that are cut from images with hundreds of bands


class Fields(Transform):
    """Give further fields a role, as in `Fields(right="image", depth="map")`. It holds for the whole chain.

    - "image" gets the same geometry, colour changes and normalisation as the field `image`.
    - "map", such as depth, is moved with interpolation, and keeps its values otherwise.
    - "mask" holds class ids, which are moved without interpolation.
    - "fixed" is left alone.

    An image or a map may have a whole multiple of the image's size. `Decode` reads the first three kinds from files.

    Args:
        **roles: The role of each field.
    """

    def __init__(self, **roles: Role) -> None:
        if not roles:
            raise ValueError('Fields takes names with roles, as in Fields(right="image", depth="map").')
        for name, role in roles.items():
            one_of(f"The role of {name}", role, get_args(Role))
            if name in USUAL_ROLES.known and name not in ("mask", "label") and (name, role) != ("image", "image"):
                raise ValueError(f"The field {name} has a meaning of its own. Rename it to give it another.")
        self.roles = roles
        self.kernels = ("resize_floats",) if "map" in roles.values() else ()

    def run(self, sample: Any, context: Context) -> Any:
        """A misspelt name would leave the real field without its role."""
        names = [name for name, role in self.roles.items() if role != "fixed"]
        if missing := [name for name in names if not hasattr(sample, "keys") or name not in sample]:
            found = list(sample) if hasattr(sample, "keys") else "no names: make it a dict"
            raise KeyError(f"Fields names {missing}, but the sample has {found}.")
        return sample

    def review(self, review: Review) -> None:
        """It holds for the whole chain, wherever it stands."""

    def __repr__(self) -> str:
        return f"Fields({', '.join(f'{name}={role!r}' for name, role in self.roles.items())})"


class Layout(Transform):
    """Say how the axes of the incoming images are ordered. Later steps keep that order, unless one is `ToCHW`.

    It is needed for arrays of more than four channels, whose shape does not tell, and for clips. The frames of a clip
    share their random draws.

    Args:
        layout: "HWC" or "CHW"; or for a clip, as an array or a list of frames, "THWC" or "TCHW".
    """

    needs = ANY_IMAGE

    def __init__(self, layout: LayoutName) -> None:
        self.layout: LayoutName = one_of("layout", layout, get_args(LayoutName))

    def fields_of(self, sample: Any, context: Context) -> Sample:
        is_frames = self.layout[0] == "T" and isinstance(sample, list) and all(hasattr(x, "size") for x in sample)
        return {"image": sample} if is_frames else super().fields_of(sample, context)

    def in_form_of(self, sample: Any, fields: Sample, context: Context) -> Any:
        is_frames = isinstance(sample, list) and "label" not in fields
        return fields["image"] if is_frames else super().in_form_of(sample, fields, context)

    def take(self, fields: Sample, context: Context) -> None:
        self.image_of(fields)
        for name in context.roles.images:
            if (image := fields.get(name)) is None:
                continue
            if type(image) not in LAZY:
                image = fields[name] = images.in_layout(image, self.layout)
                self._refuse_opposite(name, image)
            elif "T" * (len(image.shape) == 4) + image.layout != self.layout:
                raise ChainError(f"{self!r} does not fit the image that the steps before it give. Remove it.")
            images.remember_layout(context, name, image)

    def _refuse_opposite(self, name: str, image: Image) -> None:
        """Many bands of a strip a few pixels wide are an ordinary picture with its channels at the other end."""
        is_first = self.layout.endswith("CHW")
        other_end, middle = (image.width, image.height) if is_first else (image.height, image.width)
        if other_end <= _MAX_COLOURS and min(image.channels, middle) > _MAX_PATCH_SIDE:
            opposite = self.layout[:-3] + ("HWC" if is_first else "CHW")
            raise ValueError(
                f"{self!r} would take {name}, of the shape {image.shape}, for {image.channels} bands of "
                f"{image.height} x {image.width} pixels. Use Layout({opposite!r})."
            )

    def apply(self, fields: Sample, context: Context) -> None:
        """`take` has done it all."""

    def review(self, review: Review) -> None:
        super().review(review)
        review.known.pop("layout", None)  # later steps take it as it came
