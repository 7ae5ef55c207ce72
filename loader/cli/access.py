"""How a command reaches remote files, and what it may write down about that."""

import argparse
import contextlib
import os
import re
from collections.abc import Iterator
from urllib.parse import quote

from runflat.cli.outcome import UsageError
from runflat.sources import paths
from runflat.sources.storage import SAYS_WHERE, is_web, origin_of
from runflat.storage.urls import is_url, redacted

_SCRIPT = re.compile(r"(.+\.py)(?::(.*))?", re.DOTALL)


def script_in(target: str) -> tuple[str, str | None] | None:
    match = _SCRIPT.fullmatch(target)
    return (match[1], match[2]) if match and not (os.path.isdir(target) or is_url(target)) else None


@contextlib.contextmanager
def opening(options: argparse.Namespace) -> Iterator[None]:
    """For the whole command, which thus lists a folder once. From here on, the URLs in `options` hold no secret."""
    for name in {each.partition("=")[0] for each in getattr(options, "options", ())} & {"storage_options", "urls"}:
        raise UsageError(f"--option does not take {name}. Use --storage-option NAME=VALUE, or --urls.")
    if script_in(options.target or ""):  # its sources have options of their own
        yield
        return
    with paths.opening(dict(options.storage_options), options.urls):
        for name in ("target", "images"):
            if is_url(url := getattr(options, name, None) or ""):
                try:
                    setattr(options, name, paths.absolute(url))
                except (OSError, ValueError) as error:
                    raise UsageError(str(error)) from error
        yield


def as_argument(path: str) -> str:
    """What names the same place from any working directory."""
    if is_web(path):
        return origin_of(path) + quote(path.removeprefix(origin_of(path)), safe="/{},*")
    return paths.join(os.getcwd(), path)


def given(options: argparse.Namespace) -> list[str]:
    """The arguments that say where the files are. Any other storage option may be a secret."""
    kept = [pair for pair in options.storage_options if SAYS_WHERE.fullmatch(pair[0]) or pair[0] == "skip_signature"]
    return [f"--storage-option={name}={redacted(value)}" for name, value in kept] + ["--urls"] * options.urls
