"""What each field of a sample is, which decides what steps do to it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Protocol

from runflat.transforms.errors import ChainError

Role = Literal["image", "map", "mask", "fixed"]
# These have a row for each object in the image. `PerObject` declares more.
PER_OBJECT = ("boxes", "labels", "masks", "keypoints", "iscrowd", "difficult")
COORDINATES = ("boxes", "masks", "keypoints", "to_original")
_USUAL: dict[str, Role] = {"image": "image", "mask": "mask"}
_OTHERS = ("label", "path", "image_id", "annotated_size", "original_size", "image_size", "num_boxes")


class Declaring(Protocol):
    @property
    def roles(self) -> Mapping[str, Role]: ...

    @property
    def per_object(self) -> Sequence[str]: ...


class Roles:
    """From the steps of a chain. What any of them declares holds for all."""

    def __init__(self, steps: Iterable[Declaring] = ()) -> None:
        self.roles: dict[str, Role] = {}
        per_object: list[str] = []
        for step in steps:
            per_object += step.per_object
            for name, role in step.roles.items():
                if self.roles.setdefault(name, role) != role:
                    raise ChainError(f"The field {name!r} has two roles, {self.roles[name]!r} and {role!r}. Keep one.")
        self.per_object = tuple(dict.fromkeys(per_object))  # each once, or it would lose rows twice
        self.declares = bool(self.roles or self.per_object)
        roles = _USUAL | self.roles
        self.images, self.maps, self.masks = (
            tuple(name for name in roles if roles[name] == role) for role in ("image", "map", "mask")
        )
        self.further_images = self.images[1:]
        self.interpolated = self.further_images + self.maps
        self.spatial = frozenset((*self.interpolated, *self.masks, *COORDINATES))  # all that moves with the image
        self.known = frozenset((*roles, *PER_OBJECT, *COORDINATES, *self.per_object, *_OTHERS))

    def like(self, name: str) -> tuple[str, ...]:
        """The fields that are treated as the one of this name is."""
        return self.masks if name == "mask" else (name,)


USUAL_ROLES = Roles()
