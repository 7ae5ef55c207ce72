"""Single samples, for the loaders that can be told not to batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Alone:
    """With `batch_size=None`, collate_fn gets each sample by itself."""

    convert: Callable[[Any], Any]

    def __call__(self, samples: list[Any]) -> Any:
        return self.convert(samples[0])
