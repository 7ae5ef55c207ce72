"""Where a loader is in its run."""

import contextlib
from typing import Any

from runflat.runtime.checkpoint import Bookmark
from runflat.runtime.stats import Stats
from runflat.sampling.plan import Plan
from runflat.sampling.stream import StreamPlan


class Passes:
    """Numbers the passes, holds the bookmark of the latest, and keeps in step with a sampler that has `set_epoch`."""

    def __init__(self) -> None:
        self.bookmark: Bookmark | None = None  # of the latest pass, or from a checkpoint
        self._next = 0
        self._samplers_epoch: int | None = None  # as last seen or set
        self._was_set = False  # since the last pass started

    def set_epoch(self, epoch: int, plan: Plan | StreamPlan) -> None:
        if not self._resumes(epoch):
            self._set(epoch, epoch, plan)
            self.bookmark = self.bookmark if self.bookmark and self.bookmark.live else None

    def restore(self, bookmark: Bookmark, plan: Plan | StreamPlan) -> None:
        epoch, samplers_epoch = bookmark.stats.epoch, bookmark.sampler_epoch
        self._set(epoch, epoch if samplers_epoch is None else samplers_epoch, plan)
        self.bookmark = bookmark

    def upcoming(self, plan: Plan | StreamPlan) -> Bookmark:
        """Where the next pass starts."""
        theirs = self._set_on_sampler(plan)
        epoch, samplers_epoch = (self._next, self._samplers_epoch) if theirs is None else (theirs, theirs)
        if theirs is None and self._was_a_peek(plan):
            epoch -= 1
        return self.bookmark if self.bookmark and self._resumes(epoch) else Bookmark(Stats(epoch), samplers_epoch)

    def reached(self, plan: Plan | StreamPlan) -> Bookmark:
        """Where a checkpoint that is taken now would resume."""
        last = self.bookmark
        return last if last and not last.ended and not last.resuming else self.upcoming(plan)

    def check_in_step(self, plan: Plan | StreamPlan) -> None:
        last = self.bookmark
        if plan.shard.world_size == 1 or not last or last.ended or self._was_set:
            return
        if _took_every_step(last, plan):
            return
        raise RuntimeError(
            f"The pass of epoch {last.stats.epoch} was not finished. If only some ranks left it, they would now take "
            "different epochs. Call set_epoch(n) on every rank before the next pass."
        )

    def start(self, plan: Plan | StreamPlan) -> Bookmark:
        self.bookmark = bookmark = self.upcoming(plan)
        if (theirs := self._set_on_sampler(plan)) is not None:
            self._samplers_epoch = theirs
        self._next, self._was_set = bookmark.stats.epoch + 1, False
        return bookmark

    def finish(self, bookmark: Bookmark, plan: Plan | StreamPlan) -> None:
        """Move the sampler on, in case the user does not. Not after a peek, which only one rank may have taken."""
        if not self._was_set and self._set_on_sampler(plan) is None:
            self._tell(plan, self._next if self._samplers_epoch is None else self._samplers_epoch + 1)
        bookmark.ended = True

    def _was_a_peek(self, plan: Plan | StreamPlan) -> bool:
        """Setting a sampler to the epoch that it has shows no change, so a peek must leave that epoch to come."""
        last = self.bookmark
        if not last or last.ended or self._was_set or _epoch_of(plan) is None:
            return False
        return last.step + len(last.ahead) <= 1 and not _took_every_step(last, plan)

    def _resumes(self, epoch: int) -> bool:
        return bool(self.bookmark and self.bookmark.resuming and self.bookmark.stats.epoch == epoch)

    def _set(self, epoch: int, samplers_epoch: int, plan: Plan | StreamPlan) -> None:
        self._next, self._was_set = epoch, True
        self._tell(plan, samplers_epoch)

    def _set_on_sampler(self, plan: Plan | StreamPlan) -> int | None:
        """The sampler's epoch, if someone else has changed it."""
        theirs = _epoch_of(plan)
        return None if theirs == self._samplers_epoch else theirs

    def _tell(self, plan: Plan | StreamPlan, epoch: int) -> None:
        for sampler in _with_epochs(plan):
            sampler.set_epoch(epoch)
            self._samplers_epoch = epoch


def _took_every_step(bookmark: Bookmark, plan: Plan | StreamPlan) -> bool:
    """A loop that counts its steps never asks for the end."""
    with contextlib.suppress(TypeError):  # a stream or sampler with no length
        return bookmark.step >= len(plan)
    return False


def _epoch_of(plan: Plan | StreamPlan) -> int | None:
    return next((each.epoch for each in _with_epochs(plan) if isinstance(getattr(each, "epoch", 0.0), int)), None)


def _with_epochs(plan: Plan | StreamPlan) -> list[Any]:
    return [sampler for sampler in plan.samplers() if hasattr(sampler, "set_epoch")]
