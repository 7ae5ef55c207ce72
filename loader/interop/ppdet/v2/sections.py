"""From the sections of a 2.x config to objects: the dataset, the operators and their epochs."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from runflat.interop.ppdet import datasets as public
from runflat.interop.ppdet.config import ConfigError, Section, Tagged, noting, suggestion
from runflat.interop.ppdet.keys import OVERRIDE, check_key, override
from runflat.interop.ppdet.tags import build, build_operator, look_up, registered
from runflat.interop.ppdet.v2.datasets import DATASETS, ImageFolder, MOTImageFolder
from runflat.interop.ppdet.v2.operators import OPERATORS
from runflat.log import logger

Named = tuple[str, Any]  # an operator, by its name in the config
_FROM_AN_OBJECT = ("dataset_dir", "image_dir", "anno_path", "sample_num", "label_list")


def known_names() -> dict[str, Callable[..., object]]:
    return {each.__name__: each for each in (*DATASETS, *OPERATORS)} | registered()


def dataset_section(config: Section, name: str, given: object) -> Tagged | None:
    """As a tag, with what `dataset=` changes in it. With records of the user's, it only says which labels to keep."""
    value, place = config.get(name), config.places.get(name, OVERRIDE)
    if isinstance(value, Tagged) and not value.value:
        value = Tagged(value.name, Section(), value.place)
    if isinstance(value, Tagged) and isinstance(value.value, Section):
        arguments, place = override(value.value, {}), value.place
        arguments.put("name", value.name, place)
    elif value is None or isinstance(value, Section):
        arguments = override(value or Section(), {})
    else:
        raise ConfigError(f"{place}: {name} must be a mapping with a name, such as name: COCODataSet, not {value!r}.")
    if isinstance(given, public.DataSet):
        arguments = _with_object(arguments, given)
    elif isinstance(given, Mapping):
        arguments = override(arguments, given)
    if not arguments:
        return None
    if "name" not in arguments:
        raise ConfigError(
            f"{place}: {name} has no name. Add one, such as name: COCODataSet. "
            "If an included file has the dataset as a tag, give all of its arguments again."
        )
    return Tagged(str(arguments.pop("name")), arguments, arguments.places.pop("name"), "")


def _with_object(arguments: Section, given: public.DataSet) -> Section:
    """The object says where the files are. What else the config says of its dataset stays."""
    kind = next(each for each in DATASETS if isinstance(given, getattr(public, each.__name__)))
    if kind is ImageFolder and arguments.get("name") == "MOTImageFolder":
        kind = MOTImageFolder
    changes = {name: getattr(given, name) for name in _FROM_AN_OBJECT if hasattr(given, name)}
    if isinstance(given, public.VOCDataSet) and given.use_default_label:
        changes["label_list"] = None
    merged = override(arguments, changes)
    for name in merged.keys() - {field.name for field in dataclasses.fields(kind)}:
        del merged[name], merged.places[name]
    return override(merged, {"name": kind.__name__})


def check_dataset(tag: Tagged) -> Any:
    """A built-in dataset, which reads nothing yet. For one of the user's, None."""
    return build(tag, known_names()) if look_up(tag, known_names()) in DATASETS else None


def operators(reader: Section, key: str, problems: list[str]) -> list[Named]:
    built, known = [], known_names()
    for position, entry in enumerate(reader.get(key, ()), 1):
        if callable(entry):
            built.append((getattr(entry, "__name__", type(entry).__name__), entry))
            continue
        if not isinstance(entry, dict) or not entry:
            place = entry.place if isinstance(entry, Tagged) else reader.places[key]
            problems.append(f"{place}: item {position} of {key} is {entry!r}. In 2.x, write an operator as Name: {{}}.")
            continue
        items = list(_items(entry, reader.places[key]))
        first, first_arguments, place = items[0]
        if first_arguments is None and (strays := [name for name, _, _ in items[1:] if name not in known]):
            problems.append(f"{place}: {strays[0]} stands beside {first}. Indent it further, to make it an argument.")
            continue
        for name, arguments, place in items:
            with noting(problems):
                look_up(tag := Tagged(name, arguments, place, ""), known)
                check_key(place, f"the arguments of {name}", arguments, dict | None)
                built.append((name, build_operator(tag, place, f"{name} is no operator. Remove it from {key}.", known)))
    return built


def schedules(reader: Section, names: Sequence[str]) -> dict[str, tuple[int, int | None]]:
    """The first epoch of each operator that has a schedule, and the epoch after its last."""
    found: dict[str, tuple[int, int | None]] = {}
    entries: Sequence[dict[Any, Any]] = reader.get("transform_schedulers", ())
    for name, epochs, place in (
        item for each in entries for item in _items(each, reader.places["transform_schedulers"])
    ):
        if not isinstance(epochs, dict) or not epochs.keys() <= {"start_epoch", "stop_epoch"}:
            raise ConfigError(f"{place}: the schedule of {name} takes start_epoch and stop_epoch, not {epochs!r}.")
        for key, epoch in epochs.items():
            check_key(place, key, epoch, int)
        if name not in names:
            logger.warning("runflat: %s: the reader has no %s to schedule.%s", place, name, suggestion(name, names))
        start, stop = found.get(name, (0, None))
        stops = [each for each in (stop, epochs.get("stop_epoch")) if each is not None]
        found[name] = max(start, epochs.get("start_epoch", 0)), min(stops, default=None)
    return found


def _items(entry: dict[Any, Any], place: str) -> Iterator[tuple[str, Any, str]]:
    return ((str(key), value, getattr(entry, "places", {}).get(key, place)) for key, value in entry.items())
