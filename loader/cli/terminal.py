"""What the commands print. Names and messages stay text: no markup is read, and control characters are escaped."""

import contextlib
import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from runflat.failures.failure import printable


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which here means failures


class Terminal:
    def __init__(self, *, as_json: bool) -> None:
        self.as_json = as_json
        self._stdout: TextIO = sys.stdout
        if as_json:  # whatever the user's code prints, here or in a worker, must stay out of it
            self._stdout = os.fdopen(os.dup(sys.stdout.fileno()), "w")
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        self._out, self._errors = _Console(soft_wrap=True), _Console(soft_wrap=True, stderr=True)

    def say(self, text: str = "", style: str = "", indent: int = 0) -> None:
        if not self.as_json:
            self._out.print(_text(text, style, indent))

    def table(self, heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """The first column is text, and the others are numbers."""
        table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
        for column, head in enumerate(heads):
            table.add_column(_text(head), justify="right" if column else "left", overflow="fold")
        for row in rows:
            table.add_row(*map(_text, row))
        if not self.as_json:
            self._out.print(table, soft_wrap=False)

    def json(self, document: dict[str, Any]) -> None:
        if self.as_json:
            with contextlib.closing(self._stdout):
                print(json.dumps(document, indent=2, default=repr, skipkeys=True), file=self._stdout)

    def error(self, error: Exception, message: str | None = None) -> None:
        self._errors.print(_text(f"runflat: {message or error}", "red"))
        self.json({"error": {"type": type(error).__name__, "message": message or str(error)}})


def _text(text: str, style: str = "", indent: int = 0) -> Text:
    return Text("\n".join(" " * indent + printable(line) for line in text.split("\n")), style)
