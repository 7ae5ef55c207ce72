import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence

from runflat.sources import paths
from runflat.sources.base import FileSource
from runflat.sources.classes import checked_classes, distinct, numbers_in, read_labels
from runflat.sources.draft import Draft
from runflat.sources.files import IMAGE_SUFFIXES, PathLike, existing_file, existing_folder, list_folder, progress
from runflat.sources.image_paths import locate_images
from runflat.sources.label_sets import NO_LABEL, ImageLabels, MultiLabel, read_cells
from runflat.sources.mask_values import Values
from runflat.sources.name_lists import read_names
from runflat.sources.objects import Objects
from runflat.sources.repeated_rows import merged
from runflat.sources.splits import is_split
from runflat.sources.text import as_path, class_name, read_lines, shown
from runflat.storage.urls import StorageOptions

# The path ends at its suffix, so it may hold spaces and commas, and any separator may follow it.
_LINE = re.compile(
    rf"""["']?(.*?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))["']?(?:[\s,;|]+(.*))?""", re.IGNORECASE
)
_LIKE_DATA = re.compile(r"\S*(\w\.\w{2,4}|[/\\]\w+)[\s,;|]+\S+")
_BOX = re.compile(",".join([r"(-?\d+(?:\.\d*)?)"] * 4) + r",(\d+)")
_LONGEST_PATH = 4096  # that pattern takes the square of a line's length


class ListFile(FileSource):
    """Images listed in a text file. Samples have `image` and `path` (the file's path), and `label` or `mask` if listed.

    Lines of `path x1,y1,x2,y2,class ...`, as for YOLO in Keras, give `boxes` and `labels`.

    Args:
        path: The file, with `path label`, `path mask_path` or just `path` on each line. Labels are numbers or names.
        root: The folder that the paths start from, by default the list's own, or the one below it that has them.
        classes: The class names in label order. By default the names in the file are sorted.
        multi_label: True, or their separator, where an image has several labels, on one line or several. `label` is
            then multi-hot. False says that all that follows the path is one class.
        values: The id of each number or colour in the masks, or a list of them in class order.
        storage_options: For a URL, obstore's options, such as `endpoint` or `skip_signature`.
        urls: Whether to fetch the URLs in its annotations that lie outside the root.
    """

    @paths.opens
    def __init__(
        self,
        path: PathLike,
        root: PathLike | None = None,
        classes: Sequence[str] | None = None,
        *,
        multi_label: MultiLabel = None,
        values: Values | None = None,
        storage_options: StorageOptions | None = None,
        urls: bool = False,
    ) -> None:
        classes = checked_classes(classes)
        path = existing_file(path)
        draft = Draft(path, paths.folder_of(path) if root is None else existing_folder(root))
        draft.files.append(path)
        line_numbers, rests = _read(draft)

        def place(sample: int) -> str:
            return f"{path}:{line_numbers[sample]}"

        kinds = {sample: _kind(rest) for sample, rest in enumerate(rests) if sample not in draft.errors}
        if not kinds:
            raise ValueError(f"No line of {path} starts with an image. Names must end in {', '.join(IMAGE_SUFFIXES)}.")
        has_boxes = multi_label is None and _has_boxes(path, rests)
        if multi_label or has_boxes:  # an image may then have none
            kinds = {sample: "a label" if kind == "nothing" else kind for sample, kind in kinds.items()}
        tally = Counter(kinds.values())
        usual = max(tally, key=lambda kind: (tally[kind], kind != "nothing"))
        if usual == "an annotation file":
            raise ValueError(f"{path} lists annotation files, not labels. For XML, use VOC(root, split={path!r}).")
        for sample, kind in kinds.items():
            if kind != usual:
                draft.fail(sample, place(sample), f"the image is followed by {kind}, but on most lines by {usual}")
        if usual != "a mask":
            locate_images(draft, place, root is None, None)
        draft.look_for_images("Each line must start with a path from the list's folder, or from root=.")

        found, objects = ImageLabels(classes or []), None
        if has_boxes:
            classes, objects = _objects(draft, rests, place, classes)
            found = ImageLabels(classes)
        elif usual == "a label":
            names = [class_name(rest) if kinds.get(sample) == usual else NO_LABEL for sample, rest in enumerate(rests)]
            if classes is None and multi_label is not False:
                _refuse_splits(path, set(names) - {NO_LABEL, ""})
            found = read_cells(draft, names, place, classes, multi_label)
            found, _ = merged(draft, found, multi_label, place, [None] * len(names))
        masks = [as_path(rest) for rest in rests] if usual == "a mask" else None
        super().__init__(
            draft,
            found.classes,
            labels=found.labels,
            label_sets=found.sets,
            masks=masks,
            values=values,
            objects=objects,
        )


def _read(draft: Draft) -> tuple[list[int], list[str]]:
    """Add the images. Returns their line numbers, and what follows each."""
    line_numbers, rests = [], []
    for line_number, line in progress(read_lines(draft.origin), "lines"):
        match = _LINE.fullmatch(line)
        if line.startswith("#") and not (match and paths.exists(paths.join(draft.root, as_path(match[1])))):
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


def _refuse_splits(path: str, labels: set[str]) -> None:
    last = {re.split(r"[ ,;|]", label)[-1] for label in labels}
    if len(last) > 1 and all(is_split(word) and word.isalpha() for word in last):
        raise ValueError(
            f"The lines of {path} end in the splits {sorted(last)}. Add a header such as 'image label split' and use "
            "CSV with split=, or pass multi_label=False if these are classes."
        )


def _has_boxes(path: str, rests: Sequence[str]) -> bool:
    """Whether most of the first lines that have more than a path go on with a box."""
    first = [_BOX.fullmatch(rest.split()[0]) for rest in itertools.islice(filter(str.split, rests), 100)]
    boxes = [box for box in first if box and float(box[1]) < float(box[3]) and float(box[2]) < float(box[4])]
    return 2 * len(boxes) >= len(first) if first else os.path.basename(path).lower() == "_annotations.txt"


def _objects(
    draft: Draft, rests: Sequence[str], place: Callable[[int], str], classes: list[str] | None
) -> tuple[list[str], Objects]:
    owners, boxes, labels = [], [], []
    for sample, rest in enumerate(rests):
        for word in rest.split():
            if box := _BOX.fullmatch(word):
                owners.append(sample)
                boxes.append([float(value) for value in box.groups()[:4]])
                labels.append(box[5])
            else:
                draft.fail(sample, place(sample), f"{shown(word)} is not x1,y1,x2,y2,class")
    names = _class_names(draft)
    known = [str(number) for number in range(len(names))] if names else classes
    known, numbers = read_labels(draft, labels, owners, lambda entry: place(owners[entry]), known, if_joined=None)
    if names and classes:
        new = numbers_in(classes, names)
        numbers = [new[number] for number in numbers]
    objects = Objects(draft, [(0, 0)] * len(rests), owners, boxes, numbers, lambda entry: place(owners[entry]))
    objects.refuse_relative(draft.origin)
    return classes or names or known, objects


def _class_names(draft: Draft) -> list[str]:
    """From the file that Roboflow puts beside a list of boxes."""
    folder, usual = paths.parent(draft.origin), ("_classes.txt", "classes.txt")
    for name in list_folder(folder, (".txt",))[0] if paths.can_list(folder) else usual:
        if name.lower() in usual and paths.is_file(file := paths.reach(paths.join(folder, name))):
            draft.files.append(file)
            return distinct(read_names(file).items())
    return []
