"""From the shapes and tags of a labelling tool to samples. LabelMe and CVAT differ only in their files."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runflat.sources.classes import found_classes, numbers_in
from runflat.sources.coco_shapes import add_segmentation, draw_masks, segmentations_at
from runflat.sources.draft import Draft
from runflat.sources.files import stem
from runflat.sources.keypoint_names import keypoint_pairs
from runflat.sources.objects import LEFT_OUT, MAX_KEYPOINTS, Objects
from runflat.sources.outlines import Masks, OutlineSource
from runflat.sources.shapes import Bitmap, Shape

Found = list[tuple[int, list[Shape]]]  # each object's sample and parts


@dataclass
class Annotated:
    """What a tool has saved about one image."""

    place: str
    split: str = ""
    image: str = ""
    size: tuple[int, int] = (0, 0)
    shapes: list[Shape] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    error: str = ""


@dataclass
class Project:
    """All splits together, so that each gets the same classes, keypoints and fields."""

    tag_kind: str  # the tool's word for a label of the whole image
    images: list[Annotated] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # those that are declared, in their order
    tags: set[str] = field(default_factory=set)  # those that an image could have had
    keypoints: list[str] = field(default_factory=list)  # those that are declared, in their order


class ShapeSource(OutlineSource):
    def __init__(
        self,
        draft: Draft,
        project: Project,
        split: str,
        classes: list[str] | None,
        masks: Masks,
        multi_label: bool,
        skip: Collection[str],
    ) -> None:
        skip = {kind.lower() for kind in ([skip] if isinstance(skip, str) else skip)}
        if masks == "semantic":  # the classes are then those of the pixels
            if multi_label:
                raise ValueError('With masks="semantic", samples have no label. Leave out multi_label=True.')
            skip.add(project.tag_kind)
        images = [image for image in project.images if image.split == split]
        _add_images(draft, images, skip, project.tag_kind)
        shapes = [shape for image in project.images for shape in image.shapes if shape.kind not in skip]
        tagged = project.tag_kind not in skip and (multi_label or any(image.tags for image in project.images))
        if classes is None:
            classes = _classes(draft, project, shapes, tagged)
        names = {name for shape in shapes for name, *_ in shape.keypoints}.difference(project.keypoints)
        has_keypoints = any(shape.keypoints for shape in shapes)
        self.keypoint_names = [*project.keypoints, *sorted(names, key=_naturally)] if has_keypoints else []
        if (count := len(self.keypoint_names)) > MAX_KEYPOINTS:
            raise ValueError(f"{draft.origin} has {count:,} keypoints. Keep at most {MAX_KEYPOINTS:,}.")
        if has_keypoints:
            self.keypoint_pairs = keypoint_pairs([self.keypoint_names])

        objects, areas = None, bytearray() if masks else None
        if masks or not tagged or any(shape.box for shape in shapes):
            found = _grouped(draft, images, classes, skip, bool(masks))
            found = _ungrouped(images, found) if masks == "semantic" else found
            objects = _objects(draft, images, found, classes, self.keypoint_names, areas)
        else:
            _grouped(draft, images, classes, skip, False)  # refuses lines and points
        self._areas = None if areas is None else np.frombuffer(areas, np.uint8)
        labels = label_sets = None
        if tagged:
            label_sets = [sorted(set(numbers) - {LEFT_OUT}) for numbers in _tag_numbers(images, classes)]
            if not multi_label:
                labels, label_sets = _one_each(draft, images, label_sets, project.tag_kind, bool(objects)), None
        super().__init__(draft, classes, masks, objects, labels=labels, label_sets=label_sets)

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample = super().__getitem__(index)
        if self._areas is None:
            return sample
        size = sample["annotated_size"] if any(sample["annotated_size"]) else self._image_size(sample, sample["path"])
        return self._with_masks(sample, segmentations_at(self._areas, sample["masks"]), size, sample["path"], _draw)


def _draw(areas: Sequence[Any], size: tuple[int, int], path: str) -> NDArray[np.uint8]:
    masks = draw_masks([(label, polygons or [[]]) for label, (polygons, _) in areas], size, path)
    for mask, (_, (_, bitmaps)) in zip(masks, areas, strict=True):
        for bitmap in bitmaps:
            bitmap.paint(mask)
    return masks


def _add_images(draft: Draft, images: Sequence[Annotated], skip: Collection[str], tag_kind: str) -> None:
    # Of several files about one image, such as "a - Copy.json" and "a.json", the one with its name holds.
    first = {each.image: each for each in reversed(images) if not each.error and stem(each.place) == stem(each.image)}
    for image in images:
        sample = draft.add(image.image or image.place)
        if image.error:
            draft.fail(sample, image.place, image.error)
        elif (other := first.setdefault(image.image, image)) is not image:
            draft.fail(sample, image.place, f"{other.place} is about the same image", "Remove one of them.")
    unread = Counter(what for image in images for what in image.unread)
    unread.update(f"the kind {shape.kind!r}" for image in images for shape in image.shapes if shape.kind in skip)
    unread.update(f"the kind {tag_kind!r}" for image in images for _ in image.tags if tag_kind in skip)
    draft.unread += [f"{draft.origin}: {what} ({count} in all)" for what, count in unread.items()]


def _classes(draft: Draft, project: Project, shapes: Sequence[Shape], tagged: bool) -> list[str]:
    """The declared labels, then those of other objects, then other tags."""
    used = {shape.label for shape in shapes if shape.box}
    tags = project.tags.union(*(image.tags for image in project.images)) if tagged else set()
    return list(dict.fromkeys([*project.labels, *found_classes(draft, used), *found_classes(draft, tags)]))


def _naturally(name: str) -> list[tuple[int, str]]:
    """Sorts "2" before "10"."""
    return [(len(part) if part.isdecimal() else 0, part) for part in re.split(r"(\d+)", name)]


def _grouped(
    draft: Draft, images: Sequence[Annotated], classes: Sequence[str], skip: Collection[str], masks: bool
) -> Found:
    """Shapes of one label and group are one object, which has the group's points."""
    found: Found = []
    left: dict[str, list[str]] = {}
    for sample, image in enumerate(images):
        shapes = [] if image.error else [shape for shape in image.shapes if shape.kind not in skip]
        groups: dict[object, dict[str, list[Shape]]] = {}
        for position, shape in enumerate(shapes):
            if shape.area is not None:
                group = groups.setdefault(position if shape.group is None else shape.group, {})
                if shape.label not in group:
                    found.append((sample, group.setdefault(shape.label, [])))
                group[shape.label].append(shape)
        for shape in (shape for shape in shapes if shape.area is None):
            group = groups.get(shape.group, {})
            owners = [group[shape.label]] if shape.label in group else list(group.values())
            if shape.keypoints and len(owners) == 1:
                owners[0].append(shape)
            elif shape.box:  # a skeleton by itself
                found.append((sample, [shape]))
            else:
                left.setdefault(shape.kind, []).append(image.place)
    if left:
        kind, places = next(iter(left.items()))
        raise ValueError(
            f"{draft.origin} has {len(places)} shapes of the kind {kind!r} that samples cannot carry, the first in "
            f"{places[0]}. A line has no area, and a point must share its group with one object, whose keypoint it "
            f"becomes. Pass skip={sorted({*skip, *left})} to leave these kinds out."
        )
    for sample, parts in found:
        if masks and parts[0].area is None and parts[0].label in classes:
            raise ValueError(
                f"{images[sample].place} has a {parts[0].kind}, which has no mask. Group it with an outline, leave "
                f"out masks=True, or pass skip={sorted({*skip, parts[0].kind})}."
            )
    return found


