"""From a reader's section of a 0.x config to a DataLoader."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from runflat.data_loader import DataLoader
from runflat.interop.ppdet.base import RECORD, Operator, Setting, facts_after
from runflat.interop.ppdet.batches import Gt2YoloTarget
from runflat.interop.ppdet.config import ConfigError, Section, Tagged, noting, suggestion
from runflat.interop.ppdet.keys import check_key, checked_keys, has_sampler, make_loader, override
from runflat.interop.ppdet.labels import PadBox
from runflat.interop.ppdet.output import DropEmpty, PickFields
from runflat.interop.ppdet.preview import AsSamples
from runflat.interop.ppdet.records import ClassAwareSampler, Records
from runflat.interop.ppdet.tags import UserOperator, build, build_operator
from runflat.transforms.base import Transform
from runflat.transforms.check import check_chain
from runflat.transforms.compose import as_steps

KEYS: dict[str, object] = {
    "dataset": Any,
    "inputs_def": dict,
    **dict.fromkeys(("sample_transforms", "batch_transforms"), Sequence[Any]),
    **dict.fromkeys(("batch_size", "mixup_epoch", "worker_num", "num_classes"), int),
    **dict.fromkeys(("shuffle", "drop_last", "drop_empty", "class_aware_sampling", "use_fine_grained_loss"), bool),
    # These have no effect.
    **dict.fromkeys(("use_process", "bufsize", "memsize", "cutmix_epoch", "devices_num", "num_trainers"), Any),
}
_FROM_THE_MODEL = ("num_classes", "use_fine_grained_loss")


def load(config: Section, section: str, overrides: dict[str, Any], options: dict[str, Any]) -> DataLoader:
    reader = _reader(config, section, overrides)
    fields, steps, batch_steps = _chain(reader)  # before the dataset, which may take a minute to index

    # A sampler's indices are those of the whole dataset.
    sampled = has_sampler(options)
    options.setdefault("seed", np.random.randint(1 << 31))
    dataset = build(reader["dataset"])
    try:
        records = Records(dataset, fields, reader.get("drop_empty", True) and not sampled)
        if reader.get("class_aware_sampling") and not sampled:
            options["sampler"] = ClassAwareSampler(records, options["seed"] or 0)
    except (OSError, ValueError) as error:
        raise ConfigError(f"{reader.places['dataset']}: the dataset cannot be used: {error}") from error

    batch_size = reader.get("batch_size", 1) if options.get("batch_sampler") is None else None
    lists = _lists([*steps, *batch_steps], batch_size)
    return make_loader(records, steps, batch_steps, lists, reader, options)


def check(config: Section, section: str) -> None:
    _chain(_reader(config, section, {"dataset": ()}))


def _reader(config: Section, section: str, overrides: dict[str, object]) -> Section:
    given: Section = config[section]
    for key in _FROM_THE_MODEL:
        if key in config and section == "TrainReader":
            given.put(key, config[key], config.places[key])
    for key in (key for key in given if key not in KEYS):
        place = given.places[key]
        raise ConfigError(f"{place}: {section} has no key {key!r}.{suggestion(key, KEYS)} Correct or remove it.")
    reader = checked_keys(override(given, overrides), KEYS)
    for key in ("dataset", "inputs_def"):
        if key not in reader:
            raise ConfigError(f"{config.places[section]}: {section} has no {key}. Add it, or pass {key}=.")
    return reader


def _chain(reader: Section) -> tuple[list[str], list[Transform], list[Transform]]:
    """The fields of a batch, the steps and the batch steps, checked."""
    inputs = reader["inputs_def"]
    place = getattr(inputs, "places", {}).get("fields", reader.places["inputs_def"])
    check_key(place, "inputs_def.fields", inputs.get("fields") or None, Sequence[str])
    fields = list(inputs["fields"])
    steps, batch_steps = _operators(reader)
    if not reader.get("use_fine_grained_loss"):
        batch_steps = [step for step in batch_steps if not isinstance(step, Gt2YoloTarget)]
    for step in batch_steps:
        if isinstance(step, Gt2YoloTarget) and "im_size" not in fields:  # as the model would have done
            fields += [name for name in step.adds if name not in fields]
    if reader.get("drop_empty", True):
        steps.append(DropEmpty())
    batch_steps.append(picker := PickFields(fields))
    picker.place = place
    setting = Setting(fields, reader.get("mixup_epoch"), reader.get("num_classes", 80))
    for chain in (steps, batch_steps):
        for position, step in enumerate(chain):
            if isinstance(step, Operator):
                step.setting = setting
            elif not isinstance(step, Transform):
                chain[position] = UserOperator(step, fields)
    steps, batch_steps = as_steps(steps), as_steps(batch_steps)
    check_chain(steps, RECORD, batch_steps)
    picker.for_preview = AsSamples(steps + batch_steps[:-1])
    return fields, steps, batch_steps


def _operators(reader: Section) -> list[list[Any]]:
    """Those for samples and those for batches. One error names all that cannot be built."""
    chains: list[list[Any]] = []
    problems: list[str] = []
    for key in ("sample_transforms", "batch_transforms"):
        chains.append([])
        for position, entry in enumerate(reader.get(key, ()), 1):
            place = entry.place if isinstance(entry, Tagged) else reader.places[key]
            otherwise = f"item {position} of {key} is {entry!r}. Write an operator, as !Name {{}}."
            with noting(problems):
                chains[-1].append(build_operator(entry, place, otherwise))
    if problems:
        raise ConfigError("\n".join(problems))
    return chains


def _lists(steps: list[Transform], batch_size: int | None) -> list[str]:
    """The fields that differ in shape from sample to sample."""
    names = ["is_crowd", "gt_mask"]
    if not any(isinstance(step, PadBox) for step in steps):
        names += ["gt_bbox", "gt_class", "gt_score", "is_difficult"]
    if facts_after(steps).get("sizes") == "varied" and batch_size != 1:
        names += ["image", "semantic"]
    return names
