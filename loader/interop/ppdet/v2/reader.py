"""From a reader's section of a 2.x config to a DataLoader."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from runflat.data_loader import DataLoader
from runflat.interop.ppdet import datasets as public
from runflat.interop.ppdet.base import PER_BOX, RECORD, Operator, Setting, present
from runflat.interop.ppdet.config import ConfigError, Section, Tagged, noting, suggestion
from runflat.interop.ppdet.keys import OVERRIDE, check_key, checked_keys, has_sampler, make_loader, override, ragged_in
from runflat.interop.ppdet.preview import AsSamples
from runflat.interop.ppdet.tags import build
from runflat.interop.ppdet.v2 import sections
from runflat.interop.ppdet.v2.datasets import LABELS, DataSet, Records
from runflat.interop.ppdet.v2.output import CountSamples, ForTheModel, KeepOriginal, LabelNames
from runflat.interop.ppdet.v2.sections import Named
from runflat.interop.ppdet.v2.users import PARTNERS, UserOperator
from runflat.log import logger
from runflat.sampling.sharding import launched_as
from runflat.transforms import InEpochs
from runflat.transforms.base import Transform
from runflat.transforms.check import check_chain

KEYS: dict[str, object] = {
    "dataset": Any,  # only as an argument
    **dict.fromkeys(("sample_transforms", "batch_transforms"), Sequence[Any]),
    "transform_schedulers": Sequence[dict],  # type: ignore[type-arg]  # isinstance takes no subscript
    **dict.fromkeys(("batch_size", "worker_num", "num_classes", *PARTNERS), int),
    **dict.fromkeys(("shuffle", "drop_last", "collate_batch"), bool),
    # These have no effect.
    **dict.fromkeys(("use_shared_memory", "inputs_def", "fuse_normalize"), Any),
}
# Keys that 2.x acts on, so that the batches would be wrong without them.
_NOT_BUILT_IN = {
    "pre_img_epoch": "pairs a frame with the one before",
    "weak_aug": "is for semi-supervised training",
}
_MIXES = re.compile("mix|mosaic", re.IGNORECASE)


class _Plan(NamedTuple):
    tag: Tagged | None  # the dataset's section
    dataset: DataSet | None  # if it is a built-in one
    fields: Sequence[str] | None  # None if the config does not say
    counter: CountSamples  # the first of the steps
    steps: list[Transform]
    batch_steps: list[Transform]


def load(config: Section, section: str, overrides: dict[str, Any], options: dict[str, Any]) -> DataLoader:
    given = overrides.pop("dataset", None)
    reader, name = _reader(config, section, overrides), _dataset_name(section)
    plan = _plan(config, section, reader, given, options)  # before the dataset, which may take a minute to index
    if _is_own(given):
        dataset, place = given, OVERRIDE
    elif plan.tag:
        dataset, place = plan.dataset or build(plan.tag, sections.known_names()), plan.tag.place
    else:
        raise ConfigError(f"{config.places[section]}: {section} has no {name} beside it. Add it, or pass dataset=.")
    try:
        records = Records(dataset, plan.fields)
    except (OSError, ValueError) as error:
        raise ConfigError(f"{place}: the dataset cannot be used: {error}") from error
    plan.counter.epoch_size = len(records)
    if section != "TrainReader":  # 2.x evaluates the whole dataset on one rank
        options.setdefault("shard", False)
    elif launched_as().world_size > 1 and not has_sampler(options):
        options.setdefault("shard", "auto")
    if options.get("shard"):  # the ranks must shuffle alike, and in 2.x their order goes by the epoch alone
        options.setdefault("seed", 0)
    lists = ["gt_poly"] if reader.get("collate_batch", True) else [LabelNames()]
    return make_loader(records, plan.steps, plan.batch_steps, lists, reader, options)


def check(config: Section, section: str) -> None:
    _plan(config, section, _reader(config, section, {}), None, {})


def _dataset_name(section: str) -> str:
    return section.removesuffix("Reader") + "Dataset"


def _is_own(given: object) -> bool:
    """Whether `dataset=` has the user's records, and not the arguments of a dataset."""
    return given is not None and not isinstance(given, (Mapping, public.DataSet))


def _reader(config: Section, section: str, overrides: dict[str, object]) -> Section:
    given = override(config[section], overrides)
    for key in ("worker_num", "num_classes"):
        if key in config and key not in given:
            given.put(key, config[key], config.places[key])
    if section == "EvalReader" and config.get("metric") == "VOC" and "collate_batch" not in overrides:
        given.put("collate_batch", False, config.places["metric"])  # as the trainer does
    for key in ("shuffle", "drop_last"):
        if given.get(key) is None:
            given.put(key, section == "TrainReader", config.places[section])
    if "dataset" in given:
        raise ConfigError(f"{given.places['dataset']}: in 2.x, the dataset is the section {_dataset_name(section)}.")
    return checked_keys(given, KEYS | dict.fromkeys(_NOT_BUILT_IN, Any))


