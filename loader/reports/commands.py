"""Commands that a user can paste, and the note in a quarantine folder of what they are to run on."""

import json
import os
import shlex
from pathlib import Path

FORMAT_VERSION = 1
_NOTE = "target.json"


def command(*arguments: str) -> str:
    return " ".join(["runflat", *map(quoted, arguments)])


def quoted(argument: str) -> str:
    """One word to a shell, on one line of printable text."""
    if argument.isprintable():
        return shlex.quote(argument)
    plain = range(ord("("), ord("["))
    data = argument.encode(errors="surrogateescape" if _is_a_path(argument) else "backslashreplace")
    return (
        "$'"
        + "".join(chr(byte) if byte in plain or bytes([byte]).isalpha() else f"\\x{byte:02x}" for byte in data)
        + "'"
    )


def _is_a_path(text: str) -> bool:
    """Whether its surrogates are all those that stand for a file name's undecodable bytes."""
    return not any("\ud800" <= char < "\udc80" or "\udcff" < char <= "\udfff" for char in text)


def remember_target(folder: str, arguments: list[str]) -> None:
    Path(folder, _NOTE).write_text(json.dumps({"version": FORMAT_VERSION, "arguments": arguments}))


def remembered_target(folder: str) -> list[str] | None:
    """It is only ever shown, and never run: the folder may come from someone else."""
    try:
        arguments = json.loads(Path(folder, _NOTE).read_bytes())["arguments"]
        return list(map(os.fspath, arguments)) if isinstance(arguments, list) and arguments else None
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return None
