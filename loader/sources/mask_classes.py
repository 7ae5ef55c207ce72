"""The files that name the classes of masks, and their values or colours."""

import os
import re
from collections.abc import Sequence

from runflat.sources import paths
from runflat.sources.classes import MAX_UNNAMED_CLASSES, distinct
from runflat.sources.draft import Draft
from runflat.sources.files import list_folder
from runflat.sources.mask_values import HEX_COLOUR, Values, ids_in, some_masks
from runflat.sources.name_lists import listed_names
from runflat.sources.splits import is_split
from runflat.sources.tables import csv_sheet
from runflat.sources.text import class_name, is_blank, plain, read_lines, shown, whole_number
from runflat.transforms.codecs.mask_ids import IGNORE, Meaning, Value

# In the order in which they are preferred. The second kind has names alone, as a rule.
_TABLES = (
    *("labelmap.txt", "label_colors.txt", "class_dict.csv", "class_dict_seg.csv", "label_class_dict.csv"),
    *("_classes.csv", "classes.csv", "objectinfo150.txt"),
)
_NAME_LISTS = ("class_names.txt", "classes.txt", "codes.txt")
_MAX_BYTES = 10_000_000
_NAME_COLUMNS = ("name", "classname", "classnames", "labelname", "class", "label", "category")
_VALUE_COLUMNS = (
    *(("r", "g", "b"), ("red", "green", "blue")),
    *(
        (column,)
        for column in ("color", "colour", "rgb", "hex", "pixelvalue", "value", "id", "classid", "idx", "index")
    ),
)
_RGB = r"(?P<value>\d{1,3}(?:[ \t,;]{1,9}\d{1,3}){2})"
_LINES = (
    re.compile(rf"(?P<name>[^:]+): ?{_RGB}(?: ?:.*)?"),  # labelmap.txt
    re.compile(rf"{_RGB}[\s,;]+(?P<name>.+)"),  # label_colors.txt
    re.compile(rf"(?P<name>.+?)[\s,;]{_RGB}"),
    re.compile(r"(?P<value>\d+)[\s,;:]+(?P<name>.+)"),
)
_LONGEST_LINE = 1000
_IGNORED_NAMES = ("ignore", "ignored", "void", "unlabeled", "unlabelled", "border", "boundary")
_OF_CVAT = ("labelmap.txt", "label_colors.txt")
_BLACK = (0, 0, 0)
_VOC_BORDER = (224, 224, 192)
_ADVICE = "Correct it, or pass both classes= and values=."


def classes_and_values(
    draft: Draft, masks: str, mask_files: Sequence[str], classes: list[str] | None, values: Values | None
) -> tuple[list[str], Values | None]:
    """Those that were given, completed from the class file that lies with the folder `masks`, if there is one."""
    if (path := _class_file(draft.root, masks)) is None:
        return classes or [], values
    draft.files.append(path)
    if classes and (values is not None or os.path.basename(path).lower() in _NAME_LISTS):
        return classes, values
    names, listed = _read(path)
    if values is not None:  # the names hold only as long as the classes are not merged
        ids = set(values.values()) - {IGNORE} if isinstance(values, dict) else set(range(len(values)))
        return names if ids == set(range(len(names))) else [], values

    table = {value: number for number, value in enumerate(listed)}
    if isinstance(listed[0], tuple):
        table.setdefault(_VOC_BORDER, IGNORE)
        if _hold_ids(draft, mask_files, Meaning(len(names), table)):
            table = {number: number for number in range(len(names))}
        elif len(set(listed)) < len(listed):
            raise ValueError(f"{path} gives two classes the same colour, so masks cannot tell them apart. {_ADVICE}")
    new_ids = _renumbered(path, names, classes or names)
    table = {value: IGNORE if number >= len(names) else new_ids[number] for value, number in table.items()}
    if all(value == number for value, number in table.items()):
        return classes or names, None
    return classes or names, ({IGNORE: IGNORE} if 0 in table and len(table) > 2 else {}) | table


def _class_file(images: str, masks: str) -> str | None:
    """The nearest, in the masks' folder or the two above it, but not outside the dataset."""
    top = paths.common([images, masks])
    top = os.path.dirname(top) if is_split(os.path.basename(top)) else top
    for folder in (masks, paths.parent(masks), paths.parent(paths.parent(masks))):
        files, folders = list_folder(folder, (".txt", ".csv"))
        found = {name.lower(): paths.join(folder, name) for name in files}
        if "labels" in folders and not masks.startswith(paths.join(folder, "labels")):
            found.pop("classes.txt", None)  # it names YOLO's boxes, and has no background
        path = next((found[name] for name in _TABLES + _NAME_LISTS if name in found), None)
        if path or folder == top:
            return path and paths.reach(path)
    return None


def _hold_ids(draft: Draft, mask_files: Sequence[str], colours: Meaning) -> bool:
    """Whether the masks hold ids, so that the file's colours are only for drawing them. Black tells nothing."""
    some_do = False
    for mask in some_masks(draft, mask_files):
        if mask.pixels.any():
            if ids_in(mask, colours):
                return False
            some_do = some_do or bool(ids_in(mask, Meaning(colours.classes)))
    return some_do


def _renumbered(path: str, names: list[str], classes: list[str]) -> list[int]:
    """The place of each of the file's names in `classes`, which may reorder them or give them other names."""
    places = {class_name(name): place for place, name in enumerate(classes)}
    if places.keys() >= set(names):
        return [places[name] for name in names]
    if len(classes) == len(names) and all(places.get(name, n) == n for n, name in enumerate(names)):
        return list(range(len(names)))
    raise ValueError(f"{path} names the classes {shown(names)}. Put them all in classes=, or pass values= too.")


