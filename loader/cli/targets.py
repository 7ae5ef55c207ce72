"""From a command's TARGET to a loader."""

import argparse
import contextlib
import functools
import inspect
import os
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from runflat.cli import access, datasets
from runflat.cli.access import script_in
from runflat.cli.outcome import UsageError
from runflat.data_loader import DataLoader
from runflat.failures.failure import printable
from runflat.runtime.engine import Engine
from runflat.sources import paths
from runflat.sources.layouts import SHARD_PATTERN
from runflat.sources.text import read_text
from runflat.storage.urls import redacted
from runflat.transforms import AnnotationError, ChainError, Decode
from runflat.views.variants import as_engine

_READER = re.compile(r"^(\w*Reader|_READER_|_BASE_)\s*:", re.MULTILINE)
# What each option has a meaning for.
_OPTIONS = {
    "--format": {"dataset", "ppdet"},
    "--split": {"dataset", "ppdet"},
    "--images": {"dataset"},
    "--option": {"dataset"},
    "--import": {"ppdet"},
}
_HAVE_ROOT = ("coco", "cvat", "masks", "list", "csv", "jsonl")

Kind = Literal["dataset", "ppdet", "script"]
ForSource = Callable[[Any, dict[str, Any]], object]  # from a source and the arguments of Decode to a loader


class Target(NamedTuple):
    engine: Engine
    description: str
    opened: datasets.Opened | None = None  # for a dataset on disk

    @property
    def has_own_chain(self) -> bool:
        """False for a dataset on disk, whose chain is the command's."""
        return self.opened is None


def _decoding(source: Any, for_decode: dict[str, Any]) -> DataLoader:
    return DataLoader(source, transform=Decode(**for_decode), seed=0, shard=False)


def open_target(
    options: argparse.Namespace, for_source: ForSource = _decoding, *, whole: bool = False, masks: bool = False
) -> Target:
    """`for_source` gives a dataset on disk its chain. A script may change the working directory.

    Of a dataset, `whole` takes every split in every layout, and not only those that go into one batch.
    """
    kind, name = kind_of(options), printable(options.target)
    if script := script_in(options.target):
        return Target(_from_script(*script), name)
    if kind == "ppdet":
        from runflat.interop import ppdet

        with _refusals(str):
            return Target(as_engine(ppdet.load_reader(*_reader(options))), f"{name} (PaddleDetection config)")
    with _refusals():
        request = request_of(options)
        layout = datasets.parts_of(request)[0].layout if options.images else None
        if layout and layout not in _HAVE_ROOT:
            raise _meaningless("--images", options.target, layout)
        opened = datasets.open_all(request) if whole else datasets.open_alike(request, masks)
        layouts = ", ".join(dict.fromkeys(part.layout for part in opened.parts))
        return Target(as_engine(for_source(opened.joined(), request.for_decode)), f"{name} ({layouts})", opened)


def request_of(options: argparse.Namespace) -> datasets.Request:
    for_source, for_decode = datasets.arguments(options.options)
    for_source |= {"root": paths.absolute(options.images)} if options.images else {}
    return datasets.Request(paths.absolute(options.target), options.format, options.split, for_source, for_decode)


def check_config(options: argparse.Namespace) -> None:
    """Raises ChainError for a config whose operators cannot work."""
    from runflat.interop import ppdet

    with _refusals(str):
        ppdet.check_reader(*_reader(options))


def as_arguments(options: argparse.Namespace) -> list[str]:
    """What names the same target from any working directory."""
    given = (f"{name}={redacted(value)}" for name, value in _given(options))
    return [access.as_argument(options.target), *given, *access.given(options)]


def _given(options: argparse.Namespace) -> list[tuple[str, str]]:
    images, tags = (path and paths.normalised(access.as_argument(path)) for path in (options.images, options.tags))
    values = {"--format": options.format, "--split": options.split, "--images": images, "--import": tags}
    return [(name, value) for name, value in values.items() if value] + [("--option", each) for each in options.options]


