import os
import re
from collections import defaultdict
from collections.abc import Sequence

from runflat.sources.base import FileSource
from runflat.sources.classes import checked_classes
from runflat.sources.draft import Draft
from runflat.sources.files import PathLike, existing_folder, find_images, without_suffix
from runflat.sources.mask_values import Values

_MASK_ENDING = re.compile(r"[-_. ](mask|seg|segmentation|label|labels|gt)$", re.IGNORECASE)


class MaskFolder(FileSource):
    """Images with segmentation masks. Samples have `path`, and `image` and `mask`, which are paths until `Decode`.

    Args:
        images: The folder of images.
        masks: The folder of masks. The mask of x/a.jpg is x/a.png or x/a_mask.png, with any image suffix.
        classes: The names of the ids in the masks.
        values: The id of each number or colour in the masks, or a list of them in class order.
    """

    def __init__(
        self, images: PathLike, masks: PathLike, classes: Sequence[str] | None = None, values: Values | None = None
    ) -> None:
        classes = checked_classes(classes)
        images, masks = existing_folder(images), existing_folder(masks)
        draft = Draft(images, images)
        image_names, mask_names = find_images(images), find_images(masks)
        if images == masks:
            mask_names = [name for name in mask_names if _MASK_ENDING.search(without_suffix(name))]
            image_names = sorted(set(image_names) - set(mask_names))
        else:
            image_names, mask_names = _outside(image_names, images, masks), _outside(mask_names, masks, images)

        stems = set(map(without_suffix, image_names))
        by_stem = defaultdict(list)
        for name in mask_names:
            stem = without_suffix(name)
            owner = next(
                (stem for stem in (stem, _MASK_ENDING.sub("", stem), without_suffix(stem)) if stem in stems), None
            )
            if owner is None:
                draft.problems.append(f"{os.path.join(masks, name)} has no image of its name, and is left out.")
            else:
                by_stem[owner].append(os.path.join(masks, name))

        paths = []
        for name in image_names:
            sample, found = draft.add(name), by_stem[without_suffix(name)]
            place = os.path.join(images, name)
            paths.append(found[0] if found else "")
            if not found:
                advice = f"Add {without_suffix(name)}.png there, or remove the image."
                draft.fail(sample, place, f"it has no mask in {masks}", advice)
            elif found[1:]:
                draft.fail(sample, place, f"its mask may be {found[0]} or {found[1]}", "Remove one.")
        super().__init__(draft, classes or [], masks=paths, values=values)


def _outside(names: list[str], folder: str, other: str) -> list[str]:
    """The names that are not in the other folder, which may lie inside this one."""
    inner = os.path.join(os.path.relpath(other, folder), "")
    return [name for name in names if not name.startswith(inner)]
