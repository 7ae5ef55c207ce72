import os
from collections.abc import Sequence

from runflat.sources import paths
from runflat.sources.base import FileSource
from runflat.sources.classes import checked_classes
from runflat.sources.draft import Draft
from runflat.sources.files import IMAGE_SUFFIXES, PathLike, existing_file, existing_folder, list_folder, without_suffix
from runflat.sources.mask_classes import classes_and_values
from runflat.sources.mask_pairs import add_samples, listed, paired
from runflat.sources.mask_values import Values
from runflat.sources.splits import choose, is_split
from runflat.storage.urls import StorageOptions


class MaskFolder(FileSource):
    """Images with segmentation masks. Samples have `path`, and `image` and `mask`, which are paths until `Decode`.

    Args:
        images: The folder of images.
        masks: The folder of masks, which may be the same. The mask of x/a.jpg is x/a.png or x/a_mask.png, with any
            image suffix. Cityscapes' and CamVid's names are known too.
        classes: The names of the ids, with the background. By default those of a class file that lies with the masks.
        values: The id of each number or colour in the masks, or a list of them in class order. 255 is the id of
            pixels to ignore. By default those of the class file; without one, masks hold ids.
            With two classes, they may also hold 0 and 255.
        split: The name of a folder in both folders, or a .txt file that lists images. Needed if there are several.
            "all" merges them.
        ending: What the names of the masks end in, such as "_labelTrainIds".
        storage_options: For a URL, obstore's options, such as `endpoint` or `skip_signature`.
    """

    @paths.opens
    def __init__(
        self,
        images: PathLike,
        masks: PathLike,
        classes: Sequence[str] | None = None,
        values: Values | None = None,
        *,
        split: PathLike | None = None,
        ending: str | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        classes = checked_classes(classes)
        images, masks = existing_folder(images), existing_folder(masks)
        split = None if split is None else os.fspath(split)
        listing = existing_file(split) if split and split.lower().endswith(".txt") else None
        if listing is None and split != "all":
            images, masks = _folders_of(split, images, masks)
        if ending and ending.lower().endswith(IMAGE_SUFFIXES):
            ending = without_suffix(f"x{ending}")[1:]
        draft = Draft(images, images)
        pairs = paired(draft, masks, ending)
        mask_files = add_samples(draft, listed(draft, listing, pairs) if listing else pairs, masks)
        classes, values = classes_and_values(draft, masks, mask_files, classes, values)
        super().__init__(draft, classes, masks=mask_files, values=values)


def _folders_of(split: str | None, images: str, masks: str) -> tuple[str, str]:
    """The split's own folders of images and of masks."""
    names = list_folder(images, ())[1]
    splits = list(filter(is_split, names))
    if split is None and len(splits) < 2:
        return images, masks
    name = choose(split, splits if split is None else names, images)
    return paths.join(images, name), paths.join(masks, choose(name, list_folder(masks, ())[1], masks))
