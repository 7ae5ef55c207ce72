from collections.abc import Sequence
from typing import Any

import runflat.transforms.images as images
import runflat.transforms.views as views
from runflat.transforms.base import ANY_IMAGE, Transform
from runflat.transforms.check import Review, check_chain
from runflat.transforms.compose import Steps, as_steps
from runflat.transforms.context import Context
from runflat.transforms.errors import ChainError
from runflat.transforms.render.pending import Pending


class Views(Transform):
    """Make several views of a sample from one decode, each with its own random draws, as SimCLR and DINO do.

    `image` becomes a list with one entry for each view, and so do the fields that move with it. In a batch, each entry
    is stacked. Built-in steps that follow, such as `Normalize`, are applied to each view.

    Args:
        views: For each view, a step or a list of steps, as in `Views([large] * 2 + [small] * 8)`.
    """

    needs = ANY_IMAGE

    def __init__(self, views: Sequence[Steps]) -> None:
        if not isinstance(views, (list, tuple)) or not views:
            raise ValueError(f"Views takes a list with the steps of each view, not {views!r}.")
        self.views = list(views)
        for steps in self.views:
            check_chain(as_steps(steps), {})
        if part := next((part for part in self.parts[1:] if part.draws_partners or type(part) is Views), None):
            raise ChainError(f"{part.name} cannot be part of a view. Put it before Views.")

    def run(self, sample: Any, context: Context) -> Any:
        fields = self.fields_of(sample, context)
        self.take(fields, context)
        images.change(fields, context, Pending.decoded)
        decoded, state = self.in_form_of(sample, dict(fields), context), context.sample_state()
        results = []
        for steps in self.views:
            view = decoded
            context.restore(state)
            for step in as_steps(steps):
                if (view := step.run(view, context)) is None:
                    return None
            results.append(self.fields_of(view, context))
        return self.in_form_of(sample, views.together(results, fields, context), context)

    def review(self, review: Review) -> None:
        super().review(review)
        review.side_by_side([as_steps(steps) for steps in self.views])

    @property
    def parts(self) -> list[Transform]:
        return [self, *(part for steps in self.views for step in as_steps(steps) for part in step.parts)]

    def repr_value(self, argument: str, default: object) -> object:
        return [as_steps(steps) for steps in self.views]
