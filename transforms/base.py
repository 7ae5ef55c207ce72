"""What all built-in transforms share."""

import inspect
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

import runflat.transforms.images as images
import runflat.transforms.objects as objects
import runflat.transforms.views as views
from runflat.transforms import kernels
from runflat.transforms.check import Facts, Review, in_words
from runflat.transforms.context import RUNNING, Context
from runflat.transforms.errors import ChainError
from runflat.transforms.fields import Fields, as_item, render, render_new
from runflat.transforms.render.clip import LAZY, Image, PerView
from runflat.transforms.render.pending import Pending
from runflat.transforms.roles import USUAL_ROLES, Role, Roles

ANY_IMAGE: Facts = {"stage": "decoded"}
HWC_IMAGE: Facts = {"stage": "decoded", "layout": "HWC"}
PLAIN_IMAGE: Facts = {**HWC_IMAGE, "range": "plain"}
NOTHING: Facts = {}
_ONE_IMAGE = (Pending, np.ndarray, str, bytes)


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
        roles: More fields that have a role, as `Fields` gives them.
    """

    needs = HWC_IMAGE
    label_needs = NOTHING
    refuses: dict[str, str] = {}  # noqa: RUF012
    gives = NOTHING
    draws_partners = False
    on_batches = False
    runs_user_code = False  # so that the global generators must be seeded for it
    makes_pixels = False
    crops = False  # so that only a part of a file may need decoding
    takes_pending_masks = False  # as a resize leaves them. It must then move them through `geometry` alone
    kernels: tuple[str, ...] = ()  # the modules of compiled loops that it may use, for a loader to load beforehand
    per_object: tuple[str, ...] = ()
    roles: Mapping[str, Role] = {}

    def __new__(cls, *_: Any, **__: Any) -> Any:
        kernels.expected.update(cls.kernels)
        return super().__new__(cls)

    def __call__(self, sample: Any, *partners: Any) -> Any:
        """Transform a sample, alone or in your own code. Random draws come from numpy's global generator.

        In code that a loader runs, it knows that loader's epoch, dataset and roles.

        Args:
            sample: A dict with an "image", a bare image or an (image, label) tuple. A batch step takes a list of them.
            *partners: The other samples, for a step that mixes samples.
        """
        parts, on_batches, declares = self.parts, False, False
        for part in parts:
            on_batches |= part.on_batches
            declares |= bool(part.per_object or part.roles)
        roles = Roles(parts) if declares else USUAL_ROLES
        context = outer.within(roles, partners) if (outer := RUNNING.get()) else Context(None, roles, None, partners)
        if on_batches:
            return [render(each) for each in self.run_batch(list(sample), context)]
        result = self.run(sample, context)
        if self.makes_pixels and not partners:
            return render_new(result, sample)
        return render(result)

    def run(self, sample: Any, context: Context) -> Any:
        """Return the transformed `sample`, whose image may still be pending. `context` is as for `apply`."""
        if type(sample) is dict and type(sample.get("image")) in _ONE_IMAGE:  # the usual case, with no form to restore
            fields = sample.copy()
            self.take(fields, context)
            self.apply(fields, context)
            return fields
        fields = self.fields_of(sample, context)
        if type(fields.get("image")) is PerView and not self.draws_partners:
            fields = views.together(Transform.run_batch(self, views.apart(fields, context), context), fields, context)
        else:
            self.take(fields, context)
            self.apply(fields, context)
        return self.in_form_of(sample, fields, context)

    def run_batch(self, samples: list[Any], context: Context) -> list[Any]:
        """Return the transformed `samples` of a batch. By default, each goes through `run` with this `context`."""
        results = []
        for sample in samples:
            context.labels_checked = False
            results.append(self.run(sample, context))
        return results

    def fields_of(self, sample: Any, context: Context) -> Fields:
        """A dict of the step's own, from a mapping, an (image, label) tuple or a bare image."""
        if type(sample) is np.ndarray:  # first, since asking for a Mapping is slow
            return {"image": sample}
        if isinstance(sample, (dict, Mapping)):
            fields = dict(sample)
            if "image" not in fields and (lead := images.lead_of(fields, context)) in fields:
                fields["image"] = fields.pop(lead)
            return fields
        if not isinstance(sample, (tuple, list)) or type(sample) is PerView:
            return {"image": sample}
        image, *rest = sample
        if not all(map(_is_label, rest)):
            raise TypeError(
                f"{self.name} takes a tuple only as (image, label). Give a dict with the keys image, mask, boxes "
                "and so on, so that they move together, or pick one item with OnField."
            )
        return self.fields_of(image, context) | ({"label": rest[0]} if rest else {})

    def in_form_of(self, sample: Any, fields: Fields, context: Context) -> Any:
        if type(sample) is not np.ndarray and isinstance(sample, (dict, Mapping)):
            if "image" in sample or "image" not in fields:
                return fields
            fields[images.lead_of(sample, context)] = fields.pop("image")
            return {name: fields[name] for name in sample if name in fields} | fields
        if not isinstance(sample, (tuple, list)) or type(sample) is PerView:
            return fields["image"]
        label = [fields.pop("label")] if len(sample) > 1 else []
        image = as_item(self.in_form_of(sample[0], fields, context), sample)
        return getattr(sample, "_make", type(sample))([image, *label, *sample[2:]])

    def take(self, fields: Fields, context: Context) -> None:
        """Before `apply`, make the images in `fields` pending ones, and check them against `needs` and `refuses`."""
        roles = context.roles
        for name in roles.images:
            if type(image := fields.get(name)) is not Pending:
                if image is None and name != "image":
                    continue
                image = fields[name] = self._pending(fields, name, context)
            for fact, needed in self.needs.items():
                if (found := getattr(image, fact)) != needed and not (found == "CHW" and image.came_as_chw):
                    where = "" if name == "image" else f" in {name}"
                    fix = ' If it came that way, put T.Layout("CHW") before this step.' if found == "CHW" else ""
                    raise TypeError(f"{self.name} needs {in_words(needed)}, but got {in_words(found)}{where}.{fix}")
        for name in self.refuses:
            if any(fields.get(each) is not None for each in roles.like(name)):
                raise ChainError(f"{self.name} {self.refuses[name]}")
        if not (roles.known.issuperset(fields) and roles.spatial.isdisjoint(fields)):
            self.take_others(fields, context)

    def take_others(self, fields: Fields, context: Context) -> None:
        """The rest of `take`, for `fields` of which some move with the image or have no role. `context` is the same."""
        if not (self.takes_pending_masks or fields.keys().isdisjoint(context.roles.masks)):
            objects.render_masks(fields, context)

    def _pending(self, fields: Fields, name: str, context: Context) -> Image:
        value = fields[name] if name in fields else self.image_of(fields)
        if type(value) is PerView:
            raise ChainError(f"{self.name} cannot work on several views. Put it before Views.")
        return value if type(value) in LAZY else images.pending(value, name, context)

    def image_of(self, fields: Fields) -> Any:
        if "image" not in fields:
            raise KeyError(
                f'{self.name} works on the field "image", but the sample has {list(fields)}. '
                f'Rename the field, declare it with Fields(name="image"), or use OnField(name, {self.name}(...)).'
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
        # Not the class's own signature: on Python 3.10, that may be the one of __new__.
        _, *parameters = inspect.signature(type(self).__init__).parameters.values()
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
