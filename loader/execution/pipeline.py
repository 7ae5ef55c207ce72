"""What every sample of a pass goes through."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

from runflat.collation.collate import Collator
from runflat.dataset import is_ours, is_plain_data, key_of, users_parts
from runflat.execution.steps import crops, parts_of
from runflat.execution.stores import FileStorage, Storage
from runflat.failures.failure import Step
from runflat.transforms import Transform, kernels


@dataclass(frozen=True)
class Pipeline:
    dataset: Any
    steps: list[Transform]
    batch_steps: list[Transform]
    collate_fn: Callable[[list[Any]], Any] | None
    ragged: tuple[Hashable, ...]
    fill_gaps: bool
    worker_init_fn: Callable[[int], object] | None
    indexes: Storage | None  # of JPEG files
    ragged_objects: bool = True  # whether boxes, labels and so on stay lists
    equal_steps: bool = False  # an empty batch gets one stand-in
    cache: Storage | None = None
    collator: type[Collator] = Collator
    kept_files: FileStorage | None = None

    def parts(self) -> dict[str, Any]:
        parts = {"dataset": self.dataset, "collate_fn": self.collate_fn, "worker_init_fn": self.worker_init_fn}
        for name, steps in (("transform", self.steps), ("batch_transform", self.batch_steps)):
            parts |= {f"{name}[{position}]": getattr(step, "function", step) for position, step in enumerate(steps)}
        return parts

    @property
    def is_built_in(self) -> bool:
        """Whether it has no code or object of the user's, and so needs nothing of the user's process."""
        return not (self.runs_user_code or self.worker_init_fn or users_parts(self.dataset))

    @property
    def runs_user_code(self) -> bool:
        parts = parts_of(self.steps + self.batch_steps)
        own = self.collate_fn in (None, list) and all(is_ours(part) and not part.runs_user_code for part in parts)
        return not own or not all(map(is_plain_data, users_parts(self.dataset)))

    @property
    def draws_others(self) -> bool:
        """Whether a task may need samples besides its own, as stand-ins or as partners."""
        return self.fill_gaps or self.equal_steps or self.mixes

    @property
    def mixes(self) -> bool:
        return any(part.draws_partners for part in parts_of(self.steps))

    @property
    def collate_position(self) -> int:
        return len(self.steps) + len(self.batch_steps) + 1

    @property
    def resample_position(self) -> int:
        """Where the crops, resizes and flips that were put off are booked."""
        return self.collate_position + 1

    def kernel_names(self) -> list[str]:
        """Workers load these before any sample's clock runs, since they may have to be compiled."""
        names = {name for part in parts_of(self.steps + self.batch_steps) for name in part.kernels}
        if self.runs_user_code:  # which may call any step that the program has made
            names |= kernels.expected
        if self.indexes and self.splices:
            names.add("seek")
        if self.cache and self.cache.max_side:
            names.add("resize")
        return sorted(names)

    def preparation(self) -> Callable[[], object]:
        return partial(kernels.load_all_in_own_process if self.is_built_in else kernels.load_all, self.kernel_names())

    @property
    def splices(self) -> bool:
        return crops(self.steps)

    def key_of(self, reference: object) -> str | None:
        return key_of(self.dataset, reference, None)

    def step_names(self) -> list[str]:
        return ["dataset", *(step.name for step in self.steps + self.batch_steps), "collate", "resample"]

    def stat_names(self) -> list[str]:
        """Numbered, since a step may occur twice."""
        return [f"{at} {name}" if 0 < at < self.collate_position else name for at, name in enumerate(self.step_names())]

    def step(self, position: int) -> Step:
        steps = self.steps + self.batch_steps
        return Step(position, repr(steps[position - 1]) if 0 < position <= len(steps) else self.step_names()[position])
