"""The `cache` argument. `execution/stores.py` keeps what it asks for."""

import os
from dataclasses import dataclass

from runflat import checks


@dataclass(frozen=True)
class Cache:
    """Keep decoded images and remote files, so that only the first epoch decodes and fetches. Give it as `cache=`.

    Args:
        folder: Where to keep them, for other loaders and later runs too. By default they are kept in memory.
        budget: The most bytes of pixels and remote files, for a machine's ranks together.
            By default pixels get half of what is free, and files a third.
        max_side: Keep larger images scaled down to this many pixels.
        pixels: False keeps only remote files, which then get half of what is free.
    """

    folder: str | os.PathLike[str] | None = None
    budget: int | None = None
    max_side: int | None = None
    pixels: bool = True

    def __post_init__(self) -> None:
        if self.folder == "memory":  # as in cache="memory"
            object.__setattr__(self, "folder", None)
        if self.folder is not None:  # now, since the program may change its directory
            object.__setattr__(self, "folder", os.path.abspath(os.path.expanduser(checks.local("cache", self.folder))))
        if isinstance(self.budget, float) and self.budget.is_integer():  # as in 20e9
            object.__setattr__(self, "budget", int(self.budget))
        for name in ("budget", "max_side"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, checks.integer(name, getattr(self, name), 1))
        if self.max_side and not self.pixels:
            raise ValueError("max_side scales the pixels that are kept, and pixels=False keeps none. Leave one out.")

    @classmethod
    def of(cls, value: object) -> "Cache | None":
        """From any `value` that a loader's `cache` argument takes."""
        if value is None or isinstance(value, Cache):
            return value
        if not isinstance(value, (str, os.PathLike)):
            raise TypeError(f'cache must be "memory", a folder or a Cache(...), not {value!r}.')
        return cls(value)
