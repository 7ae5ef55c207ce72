"""A loader's place in its run, and the checkpoint that holds it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from runflat.failures.failure import Failure, Step, checked, identity
from runflat.runtime.stats import Stats
from runflat.sampling.checksums import Checksums, checksums_of, differ
from runflat.sampling.plan import Plan
from runflat.sampling.stream import StreamPlan

FORMAT_VERSION = 1
COUNTS = ("delivered", "quarantined", "filtered", "stand_ins", "dropped_boxes")
_BAR_FIELDS = ("key", "epoch", "seed", "chain_length", "kind", "message")


@dataclass
class Bookmark:
    """Which steps of one epoch the training loop has received. A step is a global batch, so all ranks agree."""

    stats: Stats
    sampler_epoch: int | None = None
    step: int = 0  # all before this one
    ahead: dict[int, list[Any]] = field(default_factory=dict)  # and with ordered=False, these later ones
    last: list[Any] | Checksums = ()  # what the step before `step` is known by, or once loaded, its marks
    resuming: bool = False  # loaded, and not yet taken up by a pass
    live: bool = False
    ended: bool = False  # the pass has told its loop that there is no more

    def has(self, step: int) -> bool:
        return step < self.step or step in self.ahead

    def advance(self, step: int, known_by: list[Any]) -> None:
        self.ahead[step] = known_by
        while self.step in self.ahead:
            self.last = self.ahead.pop(self.step) or ()
            self.step += 1

    def confirm(self, step: int, known_by: list[Any]) -> None:
        """While passing over what was delivered before a stop: is the sampler giving the same again?"""
        if step == self.step - 1 and isinstance(self.last, tuple) and differ(self.last, checksums_of(known_by)):
            raise ValueError(
                "Cannot resume: the sampler or stream gives other samples than before the stop. Seed it, or let the "
                f"loader shuffle; or to start that epoch afresh, call set_epoch({self.stats.epoch}) and load no state."
            )


def saved(bookmark: Bookmark, plan: Plan | StreamPlan, seed: int, bars: Mapping[Any, Failure]) -> dict[str, Any]:
    last = bookmark.last
    return {
        "version": FORMAT_VERSION,
        "seed": seed,
        **_settings(plan),
        "epoch": bookmark.stats.epoch,
        "sampler_epoch": bookmark.sampler_epoch,
        "step": bookmark.step,
        "ahead": sorted(bookmark.ahead),
        # These three are one rank's own, though a stream's last batch is the same on all.
        "rank": list(plan.place),
        "last_batch": list(checksums_of(last) if isinstance(last, list) else last),
        "counts": {name: getattr(bookmark.stats, name) for name in COUNTS},
        "barred": [_saved_bar(name, failure) for name, failure in bars.items()],
    }


def loaded(
    state: Mapping[str, Any], plan: Plan | StreamPlan, seed: int | None
) -> tuple[Bookmark, int, dict[Any, Failure]]:
    """The bookmark, the seed and the bars. `seed` is the loader's, if the user gave one."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise ValueError("This is not a loader's state. Give load_state_dict what state_dict returned.")
    if state["version"] != FORMAT_VERSION:
        raise ValueError(f"The state has format version {state['version']!r}. Upgrade runflat to load it.")
    try:
        ours = _settings(plan) | ({} if seed is None else {"seed": seed})
        differences = [
            f"{name} was {state[name]!r}, and is {now!r}" for name, now in ours.items() if state[name] != now
        ]
        numbers = [state["epoch"], state["step"], *state["ahead"], *state["last_batch"], *state["counts"].values()]
        if not (
            all(type(number) is int and number >= 0 for number in (state["seed"], *numbers))
            and max(numbers) < 2**63
            and isinstance(state["sampler_epoch"], int | None)
        ):
            raise TypeError("a count is not a whole number")
        own = state["rank"] == list(plan.place)
        stats = Stats(state["epoch"], **{name: state["counts"][name] for name in COUNTS if own})
        ahead: dict[int, list[Any]] = {step: [] for step in state["ahead"]}
        last = tuple(state["last_batch"]) if own or isinstance(plan, StreamPlan) else ()
        bookmark = Bookmark(stats, state["sampler_epoch"], state["step"], ahead, last, resuming=True)
        bars = dict(map(_loaded_bar, state["barred"]))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"The loader's state is damaged ({error!r}). Use another checkpoint.") from error
    if differences:
        raise ValueError(
            f"The state is from another loader: {'; '.join(differences)}. Build the loader as it was; or to start "
            f"that epoch afresh, call set_epoch({state['epoch']}) instead."
        )
    return bookmark, state["seed"], bars


def _settings(plan: Plan | StreamPlan) -> dict[str, Any]:
    """All that decides which samples a step has."""
    settings = {"global_batch_size": plan.global_batch_size, "drop_last": plan.drop_last, "order": plan.order}
    if isinstance(plan, StreamPlan):
        return settings | {"dataset_length": None, "dataset_keys": None}
    size, keys = len(plan.dataset), None
    if size and callable(getattr(plan.dataset, "key", None)):  # by name alone, since the folder may move
        keys = [os.path.basename(str(plan.dataset.key(index))) for index in (0, size // 2, size - 1)]
    return settings | {"dataset_length": size, "dataset_keys": keys}


def _saved_bar(name: Any, failure: Failure) -> dict[str, Any]:
    """Without the stack, which is long, and in the quarantine's records."""
    known_by = {"item": name.hex()} if isinstance(name, bytes) else {}
    fields = {each: getattr(failure, each) for each in _BAR_FIELDS}
    return known_by | fields | {"index": identity(failure.index), "step": list(failure.step)}


def _loaded_bar(bar: Mapping[str, Any]) -> tuple[Any, Failure]:
    failure = Failure(bar["index"], step=Step(*bar["step"]), **{each: bar[each] for each in _BAR_FIELDS})
    return bytes.fromhex(bar["item"]) if "item" in bar else bar["index"], checked(failure)
