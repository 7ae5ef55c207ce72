"""What all built-in transforms share."""

import inspect
import numbers
from collections.abc import Mapping
from typing import Any

from runflat.transforms.check import Facts, Review, in_words
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields, as_item, render
from runflat.transforms.pending import Pending

ANY_IMAGE: Facts = {"stage": "decoded"}
HWC_IMAGE: Facts = {"stage": "decoded", "layout": "HWC"}
NOTHING: Facts = {}


class Transform:
    """A step that leaves the image pending, so that a chain of them touches the pixels once.

    A subclass declares what it `needs` and `gives`, and writes `apply`.
    """

    needs = HWC_IMAGE
    gives = NOTHING

    def __call__(self, sample: Any) -> Any:
        """Transform a dict with an "image", or a bare image. Random draws come from numpy's global generator."""
        return render(self.run(sample, Context()))

    def run(self, sample: Any, context: Context) -> Any:
        """Transform a sample without changing it. The result's image may be pending."""
        if type(sample) is dict or isinstance(sample, Mapping):
            fields = dict(sample)
            if "image" not in fields:
                raise KeyError(
                    f'{self.name} works on the field "image", but the sample has {list(fields)}. '
                    f"Rename the field, or use OnField(name, {self.name}(...))."
                )
            fields["image"] = self.take(fields["image"], context)
            self.apply(fields, context)
            return fields
        if isinstance(sample, (tuple, list)):
            image, *rest = sample
            if not all(isinstance(value, (numbers.Number, str)) or getattr(value, "ndim", 1) == 0 for value in rest):
                raise TypeError(
                    f"{self.name} takes a tuple only as (image, label). Give a dict with the keys image, mask, boxes "
                    "and so on, so that they move together, or pick one item with OnField."
                )
            return getattr(sample, "_make", type(sample))([as_item(self.run(image, context), sample), *rest])
        return self.run({"image": sample}, context)["image"]

    def run_batch(self, samples: list[Any], context: Context) -> list[Any]:
        """What the step does as a batch step."""
        return [self.run(sample, context) for sample in samples]

    def take(self, image: Any, context: Context) -> Pending:
        """The image as a pending one, held to the same needs as the chain check holds it to."""
        pending: Pending = image if type(image) is Pending else Pending.of(image)
        for name, needed in self.needs.items():
            if (found := getattr(pending, name)) != needed:
                raise TypeError(f"{self.name} needs {in_words(needed)}, but got {in_words(found)}.")
        return pending

    def apply(self, fields: Fields, context: Context) -> None:
        """Replace fields in this dict, which is the step's own. The arrays in it are not."""
        raise NotImplementedError

    def review(self, review: Review) -> None:
        review.follow(self)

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
        values = [(parameter, getattr(self, parameter.name, parameter.default)) for parameter in parameters]
        shown = [f"{each.name}={value!r}" for each, value in values if repr(value) != repr(each.default)]
        return f"{self.name}({', '.join(shown)})"
