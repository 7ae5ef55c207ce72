"""The reader keys that both versions have: their checks, and what they mean to the loader."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from runflat.data_loader import DataLoader
from runflat.interop.ppdet.arguments import check_type
from runflat.interop.ppdet.config import ConfigError, Section
from runflat.interop.ppdet.records import Records
from runflat.transforms.base import Transform

OVERRIDE = "load_reader's arguments"  # in place of a file and line


def override(given: Section, overrides: Mapping[Any, object]) -> Section:
    merged = Section()
    for key, value in {**given, **overrides}.items():
        merged.put(key, value, OVERRIDE if key in overrides else given.places[key])
    return merged


def checked_keys(given: Section, hints: Mapping[str, object]) -> Section:
    """Those that have a hint and are not null."""
    reader = Section()
    for key, value in given.items():
        if key in hints and value is not None:
            check_key(given.places[key], key, value, hints[key])
            reader.put(key, value, given.places[key])
    for key in ("batch_size", "num_classes"):
        if reader.get(key, 1) < 1:
            raise ConfigError(f"{reader.places[key]}: {key} must be 1 or more, not {reader[key]}.")
    return reader


def check_key(place: str, name: str, value: object, hint: object) -> None:
    try:
        check_type(name, value, hint)
    except ValueError as error:
        raise ConfigError(f"{place}: {error}") from None


def has_sampler(options: Mapping[str, object]) -> bool:
    return options.get("sampler") is not None or options.get("batch_sampler") is not None


def make_loader(
    records: Records,
    steps: list[Transform],
    batch_steps: list[Transform],
    lists: Sequence[Hashable],
    reader: Section,
    options: dict[str, Any],
) -> DataLoader:
    """`lists` are the fields that are not stacked, and `options` the user's own for the loader."""
    if options.get("batch_sampler") is None:
        shuffle = reader.get("shuffle", False) and options.get("sampler") is None
        options.update(
            batch_size=reader.get("batch_size", 1), shuffle=shuffle, drop_last=reader.get("drop_last", False)
        )
    if reader.get("worker_num", -1) > 0:
        options.setdefault("num_workers", reader["worker_num"])
    if options.get("collate_fn") is None:
        options["ragged"] = [*lists, *ragged_in(options)]
    return DataLoader(records, transform=steps, batch_transform=batch_steps, **options)


def ragged_in(options: Mapping[str, Any]) -> list[Hashable]:
    given = options.get("ragged", ())
    return [given] if isinstance(given, str) else list(given)
