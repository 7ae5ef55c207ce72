"""A place in a run, and its stored form, which `state_dict` gives."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from runflat.failures.failure import Failure, Step, checked, identity
from runflat.sampling.checksums import Checksums, checksums_of, differ
from runflat.sampling.plan import Plan
from runflat.sampling.sampler_reader import SamplerDraws

FORMAT_VERSION = 2
COUNTS = ("delivered", "quarantined", "filtered", "stand_ins", "dropped_boxes", "repeated_failures")
_BAR_FIELDS = ("key", "epoch", "seed", "chain_length", "kind", "message", "count")


class Checkpoint(NamedTuple):
    """Which steps of one epoch the training loop has received. A step is a global batch, so all ranks agree."""

    epoch: int
    sampler_epoch: int | None = None
    step: int = 0  # all before this one
    ahead: Mapping[int, list[Any]] = {}  # and with ordered=False, these later ones
    last: list[Any] | Checksums = ()  # what the step before `step` is known by, or once loaded, its checksums
    counts: tuple[int, ...] = (0,) * len(COUNTS)
    sampler_draws: SamplerDraws | None = None
    dataset_state: Any = None  # an IterableDataset's own

    @property
    def steps_taken(self) -> int:
        return self.step + len(self.ahead)

    def has(self, step: int) -> bool:
        return step < self.step or step in self.ahead

    def after(self, received: int, known_by: list[Any], counts: tuple[int, ...]) -> "Checkpoint":
        step, ahead, last = self.step, {**self.ahead, received: known_by}, self.last
        while step in ahead:
            last, step = ahead.pop(step) or (), step + 1
        return Checkpoint(self.epoch, self.sampler_epoch, step, ahead, last, counts, self.sampler_draws)

    def confirm(self, step: int, known_by: list[Any]) -> None:
        """While passing over what was delivered before a stop: is the sampler giving the same again?"""
        if step == self.step - 1 and isinstance(self.last, tuple) and differ(self.last, checksums_of(known_by)):
            raise ValueError(
                "Cannot resume: the sampler or stream gives other samples than before the stop. Give the loader "
                "a seed= and the sampler an order that depends on the epoch alone; or to start that epoch afresh, call "
                f"set_epoch({self.epoch}) and load no state."
            )


def saved(checkpoint: Checkpoint, plan: Plan, seed: int, bars: Mapping[Hashable, Failure]) -> dict[str, Any]:
    last, draws = checkpoint.last, checkpoint.sampler_draws if checkpoint.steps_taken else None
    return {
        "version": FORMAT_VERSION,
        "seed": seed,
        **_settings(plan),
        "dataset_checksum": plan.dataset_checksum(),
        "epoch": checkpoint.epoch,
        "sampler_epoch": checkpoint.sampler_epoch,
        "step": checkpoint.step,
        "ahead": sorted(checkpoint.ahead),
        # These three are one rank's own, though a stream's last batch is the same on all.
        "rank": list(plan.place),
        "last_batch": list(checksums_of(last) if isinstance(last, list) else last),
        "counts": dict(zip(COUNTS, checkpoint.counts, strict=True)),
        "sampler_draws": draws and {"seeded": draws.seeded, "states": list(draws.states)},
        "dataset_state": checkpoint.dataset_state,
        "barred": [_saved_bar(name, failure) for name, failure in bars.items()],
    }


def loaded(state: Mapping[str, Any], plan: Plan, seed: int | None) -> tuple[Checkpoint, int, dict[Hashable, Failure]]:
    """The checkpoint, the seed and the bars. `seed` is the loader's, if the user gave one."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise ValueError("This is not a loader's state. Give load_state_dict what state_dict returned.")
    if state["version"] == 1:  # its samplers drew from the generators as they found them
        state = {**state, "sampler_draws": {"seeded": False, "states": []}, "dataset_state": None}
        state["dataset_checksum"] = plan.dataset_checksum()  # it knew the dataset by `dataset_keys` alone
    elif state["version"] != FORMAT_VERSION:
        raise ValueError(f"The state has format version {state['version']!r}. Upgrade runflat to load it.")
    try:
        ours = _settings(plan) | ({} if seed is None else {"seed": seed})
        differences = [
            f"{name} was {state[name]!r}, and is {now!r}" for name, now in ours.items() if state[name] != now
        ]
        if not differences and state["dataset_checksum"] != plan.dataset_checksum():
            differences.append("the dataset's files have other names or another order, as when one was moved")
        numbers = [abs(state["epoch"]), state["step"], *state["ahead"], *state["last_batch"], *state["counts"].values()]
        if not (
            all(type(number) is int and number >= 0 for number in (state["seed"], *numbers))
            and max(numbers) < 2**63
            and isinstance(state["sampler_epoch"], int | None)
        ):
            raise TypeError("a count is not a whole number")
        own = state["rank"] == list(plan.place)
        stored = {"repeated_failures": 0, **state["counts"]}  # which earlier releases lack
        counts = tuple(stored[name] if own else 0 for name in COUNTS)
        ahead: dict[int, list[Any]] = {step: [] for step in state["ahead"]}
        last = tuple(state["last_batch"]) if own or plan.ranks_read_alike else ()
        checkpoint = Checkpoint(state["epoch"], state["sampler_epoch"])
        if plan.resumes_midway:
            draws = _loaded_draws(state["sampler_draws"], own)
            checkpoint = Checkpoint(*checkpoint[:2], state["step"], ahead, last, counts, draws, state["dataset_state"])
        bars = dict(map(_loaded_bar, state["barred"]))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"The loader's state is damaged ({error!r}). Use another checkpoint.") from error
    if differences:
        raise ValueError(
            f"The state is from another loader: {'; '.join(differences)}. Build the loader as it was; or to start "
            f"that epoch afresh, call set_epoch({state['epoch']}) instead."
        )
    return checkpoint, state["seed"], bars


def _settings(plan: Plan) -> dict[str, object]:
    """All that decides which samples a step has."""
    names = "global_batch_size", "drop_last", "order", "dataset_length", "dataset_keys"
    return dict(zip(names, (plan.global_batch_size, plan.drop_last, *plan.order()), strict=True))


def _loaded_draws(draws: Mapping[str, Any] | None, own: bool) -> SamplerDraws | None:
    """Another rank's generators would give this one that rank's order."""
    return SamplerDraws(bool(draws["seeded"]), list(map(dict, draws["states"])) if own else []) if draws else None


def _saved_bar(name: Hashable, failure: Failure) -> dict[str, Any]:
    """Without the stack, which is long, and in the quarantine's records."""
    known_by = {"item": name.hex()} if isinstance(name, bytes) else {}
    fields = {each: getattr(failure, each) for each in _BAR_FIELDS}
    return known_by | fields | {"index": identity(failure.index), "step": list(failure.step)}


def _loaded_bar(bar: Mapping[str, Any]) -> tuple[Hashable, Failure]:
    bar = {"count": 1, **bar}  # which version 1 lacks
    failure = Failure(bar["index"], step=Step(*bar["step"]), **{each: bar[each] for each in _BAR_FIELDS})
    return bytes.fromhex(bar["item"]) if "item" in bar else bar["index"], checked(failure)
