"""What all built-in transforms share."""

import inspect
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from runflat.transforms.check import Facts, Review, in_words
from runflat.transforms.context import Context
from runflat.transforms.errors import ChainError
from runflat.transforms.fields import Fields, as_item, render, render_new
from runflat.transforms.render.pending import Pending

ANY_IMAGE: Facts = {"stage": "decoded"}
HWC_IMAGE: Facts = {"stage": "decoded", "layout": "HWC"}
PLAIN_IMAGE: Facts = {**HWC_IMAGE, "range": "plain"}
NOTHING: Facts = {}


class Transform:
    """The base class of the built-in steps. You need not subclass it, since any function of a sample is a step.

    Steps record their changes in a pending image, so that a chain of them touches the pixels once. A subclass writes
    `apply`, and may set these attributes.

    Attributes:
        needs, label_needs: What must hold for the image and the labels, such as {"layout": "HWC"} or {"boxes": "xyxy"}.
        gives: What holds after the step, in the same form. A loader checks it against the needs of later steps.
        refuses: The fields that the step cannot keep correct, each with the error message to give.
        draws_partners: Whether it mixes in other samples, which it gets from `context.partner`.
        on_batches: Whether it takes a list of samples.
        makes_pixels: Whether `apply` may put a new array in the image, which then needs no further copy.
        per_object: More fields that have a row for each box.
    """

    needs = HWC_IMAGE
    label_needs = NOTHING
    refuses: dict[str, str] = {}  # noqa: RUF012
    gives = NOTHING
    draws_partners = False
    on_batches = False
    runs_user_code = False  # so that the global generators must be seeded for it
    makes_pixels = False
    per_object: tuple[str, ...] = ()

    def __call__(self, sample: Any, *partners: Any) -> Any:
        """Transform a sample outside a loader. Random draws come from numpy's global generator.

        Args:
            sample: A dict with an "image", a bare image or an (image, label) tuple. A batch step takes a list of them.
            *partners: The other samples, for a step that mixes samples.
        """
        per_object: tuple[str, ...] = ()
        on_batches = False
        for part in self.parts:
            per_object += part.per_object
            on_batches |= part.on_batches
        context = Context(per_object=per_object, partners=partners)
        if on_batches:
            return [render(each) for each in self.run_batch(list(sample), context)]
        result = self.run(sample, context)
        if self.makes_pixels and not partners:
            return render_new(result, sample)
        return render(result)

    def run(self, sample: Any, context: Context) -> Any:
        """Return the transformed `sample`, whose image may still be pending. `context` is as for `apply`."""
        is_dict = type(sample) is dict
        fields = sample.copy() if is_dict else self.fields_of(sample)
        self.take(fields, context)
        self.apply(fields, context)
        return fields if is_dict else self.in_form_of(sample, fields)

    def run_batch(self, samples: list[Any], context: Context) -> list[Any]:
        """Return the transformed `samples` of a batch. By default, each goes through `run` with this `context`."""
        results = []
        for sample in samples:
            context.labels_checked = False
            results.append(self.run(sample, context))
        return results

    def fields_of(self, sample: Any) -> Fields:
        """A dict of the step's own, from a mapping, an (image, label) tuple or a bare image."""
        if type(sample) is np.ndarray:  # first, since asking for a Mapping is slow
            return {"image": sample}
        if isinstance(sample, (dict, Mapping)):
            return dict(sample)
        if not isinstance(sample, (tuple, list)):
            return {"image": sample}
        image, *rest = sample
        if not all(map(_is_label, rest)):
            raise TypeError(
                f"{self.name} takes a tuple only as (image, label). Give a dict with the keys image, mask, boxes "
                "and so on, so that they move together, or pick one item with OnField."
            )
        return self.fields_of(image) | ({"label": rest[0]} if rest else {})

    def in_form_of(self, sample: Any, fields: Fields) -> Any:
        if type(sample) is not np.ndarray and isinstance(sample, (dict, Mapping)):
            return fields
        if not isinstance(sample, (tuple, list)):
            return fields["image"]
        label = [fields.pop("label")] if len(sample) > 1 else []
        image = as_item(self.in_form_of(sample[0], fields), sample)
        return getattr(sample, "_make", type(sample))([image, *label, *sample[2:]])

    def take(self, fields: Fields, context: Context) -> None:
        """Before `apply`, make the image in `fields` a pending one, and check it against `needs` and `refuses`."""
        image = fields.get("image")
        if type(image) is not Pending:
            image = fields["image"] = Pending.of(self.image_of(fields))
        for name, needed in self.needs.items():
            if (found := getattr(image, name)) != needed:
                raise TypeError(f"{self.name} needs {in_words(needed)}, but got {in_words(found)}.")
        for name in self.refuses:
            if fields.get(name) is not None:
                raise ChainError(f"{self.name} {self.refuses[name]}")

    def image_of(self, fields: Fields) -> Any:
        if "image" not in fields:
            raise KeyError(
                f'{self.name} works on the field "image", but the sample has {list(fields)}. '
                f"Rename the field, or use OnField(name, {self.name}(...))."
            )
        return fields["image"]

    def apply(self, fields: Fields, context: Context) -> None:
        """Transform one sample.

        Args:
            fields: A shallow copy of the sample, with a pending "image". Replace values, but never write into arrays.
            context: The source of random draws, such as `context.random()`, and of the epoch and other samples.
        """
        raise NotImplementedError

    def review(self, review: Review) -> None:
        """Before any sample is read, report this step's unmet needs to `review`, and record what it gives."""
        review.require(self, {**self.needs, **self.label_needs})
        for name in sorted(review.labels & self.refuses.keys()):
            review.report(self, self.refuses[name])
        review.learn(self, self.gives)

    @property
    def parts(self) -> "list[Transform]":
        """This step and those inside it."""
        return [self]

    @property
    def name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        """The call that would build it, without the arguments that have their defaults."""
        parameters = inspect.signature(type(self)).parameters.values()
        values = [(parameter, self.repr_value(parameter.name, parameter.default)) for parameter in parameters]
        shown = [f"{each.name}={value!r}" for each, value in values if repr(value) != repr(each.default)]
        return " ".join(f"{self.name}({', '.join(shown)})".split())

    def repr_value(self, argument: str, default: object) -> object:
        return getattr(self, argument, default)


def _is_label(value: Any) -> bool:
    """A number or name, or a share for each class. Any other array may hold coordinates."""
    if getattr(value, "ndim", None) == 1:
        return bool(abs(float(value.sum()) - 1) < 1e-3 and value.min() >= 0)
    return isinstance(value, (numbers.Number, str)) or getattr(value, "ndim", None) == 0
