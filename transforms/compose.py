"""Chains, and users' functions as steps."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

import runflat.transforms.images as images
from runflat.transforms.base import Transform
from runflat.transforms.check import Review, check_chain
from runflat.transforms.context import Context, Partners
from runflat.transforms.errors import ChainError
from runflat.transforms.fields import as_item, for_user, render
from runflat.transforms.geometry import Geometric
from runflat.transforms.render.clip import LAZY

Step = Callable[[Any], Any]
Steps = Step | Iterable[Step]
_MOVES_ALONE = "would move the image without its labels. Take the step out of OnField."
_NOT_OF_THE_IMAGE = ["container", "boxes", "label"]
_ARRAYS = (np.ndarray, *LAZY)
_WRAPPERS = {"albumentations": "Albumentations", "torchvision": "Torchvision"}


def as_steps(steps: Steps | None) -> list[Transform]:
    """A flat list of steps, from one callable or any nesting of lists and Compose."""
    if steps is None:
        return []
    if type(steps) is Compose:
        return as_steps(steps.transforms)
    if isinstance(steps, type) and issubclass(steps, Transform):
        raise TypeError(f"{steps.__name__} is a class. Write {steps.__name__}(...) to make a step of it.")
    if callable(steps):
        # A subclass with its own __call__ is the user's code.
        built_in = isinstance(steps, Transform) and type(steps).__call__ is Transform.__call__
        return [steps if built_in else UserStep(steps)]  # type: ignore[list-item]
    if not isinstance(steps, (list, tuple)):
        raise TypeError(f"A step must be a callable or a list of them, not {steps!r}.")
    return [step for each in steps for step in as_steps(each)]


class Group(Transform):
    """A step made of others."""

    def __init__(self, transforms: Steps) -> None:
        self.transforms = [transforms] if callable(transforms) else list(transforms)
        check_chain(as_steps(self.transforms), {})

    def chosen(self, context: Context) -> Steps:
        """The steps to run this time."""
        return self.transforms

    def run(self, sample: Any, context: Context) -> Any:
        return _run_all(as_steps(self.chosen(context)), context.partner, sample, context)

    def run_batch(self, samples: list[Any], context: Context) -> list[Any]:
        for step in as_steps(self.chosen(context)):
            samples = step.run_batch(samples, context)
        return samples

    def review(self, review: Review) -> None:
        for step in as_steps(self.transforms):
            step.review(review)

    @property
    def parts(self) -> list[Transform]:
        return [self, *(part for step in as_steps(self.transforms) for part in step.parts)]

    def repr_value(self, argument: str, default: object) -> object:
        return as_steps(self.transforms) if argument == "transforms" else super().repr_value(argument, default)


def _run_all(steps: list[Transform], partners: Partners, sample: Any, context: Context) -> Any:
    """`partners` have had the steps before these. One that is drawn here must catch up with the sample."""
    before = context.partner
    try:
        for done, step in enumerate(steps):
            context.partner = partial(_partner_after, steps[:done], partners, context) if done else partners
            sample = step.run(sample, context)
    finally:
        context.partner = before
    return sample


def _partner_after(steps: list[Transform], partners: Partners, context: Context, prepare: Step) -> Any:
    def run_steps(partner: Any) -> Any:
        context.labels_checked = False
        return prepare(_run_all(steps, partners, partner, context))

    return partners(run_steps)


class Compose(Group):
    """Run several steps in order. An order that cannot work raises ChainError at once.

    Args:
        transforms: A step or a list of steps. Each is a built-in transform, or any function of a sample.
    """


class OnField(Transform):
    """Apply a step to one field of the sample alone, as in `OnField("caption", tokenize)`.

    Args:
        key: The key of a dict sample, or the position in a tuple.
        fn: A step or a list of steps. It gets the field's value, and returns the new one.
    """

    def __init__(self, key: Hashable, fn: Steps) -> None:
        self.key = key
        self.fn = fn
        check_chain(as_steps(fn), {})
        if mixer := next((part for part in self.parts if part.draws_partners), None):
            raise ChainError(f"{mixer.name} mixes whole samples, with their labels. Take it out of OnField.")

    def run(self, sample: Any, context: Context) -> Any:
        value = sample[self.key]
        if self.key == "image" and not context.roles.spatial.isdisjoint(sample) and _moves(self):
            raise ChainError(f"{self.name} {_MOVES_ALONE}")
        has_unknown = self.key == "image" and not context.roles.known.issuperset(sample)
        context.labels_checked = False  # the field may be a sample in itself
        for step in as_steps(self.fn):
            if has_unknown and _moves(step):
                for image in images.pending_in(value, context):
                    images.refuse_without_role({**sample, "image": image}, context, self.name)
            value = step.run(value, context)
        value = as_item(value, sample)
        context.labels_checked = False
        if self.key in context.roles.spatial and self.key not in context.roles.images:  # labels move at once
            value = render(value)
        if isinstance(sample, Mapping):
            return {**sample, self.key: value}
        items: Any = list(sample)
        items[self.key] = value
        return getattr(sample, "_make", type(sample))(items)

    def review(self, review: Review) -> None:
        if self.key == "image":
            if _moves(self) and review.labels - {"label"}:
                review.report(self, _MOVES_ALONE)
            labels, review.labels = review.labels, set()
            rest = {name: review.known.pop(name) for name in _NOT_OF_THE_IMAGE if name in review.known}
            for step in as_steps(self.fn):
                step.review(review)
            review.known.update(rest)
            review.labels = labels
        elif self.key in ("boxes", "label"):
            review.known.pop(str(self.key), None)
        elif not isinstance(self.key, str):  # an item of a tuple, which may be the image
            review.forget()

    @property
    def parts(self) -> list[Transform]:
        return [self, *(part for step in as_steps(self.fn) for part in step.parts)]

    @property
    def name(self) -> str:
        return f"OnField({self.key!r}, {', '.join(step.name for step in as_steps(self.fn))})"

    def __repr__(self) -> str:
        return f"OnField({self.key!r}, {', '.join(map(repr, as_steps(self.fn)))})"


def _moves(step: Transform) -> bool:
    return any(isinstance(part, Geometric) for part in step.parts)


def _ignores_arrays(step: Any) -> bool:
    """Whether it starts with code of torchvision's that cannot work on a tuple of arrays, as v2.ToImage can."""
    kind = type(step)
    if not getattr(getattr(kind, "forward", kind.__call__), "__module__", "").startswith("torchvision"):
        return False
    if inner := list(getattr(step, "transforms", ())):
        return _ignores_arrays(inner[0])
    return kind.__name__ != "Lambda" and np.ndarray not in getattr(step, "_transformed_types", ())