def _ungrouped(images: Sequence[Annotated], found: Found) -> Found:
    """Each shape that adds to its object's mask, by itself and in the order of its file."""
    drawn = {id(part) for _, parts in found for part in _covering(parts)}
    return [(sample, [shape]) for sample, image in enumerate(images) for shape in image.shapes if id(shape) in drawn]


def _objects(
    draft: Draft,
    images: Sequence[Annotated],
    found: Found,
    classes: Sequence[str],
    keypoint_names: Sequence[str],
    areas: bytearray | None,
) -> Objects:
    def place(row: int) -> str:
        sample, (first, *_) = found[row]
        return f"{images[sample].place}, the {first.kind} {first.label!r}"

    further: dict[str, Any] = {}
    if keypoint_names:
        positions = {name: position for position, name in enumerate(keypoint_names)}
        further["keypoints"] = np.zeros((len(found), len(positions), 3), np.float32)
        for row, (sample, parts) in enumerate(found):
            if twice := _put_keypoints(further["keypoints"][row], parts, positions):
                draft.fail(sample, place(row), f"its group has the point {twice!r} twice")
    if areas is not None:
        spans = [add_segmentation(areas, parts[0].label, _area(parts)) for _, parts in found]
        further["masks"] = np.array(spans, np.int64).reshape(-1, 2)
    elif outlined := sum(any(part.area is not None and not part.is_box for part in parts) for _, parts in found):
        draft.unread.append(f"{draft.origin}: the outlines of {outlined} objects, which masks=True reads")
    labels = numbers_in(classes, (parts[0].label for _, parts in found))
    sizes, owners = [image.size for image in images], [sample for sample, _ in found]
    objects = Objects(draft, sizes, owners, [_box(parts) for _, parts in found], labels, place, further)
    objects.refuse_relative(draft.origin)
    return objects


