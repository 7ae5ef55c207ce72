from typing import Any

from runflat.plan import Plan
from runflat.stream import StreamPlan


class EpochCounter:
    """Numbers the passes, and keeps in step with a sampler that has `set_epoch`."""

    def __init__(self) -> None:
        self._next = 0
        self._samplers_epoch: int | None = None  # as last seen or set
        self.was_set = False  # since the last pass started

    def set(self, epoch: int, plan: Plan | StreamPlan) -> None:
        self._next, self.was_set = epoch, True
        self._tell(plan, epoch)

    def restore(self, epoch: int, samplers_epoch: int | None, plan: Plan | StreamPlan) -> None:
        self.set(epoch, plan)
        self._tell(plan, epoch if samplers_epoch is None else samplers_epoch)

    def upcoming(self, plan: Plan | StreamPlan) -> tuple[int, int | None]:
        """The next pass's epoch, and its sampler's."""
        theirs = self._set_on_sampler(plan)
        return (self._next, self._samplers_epoch) if theirs is None else (theirs, theirs)

    def start(self, plan: Plan | StreamPlan) -> int:
        if (theirs := self._set_on_sampler(plan)) is not None:
            self._next = self._samplers_epoch = theirs
        self.was_set = False
        self._next += 1
        return self._next - 1

    def finish(self, plan: Plan | StreamPlan) -> None:
        """Move the sampler on, in case the user does not. Not after a peek, which only one rank may have taken."""
        if not self.was_set and self._set_on_sampler(plan) is None:
            self._tell(plan, self._next if self._samplers_epoch is None else self._samplers_epoch + 1)

    def _set_on_sampler(self, plan: Plan | StreamPlan) -> int | None:
        """The sampler's epoch, if someone else has changed it."""
        theirs = next((each.epoch for each in _with_epochs(plan) if isinstance(getattr(each, "epoch", 0.0), int)), None)
        return None if theirs == self._samplers_epoch else theirs

    def _tell(self, plan: Plan | StreamPlan, epoch: int) -> None:
        for sampler in _with_epochs(plan):
            sampler.set_epoch(epoch)
            self._samplers_epoch = epoch


def _with_epochs(plan: Plan | StreamPlan) -> list[Any]:
    return [sampler for sampler in plan.samplers() if hasattr(sampler, "set_epoch")]
