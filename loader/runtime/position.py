"""Where a loader is in its run. Nothing outside this module changes that."""

import contextlib
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from runflat.runtime.checkpoint import Checkpoint
from runflat.runtime.stats import Stats
from runflat.sampling.plan import Plan


@dataclass
class Pass:
    checkpoint: Checkpoint
    state: Literal["loaded", "running", "left", "ended"]  # ended: it has told its loop that there is no more
    resumed: bool = False
    stats: Stats = field(default_factory=Stats)
    seed: int | None = None  # the loader's when it started, since the drop-in draws one for each pass
    requests: int = 0  # how often its loop has asked for a batch

    @property
    def untouched_resume(self) -> bool:
        """Frameworks call iter() to no purpose."""
        return self.resumed and not self.requests


class Position:
    """Numbers the passes, follows the training loop's, and keeps in step with a sampler that has `set_epoch`.

    A pass that starts in the middle of another may be a peek, which must change nothing. So it uses up its epoch
    only with its second batch, and is followed only once it is asked for two in a row, or the other is gone.
    """

    def __init__(self) -> None:
        self._followed: Pass | None = None
        self.stats = Stats()  # of the last pass that was followed
        self._newest: Pass | None = None
        self._last_asked: Pass | None = None
        self._next = 0
        self._samplers_epoch: int | None = None  # as last seen or set
        self._was_set = False  # since the last pass started

    def __getstate__(self) -> dict[str, object]:
        """No pass is running in a copy."""
        followed = self._followed
        if followed:
            followed = replace(followed, state="left" if followed.state == "running" else followed.state)
        return vars(self) | {"_followed": followed, "_newest": None, "_last_asked": None}

    @property
    def loaded(self) -> Checkpoint | None:
        """One that no pass has taken up yet."""
        last = self._followed
        return last.checkpoint if last and (last.state == "loaded" or last.untouched_resume) else None

    def epoch_settings(self, plan: Plan) -> tuple[bool, int | None]:
        return self._was_set, _epoch_of(plan)

    def set_epoch(self, epoch: int, plan: Plan) -> None:
        if self.loaded and self.loaded.epoch == epoch:
            self.restore(self.loaded, plan)
        else:
            self._set(epoch, epoch, plan)
            self._followed = self._followed if self._followed and self._followed.state == "running" else None

    def restore(self, checkpoint: Checkpoint, plan: Plan) -> None:
        epoch, samplers_epoch = checkpoint.epoch, checkpoint.sampler_epoch
        self._set(epoch, epoch if samplers_epoch is None and plan.advances_epoch else samplers_epoch, plan)
        self._followed = Pass(checkpoint, "loaded")

    def pass_over_loaded(self, plan: Plan) -> None:
        """Go on to the epoch after a checkpoint that has no step left. If its own is set again, that pass is empty."""
        if self.loaded:
            samplers_epoch = self.loaded.sampler_epoch
            self._set(self.loaded.epoch + 1, None if samplers_epoch is None else samplers_epoch + 1, plan)

    def upcoming(self, plan: Plan) -> Checkpoint:
        """Where the next pass starts."""
        theirs = self._set_on_sampler(plan)
        epoch, samplers_epoch = (self._next, self._samplers_epoch) if theirs is None else (theirs, theirs)
        if theirs is None and self.loaded and not self._was_set:
            return self.loaded
        if theirs is None and self._was_a_peek(plan):
            epoch -= 1
        return self.loaded if self.loaded and self.loaded.epoch == epoch else Checkpoint(epoch, samplers_epoch)

    def reached(self, plan: Plan) -> Checkpoint:
        """Where a state that is taken now would resume."""
        last = self._followed
        return last.checkpoint if last and last.state in ("running", "left") else self.upcoming(plan)

    def seed_reached(self, otherwise: int) -> int:
        """The seed that goes with `reached`."""
        last = self._followed
        return last.seed if last and last.seed is not None and last.state != "ended" else otherwise

    def check_in_step(self, plan: Plan) -> None:
        if plan.shard.world_size > 1 and (last := self._unfinished(plan)):
            if self._followed and self._followed.resumed:
                raise RuntimeError(
                    f"The resumed pass of epoch {last.epoch} was not finished. If you only looked at a batch, call "
                    "load_state_dict again to get your place back. To give up the rest of that epoch, call "
                    "set_epoch(n) on every rank."
                )
            raise RuntimeError(
                f"The pass of epoch {last.epoch} was not finished. If only some ranks left it, they would now take "
                "different epochs. Call set_epoch(n) on every rank before the next pass."
            )

    def start(self, plan: Plan, seed: int) -> Pass:
        checkpoint = self.upcoming(plan)
        resumed = checkpoint is self.loaded
        self._newest = current = Pass(
            checkpoint._replace(sampler_draws=plan.sampler_draws), "running", resumed, seed=seed
        )
        if (theirs := self._set_on_sampler(plan)) is not None:
            self._samplers_epoch = theirs
        was_set, last = self._was_set or theirs is not None, self._followed
        # Whoever has set another epoch is done with the last pass, even if its iterator is still there.
        has_moved_on = was_set and last and last.checkpoint.epoch != checkpoint.epoch
        if has_moved_on or not (last and last.state == "running" and last.requests):
            self._followed, self.stats = current, current.stats
        if was_set or self._followed is current:
            self._next, self._was_set = checkpoint.epoch + 1, False
        return current

    def touch(self, current: Pass) -> None:
        """Its loop asks for a batch."""
        current.requests += 1
        is_alone = current.requests == 1 and not (self._followed and self._followed.state == "running")
        if current is self._last_asked or (is_alone and current is self._newest):
            self._follow(current)
        elif current.requests == 2:
            self._use_up_epoch(current)
        self._last_asked = current

    def move(self, current: Pass, checkpoint: Checkpoint, plan: Plan) -> None:
        """The training loop has received a batch; or with an earlier checkpoint, it has not after all."""
        if plan.resumes_midway:
            current.checkpoint = checkpoint

    def finish(self, current: Pass, plan: Plan) -> None:
        """Move the sampler on, in case the user does not. Not after a peek, which only one rank may have taken."""
        if plan.advances_epoch and not self._was_set and self._set_on_sampler(plan) is None:
            self._tell(plan, self._next if self._samplers_epoch is None else self._samplers_epoch + 1)
        current.state = "ended"

    def leave(self, current: Pass) -> None:
        if current.state != "running":
            return
        current.state, newest = "left", self._newest
        # `batches = iter(loader)` starts the new pass before it lets go of the old one.
        if current is self._followed and newest and newest.state == "running" and not newest.requests:
            self._follow(newest)

    def _follow(self, current: Pass) -> None:
        if current is not self._followed and not self.loaded:
            self._followed, self.stats = current, current.stats
            self._use_up_epoch(current)

    def _use_up_epoch(self, current: Pass) -> None:
        if current is self._newest and not self._was_set:
            self._next = current.checkpoint.epoch + 1

    def _unfinished(self, plan: Plan) -> Checkpoint | None:
        """That of a pass which stopped short, if nobody has set the epoch since."""
        last = self._followed
        if not last or last.state == "ended" or self._was_set or last.untouched_resume:
            return None
        with contextlib.suppress(TypeError):  # a stream or sampler with no length
            if last.checkpoint.step >= len(plan):  # a loop that counts its steps never asks for the end
                return None
        return last.checkpoint

    def _was_a_peek(self, plan: Plan) -> bool:
        """Setting a sampler to the epoch that it has shows no change, so a peek must leave that epoch to come."""
        last = None if _epoch_of(plan) is None else self._unfinished(plan)
        return last is not None and last.steps_taken <= 1

    def _set(self, epoch: int, samplers_epoch: int | None, plan: Plan) -> None:
        self._next, self._was_set = epoch, True
        if samplers_epoch is not None:
            self._tell(plan, samplers_epoch)

    def _set_on_sampler(self, plan: Plan) -> int | None:
        """The sampler's epoch, if someone else has changed it."""
        theirs = _epoch_of(plan)
        return None if theirs == self._samplers_epoch else theirs

    def _tell(self, plan: Plan, epoch: int) -> None:
        for sampler in _with_epochs(plan):
            sampler.set_epoch(epoch)
            self._samplers_epoch = epoch


def _epoch_of(plan: Plan) -> int | None:
    return next((each.epoch for each in _with_epochs(plan) if isinstance(getattr(each, "epoch", 0.0), int)), None)


def _with_epochs(plan: Plan) -> list[Any]:
    return [sampler for sampler in plan.samplers() if hasattr(sampler, "set_epoch")]
