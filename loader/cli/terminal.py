"""What the commands print. Control characters in names and messages are escaped."""

import contextlib
import json
import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TextIO

from runflat.failures.failure import printable
from runflat.storage.urls import redacted

_ANSI_CODES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33"}


class Terminal:
    def __init__(self, *, as_json: bool) -> None:
        self.as_json = as_json
        self._stdout: TextIO = sys.stdout
        # First, since it asks a file for its position, and a pipe or a terminal may take the file's place.
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        if as_json:  # whatever the user's code prints, here or in a worker, must stay out of it
            self._stdout = os.fdopen(os.dup(sys.stdout.fileno()), "w")
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def say(self, text: str = "", style: str = "", indent: int = 0) -> None:
        if not self.as_json:
            _print(sys.stdout, text, style, indent)

    def table(self, heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """The first column is text, which is wrapped to fit the terminal. The others are numbers."""
        table = [list(map(printable, row)) for row in (heads, *rows)]
        first, *widths = (max(map(len, column)) + 2 for column in zip(*table, strict=True))
        room = max(min(first, shutil.get_terminal_size().columns - sum(widths)) - 2, len(heads[0]))
        for position, (name, *numbers) in enumerate(table):
            lines = textwrap.wrap(name, room) or [""]
            lines[0] = lines[0].ljust(room) + "".join(map(str.rjust, numbers, widths))
            self.say("\n".join(lines), "" if position else "dim", indent=2)

    def json(self, document: Mapping[str, object]) -> None:
        if self.as_json:
            with contextlib.closing(self._stdout):
                print(json.dumps(document, indent=2, default=repr, skipkeys=True), file=self._stdout)

    def error(self, error: Exception, message: str | None = None) -> None:
        message = redacted(message or str(error))
        _print(sys.stderr, f"runflat: {message}", "red")
        self.json({"error": {"type": type(error).__name__, "message": message}})


def _print(stream: TextIO, text: str, style: str, indent: int = 0) -> None:
    text = "\n".join(" " * indent + printable(line) for line in text.split("\n"))
    if style and stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        text = f"\x1b[{';'.join(_ANSI_CODES[word] for word in style.split())}m{text}\x1b[0m"
    print(text, file=stream, flush=True)
