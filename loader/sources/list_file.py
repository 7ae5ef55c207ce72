import os
import re
from collections import Counter
from collections.abc import Sequence

from runflat.sources.base import FileSource
from runflat.sources.classes import checked_classes, read_labels
from runflat.sources.draft import Draft
from runflat.sources.files import IMAGE_SUFFIXES, PathLike, existing_file, existing_folder, progress
from runflat.sources.text import as_path, class_name, read_lines, shown

# The path ends at its suffix, so it may hold spaces and commas, and any separator may follow it.
_LINE = re.compile(
    rf"""["']?(.*?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))["']?(?:[\s,;|]+(.*))?""", re.IGNORECASE
)
_LIKE_DATA = re.compile(r"\S*(\w\.\w{2,4}|[/\\]\w+)[\s,;|]+\S+")
_LONGEST_PATH = 4096  # that pattern takes the square of a line's length


class ListFile(FileSource):
    """Images listed in a text file. Samples have `image` and `path` (the file's path), and `label` or `mask` if listed.

    Args:
        path: The file, with `path label`, `path mask_path` or just `path` on each line. Labels are numbers or names.
        root: The folder that the paths start from, by default the list's own.
        classes: The class names in label order. By default the names in the file are sorted.
    """

    def __init__(self, path: PathLike, root: PathLike | None = None, classes: Sequence[str] | None = None) -> None:
        classes = checked_classes(classes)
        path = existing_file(path)
        draft = Draft(path, os.path.dirname(path) if root is None else existing_folder(root))
        line_numbers, rests = _read(draft)

        def place(sample: int) -> str:
            return f"{path}:{line_numbers[sample]}"

        kinds = {sample: _kind(rest) for sample, rest in enumerate(rests) if sample not in draft.errors}
        if not kinds:
            raise ValueError(f"No line of {path} starts with an image. Names must end in {', '.join(IMAGE_SUFFIXES)}.")
        tally = Counter(kinds.values())
        usual = max(tally, key=lambda kind: (tally[kind], kind != "nothing"))
        if usual == "an annotation file":
            raise ValueError(f"{path} lists annotation files, not labels. For XML, use VOC(root, split={path!r}).")
        for sample, kind in kinds.items():
            if kind != usual:
                draft.fail(sample, place(sample), f"the image is followed by {kind}, but on most lines by {usual}")
        draft.look_for_images("Each line must start with a path from the list's folder, or from root=.")

        labels = None
        if usual == "a label":
            names = [class_name(rest) if kinds.get(sample) == usual else "" for sample, rest in enumerate(rests)]
            classes, labels = read_labels(draft, names, range(len(rests)), place, classes)
        masks = [as_path(rest) for rest in rests] if usual == "a mask" else None
        super().__init__(draft, classes or [], labels=labels, masks=masks)


def _read(draft: Draft) -> tuple[list[int], list[str]]:
    """Add the images. Returns their line numbers, and what follows each."""
    line_numbers, rests = [], []
    for line_number, line in progress(read_lines(draft.origin), "lines"):
        match = _LINE.fullmatch(line)
        if line.startswith("#") and not (match and os.path.exists(os.path.join(draft.root, as_path(match[1])))):
            continue
        if not match and not draft.images and not _LIKE_DATA.fullmatch(line[:_LONGEST_PATH]):
            draft.counts["title_lines"] += 1
            continue
        line_numbers.append(line_number)
        rests.append((match[2] or "").strip("\"',; \t") if match else "")
        if match:
            draft.add(as_path(match[1]))
        else:
            place = f"{draft.origin}:{line_number}"
            draft.fail(draft.add(place), place, f"{shown(line)} names no image")
    return line_numbers, rests


def _kind(rest: str) -> str:
    rest = rest.lower()
    if rest.endswith((".xml", ".json", ".txt", ".npy")):
        return "an annotation file"
    return "a mask" if rest.endswith(IMAGE_SUFFIXES) else "a label" if rest else "nothing"