def _has_only_arrays(sample: tuple[Any, ...] | list[Any]) -> bool:
    """Whether it has an array, and no Pillow image or tensor that could be the image."""
    is_image = (
        isinstance(each, Image.Image) or getattr(each, "ndim", 0) > 1
        for each in sample[1:]
        if not isinstance(each, _ARRAYS)
    )
    return bool(sample) and isinstance(sample[0], _ARRAYS) and not any(is_image)


class UserStep(Transform):
    """Any other callable. It gets ordinary arrays, and nothing is known about what it returns."""

    runs_user_code = True

    def __init__(self, function: Step) -> None:
        self.function = function
        libraries = (kind.__module__.partition(".")[0] for kind in type(function).__mro__)
        self._wrapper = next((_WRAPPERS[library] for library in libraries if library in _WRAPPERS), None)
        self._ignores_arrays = self._wrapper == "Torchvision" and _ignores_arrays(function)

    def run(self, sample: Any, context: Context) -> Any:
        if self._wrapper:
            self._refuse_bare(sample)
        context.labels_checked = False
        return self.function(for_user(sample))

    def run_batch(self, samples: list[Any], context: Context) -> Any:
        if self._wrapper and samples:
            self._refuse_bare(samples[0])
        return self.function([for_user(sample) for sample in samples])

    def review(self, review: Review) -> None:
        if self._wrapper and review.holds("container", "dict"):
            review.report(self, self._needs_wrapper())
        review.forget()

    def _refuse_bare(self, sample: Any) -> None:
        if isinstance(sample, Mapping) and isinstance(sample.get("image"), _ARRAYS):
            raise ChainError(f"{self.name} {self._needs_wrapper()}")
        if self._ignores_arrays and isinstance(sample, (tuple, list)) and _has_only_arrays(sample):
            raise ChainError(f"{self.name} {self._needs_wrapper('tuple')}")

    def _needs_wrapper(self, container: str = "dict") -> str:
        field = '"image"' if container == "dict" else 0
        return (
            f"is from {self._wrapper}, and on a {container} of arrays it would do nothing, or move the image without "
            f"its labels. Wrap it: {self._wrapper}(step), or OnField({field}, function) to change the image alone."
        )

    @property
    def name(self) -> str:
        function = getattr(self.function, "func", self.function)  # a partial
        return str(getattr(function, "__name__", type(function).__name__))

    def __repr__(self) -> str:
        # The default repr has an address in it, which would differ from worker to worker.
        text = " ".join(repr(self.function).split())
        return self.name if " at 0x" in text or len(text) > 200 else text
