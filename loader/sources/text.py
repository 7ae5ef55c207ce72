"""Text as people and spreadsheets save it: lines, numbers, flags and paths."""

import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from runflat.sources import paths
from runflat.storage.urls import redacted

_THOUSANDS_OR_DECIMALS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_FLAGS = {"1": True, "1.0": True, "true": True, "yes": True, "0": False, "0.0": False, "false": False, "no": False}
_NOTHING = frozenset(["", "nan", "na", "n/a", "#n/a", "null"])


def decode_text(data: bytes, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, which the first bytes tell apart. All text from users' files is decoded here.

    Older encodings are never guessed at: a short file in one of them is often valid, and other words, in another.
    """
    return data.decode(json.detect_encoding(data), errors)


def read_text(path: str, errors: str = "strict") -> str:
    """With every line ending in a line feed. Raises ValueError for a file that is not Unicode text."""
    return text_of(paths.read(path), path, errors)


def text_of(data: bytes, path: str, errors: str = "strict") -> str:
    try:
        text = decode_text(data, errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{path}:{line} is not text in UTF-8 or UTF-16: it has the byte {error.object[error.start]:#x}, as in "
            'Windows-1252 or GBK. Save it as UTF-8: "CSV UTF-8" in Excel, or iconv -f ENCODING -t UTF-8.'
        ) from None
    if "\0" in text:
        raise ValueError(f"{path} is not text: it has zero bytes. Save it as UTF-8.")
    # Files that were joined have byte order marks in the middle, and DOS ends a file with Ctrl-Z.
    return text.replace("\ufeff", "").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    lines = enumerate(map(str.strip, read_text(path).split("\n")), 1)
    return ((line_number, line) for line_number, line in lines if line.strip(",; \t"))


def number(value: Any) -> float:
    """From a number, or from text with a decimal point or comma."""
    if isinstance(value, str) and "," in value and _THOUSANDS_OR_DECIMALS.fullmatch(value.strip()):
        raise ValueError(f"the comma in {value!r} may mark thousands or decimals")
    try:
        return float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{shown(value)} is not a number") from None


def is_number(value: object) -> bool:
    try:
        number(value)
    except ValueError:
        return False
    return True


def whole_number(value: object) -> int:
    if isinstance(value, int) or (isinstance(value, str) and value.isdecimal()):
        return int(value)  # a long id does not survive as a float
    if not number(value).is_integer():
        raise ValueError(f"{shown(value)} is not a whole number")
    return int(number(value))


def flag(value: object) -> bool:
    """A flag that is not given is false."""
    word = str(value).strip().lower()
    if word in _FLAGS:
        return _FLAGS[word]
    if is_blank(value) or word in ("unspecified", "none"):
        return False
    raise ValueError(f"{shown(value)} is neither 0 nor 1")


def is_blank(value: object) -> bool:
    """Whether this is nothing, or what a spreadsheet or a data frame writes for nothing."""
    return value is None or (isinstance(value, (str, float)) and str(value).strip().lower() in _NOTHING)


def image_size(height: object, width: object) -> tuple[int, int]:
    """(0, 0) unless both are known. Tools write 0, nothing or a word when they could not read the image."""
    try:
        size = round(number(height)), round(number(width))
    except (ValueError, OverflowError):
        return 0, 0
    return size if 0 < min(size) <= max(size) < 2**31 else (0, 0)


def class_name(label: object) -> str:
    """What cannot be seen must not make two classes of one: the kind of space, or how an accent is stored."""
    return unicodedata.normalize("NFC", " ".join(str(label).split()))


def plain(name: str) -> str:
    """Without case, spaces or punctuation, so that "File Name" is "file_name"."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def as_path(text: str) -> str:
    """From an annotation file. It may have been written on Windows, or be a URL."""
    path = text.strip().replace("\\", "/").removeprefix("./")
    return paths.written(path) if "://" in path else path


def shown(value: object) -> str:
    text = redacted(repr(value))
    return text if len(text) <= 80 else text[:77] + "..."