def _read(path: str) -> tuple[list[str], list[Value]]:
    """The names in class order, and the number or colour of each."""
    if paths.size(path) > _MAX_BYTES:
        raise ValueError(f"{path} has more than {_MAX_BYTES:,} bytes, too many for a list of classes. {_ADVICE}")
    lines = [(number, line) for number, line in read_lines(path) if not line.startswith("#")]
    if not 0 < len(lines) <= MAX_UNNAMED_CLASSES or any(len(line) > _LONGEST_LINE for _, line in lines):
        limits = f"1 to {MAX_UNNAMED_CLASSES:,} lines of at most {_LONGEST_LINE:,} characters"
        raise ValueError(f"{path} must have {limits}. {_ADVICE}")
    rows: list[tuple[Value, str]] = []
    written = _under_header(path) or _without_header(path, lines)
    if written[1:] and plain(written[-1][2]) in ("total", "sum"):  # a spreadsheet's last row
        del written[-1]
    for line_number, text, name in written:
        try:
            rows.append((_value(text), class_name(name)))
            if is_blank(name) or isinstance(rows[0][0], int) != isinstance(rows[-1][0], int):
                raise ValueError("each class needs a name, and a number or a colour like the others")
        except ValueError as error:
            raise ValueError(f"{path}:{line_number}: {error}. {_ADVICE}") from None
    if isinstance(rows[0][0], int):
        numbers = {value for value, _ in rows}
        if len(numbers) < len(rows):
            raise ValueError(f"{path} gives two classes the same value. {_ADVICE}")
        rows = [(value, name) for value, name in rows if value != IGNORE or plain(name) not in _IGNORED_NAMES]
        rows = sorted(rows if 0 in numbers else [(0, "background"), *rows])
    elif os.path.basename(path).lower() in _OF_CVAT and not any(v == _BLACK or n == "background" for v, n in rows):
        rows.insert(0, (_BLACK, "background"))  # which CVAT paints and numbers, but does not list
    return distinct(rows), [value for value, _ in rows]


def _under_header(path: str) -> list[tuple[int, str, str]]:
    """The line, value and name of each row. Empty unless the file is a table with a header."""
    try:
        sheet = csv_sheet(path, [*_NAME_COLUMNS, *(column for group in _VALUE_COLUMNS for column in group)])
    except ValueError:
        return []
    name = next((column for column in _NAME_COLUMNS if column in sheet.names), None)
    columns = next((group for group in _VALUE_COLUMNS if set(group) <= sheet.names.keys()), None)
    if not (name and columns):
        return []
    found = []
    for line, cells, error in sheet.rows():
        if error:
            raise ValueError(f"{path}:{line}: {error}. {_ADVICE}")
        found.append((line, " ".join(str(cells.get(column, "")) for column in columns), str(cells.get(name, ""))))
    return found


def _without_header(path: str, lines: list[tuple[int, str]]) -> list[tuple[int, str, str]]:
    """As `_under_header`. Only a title, which has no value in it, may differ from the other lines."""
    lines = [(number, line.replace('"', "").strip(",; \t")) for number, line in lines]
    form = max(_LINES, key=lambda form: sum(bool(form.fullmatch(line)) for _, line in lines))
    matches = [form.fullmatch(line) for _, line in lines]
    if 2 * sum(map(bool, matches)) < len(lines):
        return _names_alone(path, lines)
    found = []
    for (number, line), match in zip(lines, matches, strict=True):
        if match:
            found.append((number, match["value"], match["name"]))
        elif found or re.search(r"\d[\s,;]+\d|::", line):
            raise ValueError(f"{path}:{number}: {shown(line)} is not a class like those on other lines. {_ADVICE}")
    return found


def _names_alone(path: str, lines: list[tuple[int, str]]) -> list[tuple[int, str, str]]:
    """Their order gives their ids. Where a file for colours has none, Datumaro paints masks in those of VOC."""
    file = os.path.basename(path).lower()
    has_title = len(lines) > 1 and plain(lines[0][1]) in (*_NAME_COLUMNS, "names", "classes", "labels")
    if file not in _NAME_LISTS and any(re.search(r"[,;:\t]", line.rstrip(":")) for _, line in lines):
        raise ValueError(f"{path} has no columns for a name and a value or colour, such as name,r,g,b. {_ADVICE}")
    names = [name.rstrip(":") for name in listed_names(path, lines[has_title:])]
    names = [name for name in names if name != "__ignore__"] or names  # LabelMe's, which has no id
    value = _voc_colour if file in _OF_CVAT else str
    return [(lines[0][0], value(number), name) for number, name in enumerate(names)]


def _voc_colour(number: int) -> str:
    """The number's bits are dealt out to red, green and blue in turn, from their highest bit down."""
    return " ".join(str(sum((number >> 3 * bit + channel & 1) << 7 - bit for bit in range(8))) for channel in range(3))


def _value(text: str) -> Value:
    if HEX_COLOUR.fullmatch(text):
        return tuple(bytes.fromhex(text[1:7]))
    numbers = tuple(map(whole_number, re.split(r"[\s,;]+", text.strip("()[] "))))
    if len(numbers) not in (1, 3) or min(numbers) < 0 or max(numbers) > (255 if numbers[1:] else 2**31 - 1):
        raise ValueError(f"{shown(text)} is neither a pixel's value nor a colour")
    return numbers if numbers[1:] else numbers[0]