def _plan(config: Section, section: str, reader: Section, given: object, options: dict[str, Any]) -> _Plan:
    """One error names all that cannot be built, and the next all that is out of order."""
    problems = [
        f"{reader.places[key]}: {key} {purpose}, which is not built in. Remove it, or use another reader."
        for key, purpose in _NOT_BUILT_IN.items()
        if reader.get(key, -1) != -1
    ]
    tag = dataset = None
    with noting(problems):
        tag = sections.dataset_section(config, _dataset_name(section), given)
        dataset = sections.check_dataset(tag) if tag and not _is_own(given) else None
    chains = [sections.operators(reader, key, problems) for key in ("sample_transforms", "batch_transforms")]
    if problems:
        raise ConfigError("\n".join(problems))
    for key, place in config[section].places.items():
        if key not in KEYS and key not in _NOT_BUILT_IN:
            logger.warning("runflat: %s: %r has no effect.%s", place, key, suggestion(key, KEYS))

    if getattr(dataset, "keep_ori_im", False):
        decoded = next((at for at, (name, _) in enumerate(chains[0], 1) if name == "Decode"), 0)
        chains[0].insert(decoded, ("keep_ori_im", KeepOriginal()))
    fields = dataset.fields if dataset else _fields(tag, given)
    steps, batch_steps = _steps(reader, chains, ("image", *LABELS) if fields is None else fields)
    steps.insert(0, counter := CountSamples())
    keeps_im_file = any(getattr(operator, "rtn_im_file", False) for _, operator in chains[0])
    last = ForTheModel(_stacked(reader, options), keeps_im_file)
    last.place = reader.places.get("batch_size", config.places[section])
    facts = {**RECORD, **present([*dataset.fields, "im_file", "im_id"]), "fields": "known"} if dataset else RECORD
    check_chain(steps, facts, [*batch_steps, last])
    last.for_preview = AsSamples(steps + batch_steps)
    return _Plan(tag, dataset, fields, counter, steps, [*batch_steps, last])


def _fields(tag: Tagged | None, given: object) -> Sequence[str] | None:
    """For a dataset of the user's."""
    if hasattr(given, "data_fields"):
        return list(given.data_fields)
    if not tag or not isinstance(tag.value, Section) or "data_fields" not in tag.value:
        return None
    check_key(tag.value.places["data_fields"], "data_fields", tag.value["data_fields"], Sequence[str])
    return list(tag.value["data_fields"])


def _stacked(reader: Section, options: dict[str, Any]) -> list[str]:
    alone = reader.get("batch_size", 1) == 1 and options.get("batch_sampler") is None
    if alone or options.get("collate_fn") is not None:
        return []
    names = ["image", *PER_BOX] if reader.get("collate_batch", True) else ["image"]
    return [name for name in names if name not in ragged_in(options)]


def _steps(reader: Section, chains: list[list[Named]], fields: Sequence[str]) -> list[list[Transform]]:
    classes = reader.get("num_classes", 80)
    schedules = sections.schedules(reader, [name for chain in chains for name, _ in chain])
    setting = Setting(fields, reader.get("mixup_epoch"), classes, mosaic_epoch=reader.get("mosaic_epoch"))
    mixing = [(reader[key], count) for key, count in PARTNERS.items() if reader.get(key, -1) >= 0]
    mixer = _mixer(reader, chains[0]) if mixing else None
    steps: list[list[Transform]] = [[], []]
    for chain, made in zip(chains, steps, strict=True):
        for name, step in chain:
            if isinstance(step, Operator):
                step.setting = setting
            elif not isinstance(step, Transform):
                if hasattr(step, "num_classes"):
                    step.num_classes = classes
                step = UserOperator(step, name, mixing if step is mixer else ())
            if "gt_class" in getattr(step, "removes", ()):
                step.for_preview = list  # which shows the classes
            start, stop = schedules.get(name, (0, None))
            if stop is None or start < stop:
                made.append(InEpochs(step, start, stop) if name in schedules else step)
    return steps


def _mixer(reader: Section, chain: list[Named]) -> object:
    """The operator that takes a sample with its partners. Only its name can tell, if it is the user's."""
    mixer = next((operator for name, operator in chain if _MIXES.search(name)), None)
    if mixer is None and not all(isinstance(operator, Transform) for _, operator in chain):
        key = next(key for key in PARTNERS if reader.get(key, -1) >= 0)
        raise ConfigError(
            f"{reader.places[key]}: {key} is set, but no operator takes the partners. "
            "Remove it, or give the one that mixes a name with Mix or Mosaic in it."
        )
    return mixer
