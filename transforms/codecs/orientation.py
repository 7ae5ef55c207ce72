"""Which way up an image is stored, as one of EXIF's eight orientations."""

import contextlib
import re
import warnings
from collections.abc import Mapping
from typing import Any

from PIL import Image

from runflat.transforms.codecs.pixels import ORIENTATIONS

TAG = 274
# ImageMagick keeps a PNG's EXIF block as hexadecimal text, under one of these keywords.
RAW_PROFILES = ("Raw profile type exif", "Raw profile type APP1")
XMP_KEYWORD = "XML:com.adobe.xmp"
_XMP = re.compile(rb"""tiff:Orientation(?:=["']|>)([1-8])""")


def in_exif(exif: bytes) -> int:
    """0 if the block is broken or has no such tag, and 1 if the tag's value is not an orientation."""
    with warnings.catch_warnings(), contextlib.suppress(Exception):
        warnings.simplefilter("ignore")
        tags = Image.Exif()
        tags.load(exif)
        return int(tags[TAG]) if tags[TAG] in ORIENTATIONS else 1
    return 0


def in_xmp(xmp: object) -> int:
    """0 if it has none."""
    xmp = xmp.encode(errors="ignore") if isinstance(xmp, str) else xmp
    return int(found[1]) if isinstance(xmp, bytes) and (found := _XMP.search(xmp)) else 0


def in_info(info: Mapping[Any, Any], follows_xmp: bool = True) -> int:
    """From metadata under Pillow's names. As there, XMP counts only where EXIF does not say."""
    found = in_exif(info["exif"]) if "exif" in info else 0
    for keyword in RAW_PROFILES:
        if not found and keyword in info:
            with contextlib.suppress(ValueError):
                found = in_exif(bytes.fromhex("".join(info[keyword].split("\n")[3:])))
    if not found and follows_xmp:
        found = in_xmp(info.get(XMP_KEYWORD) or info.get("xmp"))
    return found or 1
