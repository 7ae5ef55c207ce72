"""The chain check: what each step needs and gives, followed through a chain before any sample is read."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from runflat.transforms.errors import ChainError
from runflat.transforms.roles import Declaring, Roles

# Facts about a sample, such as {"layout": "HWC"}. Those about the image are also attributes of a pending image.
Facts = Mapping[str, str]

_LABELS = ("label", "boxes", "mask", "keypoints")
_WORDS = {
    "encoded": "a path or bytes",
    "decoded": "a decoded image",
    "plain": "an image that is not normalised",
    "normalized": "a normalised image",
    "HWC": "an image with its channels last",
    "CHW": "an image with its channels first",
    "unmoved": "an image that has not been moved",
    "moved": "an image that has been moved",
    "hard": "a class number",
    "soft": "a share for each class",
}


def in_words(value: str, name: str = "") -> str:
    return f"{value} boxes" if name == "boxes" else _WORDS.get(value, f"a {value} image")


class Checkable(Protocol):
    """What the check asks of a step."""

    @property
    def name(self) -> str: ...

    @property
    def parts(self) -> Sequence[Declaring]: ...

    def review(self, review: "Review") -> None: ...


class _Known(NamedTuple):
    value: str
    set_by: str | None  # None for the dataset


class Review:
    """What is known at one point in a chain, in one epoch, and the problems so far."""

    def __init__(self, facts: Facts, epoch: int, roles: Roles) -> None:
        self.known = {name: _Known(value, None) for name, value in facts.items()}
        self.labels = {name for name in _LABELS if name in facts}  # fields that samples are sure to have
        self.labels -= {"mask"}.difference(roles.masks)
        # Those that a source gives as paths, and that nothing says how to read.
        self.files = [name[5:] for name in facts if name.startswith("file:") and name[5:] not in roles.known]
        self.knows_pairs = "keypoint_pairs" in facts
        self.epoch = epoch
        self.change_epochs: set[int] = set()  # epochs in which the chain changes
        self.on_batches: bool | None = None  # None outside a loader
        self.problems: list[str] = []
        self.place = ""  # such as "step 2"

    def holds(self, name: str, value: str) -> bool:
        return name in self.known and self.known[name].value == value

    def require(self, step: Checkable, needs: Facts) -> None:
        for name, needed in needs.items():
            found = self.known.setdefault(name, _Known(needed, f"{self.place}, {step.name}"))
            if found.value != needed:
                self.report(step, f"needs {in_words(needed, name)}, but {_explain(name, found, step)}")
                break  # the step's other needs usually fail for the same reason

    def learn(self, step: Checkable, facts: Facts) -> None:
        self.known.update({name: _Known(value, f"{self.place}, {step.name}") for name, value in facts.items()})

    def branch(self, step: Checkable, branches: Sequence[Sequence[Checkable]]) -> None:
        """Follow each way that a sample may go. They must all end in the same form."""
        before, ends = self.known, self._follow(branches)
        self.known = {name: found for known, _ in ends for name, found in known.items()}
        differs = False
        for name in sorted(self.known, key=lambda name: name != "range"):
            values = sorted({known[name].value for known, _ in ends if name in known})
            if name == "place":
                self.learn(step, {name: values[0]})  # "moved", if any branch moves
            elif len(values) > 1 and not differs:
                differs = True
                ways = " and others with ".join(in_words(value, name) for value in values)
                fix = "Use the inner step's own p=." if name == "label" else f"Take that change out of {step.name}."
                self.report(step, f"would leave some samples with {ways}. {fix}")
            elif any(name in before and name not in known for known, _ in ends):  # a user's function may have run
                del self.known[name]

    def side_by_side(self, chains: Sequence[Sequence[Checkable]]) -> None:
        """Follow each of several views. What holds for all of them is known afterwards."""
        ends = self._follow(chains)
        first, *others = (known for known, _ in ends)
        values = [{name: found.value for name, found in known.items()} for known in others]
        self.known = {name: found for name, found in first.items() if all(v.get(name) == found.value for v in values)}

    def _follow(self, chains: Sequence[Sequence[Checkable]]) -> list[tuple[dict[str, _Known], set[str]]]:
        before, labels, ends = self.known, self.labels, []
        for steps in chains:
            self.known, self.labels = dict(before), set(labels)
            for inner in steps:
                inner.review(self)
            ends.append((self.known, self.labels))
        self.labels = set().union(*(labels for _, labels in ends))
        return ends

    def check_fill(self, step: Checkable, fill: float | Sequence[float] | None) -> None:
        if fill is not None and self.holds("range", "normalized") and np.abs(fill).max() > 16:
            set_by = self.known["range"].set_by
            self.report(
                step, f"fills with {fill}, but after {set_by}, the image is not on the 0 to 255 scale. Swap them."
            )
        elif fill is not None and self.holds("depth", "uint8") and not np.isin(fill, range(256)).all():
            self.report(step, f"fills with {fill}, but the image is uint8. Give whole numbers from 0 to 255.")

    def check_boxes(self, step: Checkable, fix: str) -> None:
        # The container is known only while the dataset's word on its fields still holds.
        if self.holds("container", "dict") and "boxes" not in self.labels:
            self.report(step, f"needs boxes, but the dataset has none. {fix}")

    def report(self, step: Checkable, problem: str) -> None:
        self.problems.append(f"{self.place}, {step.name}, {problem}")

    def forget(self) -> None:
        self.known.clear()
        self.labels.clear()


def check_chain(steps: Sequence[Checkable], facts: Facts, batch_steps: Sequence[Checkable] | None = None) -> None:
    """Raise a ChainError that lists every problem, given what the dataset is known to give."""
    problems: dict[str, None] = {}
    epochs, roles = [0], Roles(part for step in (*steps, *(batch_steps or ())) for part in step.parts)
    for epoch in epochs:
        review = Review(facts, epoch, roles)
        for word, chain in (("step", steps), ("batch step", batch_steps or ())):
            review.on_batches = None if batch_steps is None else chain is not steps
            for position, step in enumerate(chain, 1):
                review.place = f"{word} {position}"
                step.review(review)
        problems |= dict.fromkeys(review.problems)
        epochs += sorted(review.change_epochs - set(epochs))
    if problems:
        raise ChainError("\n  ".join(["These steps cannot work:", *problems]))


def _explain(name: str, found: _Known, step: Checkable) -> str:
    got = in_words(found.value, name)
    if found.set_by is None:
        fix = "Put Decode() before it." if found.value == "encoded" else f"Remove {step.name}, or convert it."
        return f"the dataset gives {got}. {fix}"
    set_by = found.set_by.partition(", ")[2]
    fix = "Remove one of them." if set_by == step.name else f"Move {set_by} after {step.name}."
    return f"after {found.set_by}, it gets {got}. {fix}"
