"""A config file as plain data that remembers its lines. A tag is only a name here: it builds nothing."""

import contextlib
import difflib
import functools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from runflat.nesting import MAX_NESTING
from runflat.sources.files import PathLike, existing_file
from runflat.sources.text import as_path, read_text
from runflat.sources.yaml_limits import check_yaml

_INCLUDES = ("_READER_", "_BASE_")  # of 0.x and of 2.x


class ConfigError(ValueError):
    """A config cannot be read, or asks for something that does not exist."""


@contextlib.contextmanager
def noting(problems: list[str]) -> Iterator[None]:
    """Notes a ConfigError and goes on, so that one error can name every problem."""
    try:
        yield
    except ConfigError as error:
        problems.append(str(error))


class Section(dict[Any, Any]):
    """A mapping, with the file and line of each key."""

    def __init__(self) -> None:
        self.places: dict[object, str] = {}

    def put(self, key: object, value: object, place: str) -> None:
        self[key], self.places[key] = value, place


@dataclass(repr=False)
class Tagged:
    """What `!Name` stands on: a mapping, a list or a scalar."""

    name: str
    value: object
    place: str
    mark: str = "!"  # 2.x also writes a name as a plain key or value

    def __repr__(self) -> str:
        return f"{self.mark}{self.name}"


def read_config(path: PathLike) -> Section:
    """The file, merged over those that it includes. Of those, a later one wins."""
    return _read(existing_file(path), (), {})


def is_2x(config: Section) -> bool:
    """0.x has its datasets inside the readers, and writes every operator as a tag."""
    readers = [value for key, value in config.items() if str(key).endswith("Reader") and isinstance(value, Section)]
    chains = [chain for reader in readers if isinstance(chain := reader.get("sample_transforms"), list) and chain]
    return "TrainDataset" in config or any(isinstance(chain[0], Section) for chain in chains)


def _read(path: str, includers: tuple[str, ...], done: dict[tuple[str, str], Section]) -> Section:
    """`done` has the files that were read, since the ways to one file may double at each level."""
    real = os.path.realpath(path)
    if (file := (os.path.realpath(os.path.dirname(path)), real)) in done:  # a link has a folder of its own
        return done[file]
    config, includers = _parse(path), (*includers, real)
    for key in config:
        if key not in _INCLUDES and str(key).upper() in _INCLUDES:
            raise ConfigError(f"{config.places[key]}: {key} would include nothing. Write {key.upper()}.")
    bases: dict[int, Section] = {}
    for key in (key for key in _INCLUDES if key in config):
        names, place = config.pop(key), config.places[key]
        for name in names if isinstance(names, list) else [names]:
            base = _read(_included(path, name, f"{place}: {key}", includers), includers, done)
            bases.pop(id(base), None)  # only its last mention counts
            bases[id(base)] = base
    done[file] = functools.reduce(_merged, [*bases.values(), config])
    return done[file]


def _included(path: str, name: object, where: str, includers: tuple[str, ...]) -> str:
    included = os.path.join(os.path.dirname(path), os.path.expanduser(as_path(str(name))))
    if not os.path.isfile(included):
        raise ConfigError(f"{where} names {included}, which is not a file. It starts at this file's folder.")
    if os.path.realpath(included) in includers:
        raise ConfigError(f"{where} leads back to {included}. Remove one of the includes.")
    if len(includers) > MAX_NESTING:
        raise ConfigError(f"{where}: more than {MAX_NESTING} files include one another in a row. Merge some of them.")
    return existing_file(included)


def suggestion(name: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(name), list(known), 1, 0.8)
    return f" Did you mean {close[0]}?" if close else ""


def _merged(base: Section, over: Section) -> Section:
    """Lists and tagged objects are replaced whole. Neither is changed, as an alias may share it."""
    if base is over:
        return base
    merged = Section()
    for section in (base, over):
        for key, value in section.items():
            both = isinstance(value, Section) and isinstance(merged.get(key), Section)
            merged.put(key, _merged(merged[key], value) if both else value, section.places[key])
    return merged


def _parse(path: str) -> Section:
    try:
        text = read_text(path)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    try:
        check_yaml(text)
        loader = _Loader(text)
        loader.name = path
        config = loader.get_single_data()
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise ConfigError(f"{path}{line}: this is not valid YAML: {cause}. Correct it.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from None
    if not isinstance(config, Section):
        raise ConfigError(f"{path}:1: a config is a mapping with keys such as TrainReader. Check the path.")
    return config


class _Loader(yaml.SafeLoader):
    def place(self, node: yaml.Node) -> str:
        return f"{self.name}:{node.start_mark.line + 1}"

    def construct_object(self, node: yaml.Node, deep: bool = False) -> object:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, OverflowError):  # as PyYAML does for "!!bool maybe"
            problem = f"this is no {node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def section(self, node: yaml.MappingNode) -> Section:
        section = Section()
        section.update(self.construct_mapping(node, deep=True))
        section.places = {self.construct_object(key): self.place(key) for key, _ in node.value}
        return section

    def sequence(self, node: yaml.SequenceNode) -> list[object]:
        return self.construct_sequence(node, deep=True)

    def tagged(self, node: yaml.Node) -> Tagged:
        value: object = node.value
        if isinstance(node, yaml.MappingNode):
            value = self.section(node)
        elif isinstance(node, yaml.SequenceNode):
            value = self.sequence(node)
        return Tagged(node.tag.removeprefix("!"), value, self.place(node))


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.section)
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _Loader.sequence)
# PyYAML takes 5e-1 for text, unlike YAML 1.2.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+e-\d+$", re.IGNORECASE), None)
_Loader.add_constructor(None, _Loader.tagged)  # every tag that plain YAML does not have
