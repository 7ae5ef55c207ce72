"""Steps that decide whether other steps run. As batch steps, they decide once for the batch."""

import bisect
import itertools
from collections.abc import Sequence

from runflat.transforms.arguments import probability
from runflat.transforms.check import Review, check_chain
from runflat.transforms.compose import Group, Step, Steps, as_steps
from runflat.transforms.context import Context
from runflat.transforms.errors import ChainError
from runflat.transforms.ops.views import Views


class RandomApply(Group):
    """Run all of the steps, or none of them, at random.

    Args:
        transforms: A step or a list of steps.
        p: The probability of running them.
    """

    def __init__(self, transforms: Steps, p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = probability(p)
        if 0 < self.p < 1:
            _check_views(self.name, [self.transforms, []])

    def chosen(self, context: Context) -> Steps:
        return self.transforms if context.random() < self.p else []

    def review(self, review: Review) -> None:
        steps = as_steps(self.transforms)
        review.branch(self, [steps] * (self.p > 0) + [[]] * (self.p < 1))


class RandomChoice(Group):
    """Run one of the steps, chosen at random.

    Args:
        transforms: The steps to choose from.
        p: A weight for each step. By default, all are equally likely.
    """

    def __init__(self, transforms: Sequence[Step], p: Sequence[float] | None = None) -> None:
        self.transforms = list(transforms)
        for step in self.transforms:
            check_chain(as_steps(step), {})
        self.p = p
        weights = [1.0] * len(self.transforms) if p is None else list(p)
        if len(weights) != len(self.transforms) or not sum(weights) > 0 or min(weights) < 0:
            raise ValueError(f"There must be some steps, and p must have a weight of at least 0 for each, not {p!r}.")
        _check_views(self.name, self.transforms)

    def chosen(self, context: Context) -> Steps:
        totals = list(itertools.accumulate([1.0] * len(self.transforms) if self.p is None else self.p))
        return self.transforms[bisect.bisect(totals, context.uniform(0, totals[-1]))]

    def review(self, review: Review) -> None:
        review.branch(self, [as_steps(step) for step in self.transforms])

    def repr_value(self, argument: str, default: object) -> object:
        if argument == "transforms":  # a choice of several steps stays one choice
            return [steps[0] if len(steps) == 1 else steps for steps in map(as_steps, self.transforms)]
        return super().repr_value(argument, default)


class InEpochs(Group):
    """Run steps only in some epochs. For example, `InEpochs(Mosaic(640), stop=90)` ends mosaics after 90 epochs.

    Args:
        transforms: A step or a list of steps.
        start, stop: The epochs, counted from 0, as in `range(start, stop)`. With `stop=None` there is no end.
    """

    def __init__(self, transforms: Steps, start: int = 0, stop: int | None = None) -> None:
        super().__init__(transforms)
        if start < 0 or (stop is not None and stop <= start):
            raise ValueError(f"start must be at least 0 and below stop, but they are {start} and {stop}.")
        self.start = start
        self.stop = stop

    def chosen(self, context: Context) -> Steps:
        return self._in(context.epoch)

    def review(self, review: Review) -> None:
        review.change_epochs.update((self.start, self.stop or 0))
        review.branch(self, [as_steps(self._in(review.epoch))])

    def _in(self, epoch: int) -> Steps:
        return self.transforms if self.start <= epoch and (self.stop is None or epoch < self.stop) else []


def _check_views(name: str, branches: Sequence[Steps]) -> None:
    if len(set(map(_view_count, branches))) > 1:
        raise ChainError(
            f"{name} would leave samples with different numbers of views, which cannot share a batch. "
            f"Take Views out of it, and put {name} inside each view."
        )


def _view_count(steps: Steps) -> int:
    parts = (part for step in as_steps(steps) for part in step.parts)
    return next((len(part.views) for part in parts if isinstance(part, Views)), 0)
