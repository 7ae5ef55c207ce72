"""Finding files."""

import errno
import os
from collections.abc import Iterator

from runflat.log import logger
from runflat.nesting import MAX_NESTING
from runflat.sources import paths
from runflat.sources.paths import PathLike as PathLike
from runflat.sources.paths import absolute as absolute
from runflat.sources.progress import progress as progress

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".avif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".jpf", ".jpx"),
    *(".heic", ".heif", ".hif", ".jxl", ".tga", ".dib", ".pam", ".pfm", ".pcx", ".ico"),
    # Decode refuses some of these, and says why. Left out here, they would vanish without a word.
    *(".exr", ".hdr", ".psd", ".dcm", ".svg", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
)
_IGNORED_NAMES = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


def list_folder(
    folder: str, suffixes: tuple[str, ...] = IMAGE_SUFFIXES, above: frozenset[str] = frozenset()
) -> tuple[list[str], list[str]]:
    """The sorted names of the files with these suffixes, and of the folders, that lie directly in a folder.

    Left out are hidden names, what tools leave behind, and links back to this folder or to one `above` it.
    A broken link with such a name stays in, to be reported.
    """
    if not paths.is_on_disk(folder):
        found = paths.listing(folder)
        files, folders = ([name for name in names if name[0] != "." and name not in _IGNORED_NAMES] for names in found)
        return sorted(name for name in files if name.lower().endswith(suffixes)), sorted(folders)
    files, folders = [], []
    inside = above | {os.path.realpath(folder)}
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _IGNORED_NAMES:
                continue
            if not _is_folder(entry):
                if entry.name.lower().endswith(suffixes):
                    files.append(entry.name)
                elif _is_broken_link(entry):  # perhaps to a disk that is not mounted
                    logger.warning("runflat: %r is a broken link, and is left out.", entry.path)
            elif not (entry.is_symlink() and _leads_back(entry.path, inside)):
                folders.append(entry.name)
    return sorted(files), sorted(folders)


def broken_links(folder: str) -> list[str]:
    """Those that lie directly in it and may have led to folders, since their names have no dot."""
    if not paths.is_on_disk(folder):
        return []
    with os.scandir(folder) as entries:
        return sorted(entry.path for entry in entries if "." not in entry.name and _is_broken_link(entry))


def walk(
    root: str, suffixes: tuple[str, ...] = IMAGE_SUFFIXES, below: str = "", above: frozenset[str] = frozenset()
) -> Iterator[str]:
    """The files at any depth in root/below, as paths from the root, in the same order on every machine."""
    paths.list_ahead(paths.join(root, below))
    return _walk(root, suffixes, below, above)


def has_images(root: str) -> bool:
    """It lists no more than it must."""
    return any(_walk(root, IMAGE_SUFFIXES, "", frozenset()))


def _walk(root: str, suffixes: tuple[str, ...], below: str, above: frozenset[str]) -> Iterator[str]:
    folder = paths.join(root, below)
    if below.count(os.sep) >= MAX_NESTING:
        raise ValueError(f"{folder} lies more than {MAX_NESTING} folders deep in {root}. Move it up, or remove it.")
    files, folders = list_folder(folder, suffixes, above)
    prefix = os.path.join(below, "")
    yield from (prefix + name for name in files)
    for name in folders:
        yield from _walk(root, suffixes, prefix + name, above | {os.path.realpath(folder)})


def find_images(root: str) -> list[str]:
    if images := list(progress(walk(root), "images")):
        return images
    raise no_images(root)


def no_images(root: str) -> FileNotFoundError:
    return FileNotFoundError(f"{root} has no images. Their names must end in {', '.join(IMAGE_SUFFIXES)}.")


def existing_folder(path: PathLike) -> str:
    if not paths.is_folder(folder := absolute(path)):
        raise not_found(folder, "a folder")
    return folder


def existing_file(path: PathLike) -> str:
    if not paths.is_file(file := absolute(path)):
        raise not_found(file, "a file")
    return file


def not_found(path: str, kind: str) -> FileNotFoundError:
    if path.startswith("/"):
        return FileNotFoundError(f"{path} is not {kind}. Check the path and the working directory.")
    why = "" if paths.exists(path) else ": nothing is stored there"
    return FileNotFoundError(f"{path} is not {kind}{why}. Check the URL, its letter case, and the endpoint.")


def without_suffix(path: str) -> str:
    return os.path.splitext(path)[0]


def stem(path: str) -> str:
    return without_suffix(os.path.basename(path))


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
