"""Finding image files."""

import errno
import logging
import os
from collections.abc import Iterator

logger = logging.getLogger("runflat")

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".avif", ".ppm", ".pgm", ".pbm", ".jp2"),
)
_LITTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


def list_folder(folder: str, above: frozenset[str] = frozenset()) -> tuple[list[str], list[str]]:
    """The sorted names of the images, and of the folders, that lie directly in a folder.

    Left out are hidden names, what tools leave behind, and links back to this folder or to one `above` it.
    A broken link with an image's name stays in, to be reported.
    """
    images, folders = [], []
    inside = above | {os.path.realpath(folder)}
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _LITTER:
                continue
            if not _is_folder(entry):
                if entry.name.lower().endswith(IMAGE_SUFFIXES):
                    images.append(entry.name)
                elif _is_broken_link(entry):  # perhaps to a class on a disk that is not mounted
                    logger.warning("runflat: %r is a broken link, and is left out.", entry.path)
            elif not (entry.is_symlink() and _leads_back(entry.path, inside)):
                folders.append(entry.name)
    return sorted(images), sorted(folders)


def walk_images(root: str, below: str = "", above: frozenset[str] = frozenset()) -> Iterator[str]:
    """The images at any depth in root/below, as paths from the root, in the same order on every machine."""
    folder = os.path.join(root, below)
    images, folders = list_folder(folder, above)
    prefix = os.path.join(below, "")
    yield from (prefix + name for name in images)
    for name in folders:
        yield from walk_images(root, prefix + name, above | {os.path.realpath(folder)})


def existing_folder(path: str | os.PathLike[str]) -> str:
    """As an absolute path, so that a later change of directory does no harm."""
    folder = os.path.abspath(os.path.expanduser(path))
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"{folder} is not a folder. Check the path and the working directory.")
    return folder


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def _is_broken_link(entry: os.DirEntry[str]) -> bool:
    try:
        if entry.is_symlink():
            entry.stat()
    except OSError as error:
        return error.errno != errno.ELOOP
    return False


def _leads_back(link: str, inside: frozenset[str]) -> bool:
    target = os.path.join(os.path.realpath(link), "")
    return any(os.path.join(folder, "").startswith(target) for folder in inside)
