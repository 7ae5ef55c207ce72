"""What can be told of a COCO file without parsing it all."""

import itertools
import json
import os
import re

from runflat.sources import paths
from runflat.sources.signatures import TRIES, near_folders
from runflat.sources.splits import split_in, usual_name
from runflat.sources.text import as_path, decode_text

_FILE_NAME = re.compile(r'"(?:file_name|coco_url)"\s*:\s*("(?:[^"\\]|\\.)*")')
_CATEGORIES = re.compile(r'"categories"\s*:\s*')


def images_of(file: str) -> str:
    """The nearest folder in which its first file names are found. Where splits share names, that of its own split."""
    matches = itertools.islice(_FILE_NAME.finditer(_text(file)), TRIES)
    names = [as_path(json.loads(match[1])) for match in matches]
    if not names:
        raise ValueError(f"{file} names no images, so it is not a COCO file. Name its layout with format=.")
    near = [folder := paths.folder_of(file)]
    if paths.can_list(folder):
        above = paths.reach(paths.parent(folder))
        near = list(dict.fromkeys([*near_folders(folder, 1), *near_folders(above, 2 * paths.can_list(above))]))
    own = usual_name(split_in(os.path.basename(file)) or "")

    def is_own(place: str) -> bool:
        return bool(own) and own in (usual_name(split_in(part) or "") for part in place.split(os.sep)[-2:])

    # A URL, or a path of another machine, fits by its last parts.
    for kept in (slice(None), slice(-2, None), slice(-1, None)):
        ends = ["/".join(name.split("/")[kept]) for name in names]
        if found := [place for place in near if any(paths.is_file(paths.join(place, end)) for end in ends)]:
            return max(found, key=is_own)
    raise FileNotFoundError(f"No folder near {file} has its images, such as {names[0]}. Name the folder with root=.")


def categories_of(file: str) -> object:
    text = _text(file)
    found = _CATEGORIES.search(text)
    return found and json.JSONDecoder().raw_decode(text, found.end())[0]


def _text(file: str) -> str:
    return decode_text(paths.read(file), "replace")
