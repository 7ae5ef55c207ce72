"""From the categories of a COCO file to classes. The objects play no part, so all splits get the same."""

from collections.abc import Sequence

from runflat.sources.classes import distinct, numbers_in
from runflat.sources.coco_file import Id, Record, key_of
from runflat.sources.objects import LEFT_OUT
from runflat.sources.text import class_name, shown


class Categories:
    def __init__(self, path: str, records: Sequence[Record], classes: list[str] | None, merges: bool) -> None:
        self.by_id = _by_id(path, records)
        has_root = merges and _has_root(self.by_id)
        keys = sorted(self.by_id, key=lambda key: has_root and key == 0)  # a real class has the first claim to a name
        given = {key: self.by_id[key].get("name") for key in keys}
        written = {key: class_name(key if name in (None, "") else name) for key, name in given.items()}
        real = keys[:-1] if has_root else keys
        first: dict[object, Id] = {}
        same_as = {
            key: first.setdefault((written[key], *_traits(self.by_id[key])) if merges else key, key) for key in real
        }
        name_of = dict(zip(first.values(), distinct((key, written[key]) for key in first.values()), strict=True))
        self.classes = list(name_of.values()) if classes is None else classes

        by_name = numbers_in(self.classes, (name_of[same_as[key]] if key in same_as else written[key] for key in keys))
        by_id = numbers_in(self.classes, (f"{written[key]} ({key})" for key in keys))
        self.label_of = {key: by_name[n] if by_id[n] == LEFT_OUT else by_id[n] for n, key in enumerate(keys)}
        self.root: str | None = None  # its name, if it would lose objects that nobody asked to leave out
        if has_root and classes is None and self.label_of[0] == LEFT_OUT:
            self.root = written[0]
            del self.label_of[0]

        key_for = {label: key for key, label in reversed(self.label_of.items())}
        places = {key: place for place, key in enumerate(dict.fromkeys(key_of(each["id"]) for each in records))}
        chosen = {self.classes[label]: key for label, key in key_for.items() if label != LEFT_OUT}
        self._ids = {name: self.by_id[key]["id"] for name, key in chosen.items()}
        self._places = {name: places[key] for name, key in chosen.items()}
        self.keypoint_names: dict[int, list[str]] = {
            label: self.by_id[key].get("keypoints") or [] for label, key in key_for.items() if label != LEFT_OUT
        }

    def ids_and_places(self, classes: Sequence[str]) -> tuple[list[Id | None], list[int | None]]:
        """Each class's category id and position in the file, or None if the file does not have it."""
        return list(map(self._ids.get, classes)), list(map(self._places.get, classes))


def _by_id(path: str, records: Sequence[object]) -> dict[Id, Record]:
    """In the order of the ids, so that the order in the file does not matter."""
    found: dict[Id, Record] = {}
    for record in records:
        if not isinstance(record, dict) or "id" not in record:
            raise ValueError(f"{path} has a category without an id: {shown(record)}. Give it one.")
        if not isinstance(record.get("keypoints") or [], list):
            raise ValueError(f"{path}: the keypoints of category {record['id']!r} must be a list of names. Correct it.")
        if found.setdefault(key_of(record["id"]), record).get("name") != record.get("name"):
            raise ValueError(f"{path} has two categories with the id {record['id']!r}. Give each its own.")
    return {key: found[key] for key in sorted(found, key=lambda key: (isinstance(key, str), key))}


def _has_root(categories: dict[Id, Record]) -> bool:
    """Roboflow adds a category 0 with the supercategory "none", and makes it the supercategory of all others."""
    if len(categories) < 2 or categories.get(0, {}).get("supercategory") != "none":
        return False
    return all(each.get("supercategory") == categories[0].get("name") for key, each in categories.items() if key != 0)


def _traits(category: Record) -> tuple[str, str]:
    """What tells apart two categories of one name, such as the mouse that is an animal from the other."""
    above = class_name(category.get("supercategory") or "")
    return "" if above in ("none", category.get("name")) else above, repr(category.get("keypoints") or [])
