"""Finding files, and showing progress while there are many."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from runflat.log import logger, progress_bar
from runflat.nesting import MAX_NESTING

PathLike = str | os.PathLike[str]
Item = TypeVar("Item")

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".avif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".jpf", ".jpx"),
    *(".heic", ".heif", ".hif", ".jxl", ".tga", ".dib", ".pam", ".pfm", ".pcx", ".ico"),
    # Decode refuses some of these, and says why. Left out here, they would vanish without a word.
    *(".exr", ".hdr", ".psd", ".dcm", ".svg", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
)
_IGNORED_NAMES = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_BAR_DELAY = 1.0  # seconds before a progress bar appears


def list_folder(
    folder: str, suffixes: tuple[str, ...] = IMAGE_SUFFIXES, above: frozenset[str] = frozenset()
) -> tuple[list[str], list[str]]:
    """The sorted names of the files with these suffixes, and of the folders, that lie directly in a folder.

    Left out are hidden names, what tools leave behind, and links back to this folder or to one `above` it.
    A broken link with such a name stays in, to be reported.
    """
    files, folders = [], []
    inside = above | {os.path.realpath(folder)}
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _IGNORED_NAMES:
                continue
            if not _is_folder(entry):
                if entry.name.lower().endswith(suffixes):
                    files.append(entry.name)
                elif _is_broken_link(entry):  # perhaps to a class on a disk that is not mounted
                    logger.warning("runflat: %r is a broken link, and is left out.", entry.path)
            elif not (entry.is_symlink() and _leads_back(entry.path, inside)):
                folders.append(entry.name)
    return sorted(files), sorted(folders)


def walk(
    root: str, suffixes: tuple[str, ...] = IMAGE_SUFFIXES, below: str = "", above: frozenset[str] = frozenset()
) -> Iterator[str]:
    """The files at any depth in root/below, as paths from the root, in the same order on every machine."""
    folder = os.path.join(root, below)
    if below.count(os.sep) >= MAX_NESTING:
        raise ValueError(f"{folder} lies more than {MAX_NESTING} folders deep in {root}. Move it up, or remove it.")
    files, folders = list_folder(folder, suffixes, above)
    prefix = os.path.join(below, "")
    yield from (prefix + name for name in files)
    for name in folders:
        yield from walk(root, suffixes, prefix + name, above | {os.path.realpath(folder)})


def find_images(root: str) -> list[str]:
    if images := list(progress(walk(root), "images")):
        return images
    raise FileNotFoundError(f"{root} has no images. Their names must end in {', '.join(IMAGE_SUFFIXES)}.")


def absolute(path: PathLike) -> str:
    """Sources keep absolute paths, so that a later change of directory does no harm."""
    return os.path.abspath(os.path.expanduser(path))


def existing_folder(path: PathLike) -> str:
    if not os.path.isdir(folder := absolute(path)):
        raise FileNotFoundError(f"{folder} is not a folder. Check the path and the working directory.")
    return folder


def existing_file(path: PathLike) -> str:
    if not os.path.isfile(file := absolute(path)):
        raise FileNotFoundError(f"{file} is not a file. Check the path and the working directory.")
    return file


def without_suffix(path: str) -> str:
    return os.path.splitext(path)[0]


def stem(path: str) -> str:
    return without_suffix(os.path.basename(path))


def progress(items: Iterable[Item], unit: str) -> Iterable[Item]:
    """The items, with a bar if there is a terminal and they take long."""
    if not (sys.stderr and sys.stderr.isatty()):
        return items
    bar: Iterable[Item] = progress_bar(items, desc="runflat: indexing", unit=f" {unit}", delay=_BAR_DELAY)
    return bar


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
