"""The column that puts a table's rows in splits."""

import difflib
from collections.abc import Iterator

from runflat.sources.columns import LABEL_NAMES, Choice, Columns
from runflat.sources.splits import choose, identity, is_split
from runflat.sources.tables import Row, Sheet
from runflat.sources.text import class_name, flag, is_blank, plain

_ALWAYS = ("split", "datasplit", "partition")
_WITH_SPLIT_NAMES = ("set", "subset", "dataset", "usage", "phase", "stage", "mode", "fold")
# The splits for false and for true.
_FLAGS = {
    **dict.fromkeys(("isvalid", "isval", "isvalidation"), ("train", "val")),
    **dict.fromkeys(("istrain", "istraining", "istrainingimg", "istrainingimage"), ("test", "train")),
    "istest": ("train", "test"),
}
SPLIT_NAMES = {*_ALWAYS, *_FLAGS}


class SplitColumn:
    def __init__(self, sheet: Sheet, choice: Choice, taken: set[str]) -> None:
        """`taken` has the keys of columns that are meant for something else."""
        self._sheet = sheet
        self.key = Columns(sheet).named(choice) if choice else _find(sheet, taken) if choice is None else None
        self._split_of: dict[str, str] = {}  # by cell
        spellings: dict[tuple[str, str], str] = {}
        cells = _values(sheet, self.key) if self.key else []
        usual = [] if choice else list({plain(cell) for cell in cells if is_split(plain(cell))})
        self._misspelt = {cell for cell in cells if _is_misspelt(plain(cell), usual)}
        for cell in cells:
            if cell not in self._misspelt and (name := self._name(cell)):
                self._split_of[cell] = spellings.setdefault(identity(name), name)
        self.splits = list(spellings.values())

    def _name(self, cell: str) -> str | None:
        if self.key not in _FLAGS:
            return plain(cell) if is_split(plain(cell)) and not is_split(cell.strip()) else class_name(cell)
        try:
            return _FLAGS[self.key][flag(cell)]
        except ValueError:
            return None

    def rows(self, split: str | None) -> Iterator[tuple[Row, bool]]:
        """Each row, and whether it is in this split. One that is in none is a bad row of every split."""
        sheet = self._sheet
        if not self.splits:
            if split is not None:
                raise ValueError(f"{sheet.path} has no column of splits. Leave out split=, or pass split_column=.")
            yield from ((row, True) for row in sheet.rows())
            return
        key = self.key or ""
        chosen = choose(split, self.splits, f"The column {sheet.names[key]!r} of {sheet.path}")
        for row in sheet.rows():
            if (found := self._split_of.get(cell := str(row.cells.get(key)))) is None:
                error = f"the column {sheet.names[key]!r} names no split"
                if cell in self._misspelt:
                    error += f": {cell!r} looks misspelt (if it is not, name the column with split_column=)"
                row = row._replace(error=row.error or error)
            yield row, found in (chosen, None)


def _values(sheet: Sheet, key: str) -> list[str]:
    cells = dict.fromkeys(
        str(cell) for row in sheet.rows() if (cell := row.cells.get(key)) is not None and not row.error
    )
    return [cell for cell in cells if not is_blank(cell)]


def _is_split(cell: object) -> bool:
    return is_split(name := plain(str(cell))) or name in ("dev", "eval", "trainval", "holdout")


def _is_misspelt(name: str, usual: list[str]) -> bool:
    """As "trian" is beside "train". One that adds to a usual name, such as "testA" or "pretrain", is meant."""
    if _is_split(name) or any(each in name for each in usual):
        return False
    return any(abs(len(each) - len(name)) < 2 for each in difflib.get_close_matches(name, usual, cutoff=0.65))


def _find(sheet: Sheet, taken: set[str]) -> str | None:
    """By its name, or else because it holds nothing but the names of splits."""
    if sheet.has_only_classes:
        return None
    examples = {key: cells for key, cells in sheet.examples.items() if key not in taken and key not in LABEL_NAMES}
    found = [key for key in examples if key in _ALWAYS] or [
        key for key in examples if key in _FLAGS or (key in _WITH_SPLIT_NAMES and any(map(_is_split, examples[key])))
    ]
    found = found or [
        key
        for key, cells in examples.items()
        # "train_1" is more likely the id of an image.
        if all(_is_split(cell) and str(cell).isalpha() for cell in cells) and all(map(_is_split, _values(sheet, key)))
    ]
    if found[1:]:
        names = [sheet.names[key] for key in found]
        raise ValueError(f"In {sheet.path}, the splits may be in any of {names}. Choose with split_column=.")
    return found[0] if found else None