def kind_of(options: argparse.Namespace) -> Kind:
    """Refuses options that it would have to ignore."""
    with _refusals():
        kind = _kind(options.target, options.format)
    for name, _ in _given(options):
        if kind not in _OPTIONS[name]:
            raise _meaningless(name, options.target, kind)
    if kind != "dataset" and (options.storage_options or options.urls):
        raise _meaningless("--urls" if options.urls else "--storage-option", options.target, kind)
    return kind


def _meaningless(option: str, target: str, read_as: str) -> UsageError:
    return UsageError(f"{option} has no meaning for {target}, which is read as {read_as!r}. Leave it out.")


def _kind(path: str, named: str | None) -> Kind:
    if script_in(path):
        return "script"
    if not paths.is_on_disk(paths.absolute(path)):
        if named == "ppdet":
            raise UsageError(f"{path} is not a local file, as a PaddleDetection config must be. Copy it first.")
        return "dataset"
    if not os.path.exists(path):
        if SHARD_PATTERN.fullmatch(path):
            return "dataset"
        raise UsageError(f"{path} does not exist. Give a dataset's folder or file, a YAML config, or file.py:name.")
    if not os.path.isdir(path) and not os.path.isfile(path):
        raise UsageError(f"{path} is not a folder or an ordinary file. Save it as a file first.")
    is_yaml = not named and os.path.isfile(path) and path.lower().endswith((".yml", ".yaml"))
    return "ppdet" if named == "ppdet" or (is_yaml and _READER.search(read_text(path))) else "dataset"


@contextlib.contextmanager
def _refusals(in_words: Callable[[Exception], str] = datasets.in_words) -> Iterator[None]:
    """A source says in full why it cannot be opened, so a traceback would add nothing."""
    try:
        yield
    except (AnnotationError, ChainError):
        raise
    except (OSError, ValueError) as error:
        raise UsageError(in_words(error)) from error


def _reader(options: argparse.Namespace) -> tuple[str, str]:
    """The config and its section, once its own tags are registered."""
    if options.tags:
        _run_script(options.tags)
    split = options.split or "train"
    return options.target, split if split.endswith("Reader") else {"val": "Eval"}.get(split, split.title()) + "Reader"


def _from_script(path: str, name: str | None) -> Engine:
    if not name:
        raise UsageError(f"Name a loader or dataset in the file, as in {path}:loader.")
    found = _run_script(path)
    if name not in found:
        names = [key for key, value in found.items() if re.search("Loader|Dataset", str(type(value).__mro__))]
        raise UsageError(
            f"{path} has no {name} at its top level{f', but it has {names}' if names else ''}. What is under "
            '`if __name__ == "__main__"` does not run, so build it in a function, and name that.'
        )
    with _users_code(f"{path}:{name}"):
        value = found[name]
        if inspect.isclass(value) or (inspect.isfunction(value) and not inspect.isgeneratorfunction(value)):
            value = value()
    try:
        return as_engine(value)
    except TypeError as error:
        raise UsageError(f"{path}:{name} is neither a loader nor a dataset: {error}") from None


@functools.cache
def _run_script(path: str) -> dict[str, Any]:
    """Not as an import, or each worker would run it again. What it defines is sent to them by value."""
    if not os.path.isfile(path):
        raise UsageError(f"{path} is not a file. Check the path and the working directory.")
    sys.path[:0] = [os.path.dirname(os.path.abspath(path)), os.getcwd()]
    sys.argv[:] = [path]
    # No __pycache__ beside the modules that it imports, from here or from a worker.
    sys.dont_write_bytecode, os.environ["PYTHONDONTWRITEBYTECODE"] = True, "1"
    with _users_code(path):
        return runpy.run_path(os.path.abspath(path), run_name="__target__")


@contextlib.contextmanager
def _users_code(name: str) -> Iterator[None]:
    try:
        yield
    except (BrokenPipeError, ChainError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = (__file__, runpy.__file__, contextlib.__file__, "<frozen runpy>")
        lines = traceback.format_list([frame for frame in frames if frame.filename not in ours])
        raise UsageError(
            f"{name} raised:\n{''.join(lines + traceback.format_exception_only(error)).rstrip()}"
        ) from None