def _box(parts: Sequence[Shape]) -> Sequence[float]:
    if len(parts) == 1:
        return parts[0].box
    x1, y1, x2, y2 = zip(*(part.box for part in parts if part.area is not None), strict=True)
    return min(x1), min(y1), max(x2), max(y2)


def _covering(parts: Sequence[Shape]) -> list[Shape]:
    """A box that was drawn around an object's outline is no part of its mask."""
    with_area = [part for part in parts if part.area is not None]
    return [part for part in with_area if not part.is_box] or with_area


def _area(parts: Sequence[Shape]) -> tuple[list[list[float]], list[Bitmap]]:
    areas = [part.area for part in _covering(parts)]
    polygons = [area.ravel().tolist() for area in areas if isinstance(area, np.ndarray)]
    return polygons, [area for area in areas if isinstance(area, Bitmap)]


def _put_keypoints(into: Any, parts: Iterable[Shape], positions: Mapping[str, int]) -> str | None:
    """Returns a name that comes twice."""
    for part in parts:
        for name, *point in part.keypoints:
            if into[positions[name], 2]:
                return name
            into[positions[name]] = point
    return None


def _tag_numbers(images: Sequence[Annotated], classes: Sequence[str]) -> Iterator[list[int]]:
    numbers = iter(numbers_in(classes, (tag for image in images for tag in image.tags)))
    return ([next(numbers) for _ in image.tags] for image in images)


def _one_each(
    draft: Draft, images: Sequence[Annotated], label_sets: Sequence[list[int]], kind: str, has_objects: bool
) -> list[int]:
    for sample, (image, labels) in enumerate(zip(images, label_sets, strict=True)):
        if len(labels) == 1 or sample in draft.errors:
            continue
        if labels or has_objects:  # an image without a tag still has its objects to give
            raise ValueError(
                f"{image.place} has {len(labels)} {kind}s, where `label` takes one. Pass multi_label=True for a "
                f"multi-hot label, or skip=[{kind!r}] to leave them out."
            )
        cause = f"its {kind}s {image.tags} are not in classes" if image.tags else f"it has no {kind}"
        draft.fail(sample, image.place, cause, "Give it one, or pass multi_label=True.")
    return [labels[0] if labels else 0 for labels in label_sets]
