"""The chain check: what each step needs and gives, followed through a chain before any sample is read."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from runflat.transforms.errors import ChainError

if TYPE_CHECKING:
    from runflat.transforms.base import Transform

# Facts about a sample, such as {"layout": "HWC"}. Those about the image are also attributes of a pending image.
Facts = Mapping[str, str]

_WORDS = {
    "encoded": "a path or bytes",
    "decoded": "a decoded image",
    "plain": "an image that is not normalised",
    "normalized": "a normalised image",
    "HWC": "an image with its channels last",
    "CHW": "an image with its channels first",
}


def in_words(value: str) -> str:
    return _WORDS.get(value, f"a {value} image")


class _Known(NamedTuple):
    value: str
    maker: str | None  # None for the dataset


class Review:
    """What is known at one point in a chain, and the problems so far."""

    def __init__(self, facts: Facts) -> None:
        self.known = {name: _Known(value, None) for name, value in facts.items()}
        self.problems: list[str] = []
        self.place = ""  # such as "step 2"

    def holds(self, name: str, value: str) -> bool:
        return name in self.known and self.known[name].value == value

    def follow(self, step: "Transform") -> None:
        label = f"{self.place}, {step.name}"
        for name, needed in step.needs.items():
            found = self.known.setdefault(name, _Known(needed, label))
            if found.value != needed:
                self.complain(step, f"needs {in_words(needed)}, but {_explain(found, step)}")
                break  # the step's other needs usually fail for the same reason
        self.known.update({name: _Known(value, label) for name, value in step.gives.items()})

    def complain(self, step: "Transform", problem: str) -> None:
        self.problems.append(f"{self.place}, {step.name}, {problem}")

    def forget(self) -> None:
        self.known.clear()


def check_chain(steps: Sequence["Transform"], facts: Facts, batch_steps: Sequence["Transform"] = ()) -> None:
    """Raise a ChainError that lists every problem, given what the dataset is known to give."""
    review = Review(facts)
    for word, chain in (("step", steps), ("batch step", batch_steps)):
        for position, step in enumerate(chain, 1):
            review.place = f"{word} {position}"
            step.review(review)
    if review.problems:
        raise ChainError("\n  ".join(["These steps cannot work:", *review.problems]))


def _explain(found: _Known, step: "Transform") -> str:
    if found.maker is None:
        mend = "Put Decode() before it." if found.value == "encoded" else f"Remove {step.name}, or convert the image."
        return f"the dataset gives {in_words(found.value)}. {mend}"
    maker = found.maker.partition(", ")[2]
    mend = "Remove one of them." if maker == step.name else f"Move {maker} after {step.name}."
    return f"after {found.maker}, it gets {in_words(found.value)}. {mend}"
