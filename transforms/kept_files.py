"""Remote files and parts of them, kept so that later epochs and runs need not fetch them.

Nothing kept is served until this run has seen its file's stamp. The stores hold only hashes of names.
"""

import hashlib
import re
import struct

import numpy as np
import xxhash

from runflat.storage.parts import NO_VERSION, Content, Part, Stamp
from runflat.storage.server import Tag, tag_of
from runflat.storage.urls import Url
from runflat.transforms.store import Store, Stored

FORMAT_VERSION = 1
_SIZE = struct.Struct("<Q")
# What S3, CloudFront, Google and Azure add to a query to sign it.
_SIGNING = re.compile(
    r"(x-amz-.*|x-goog-.*|awsaccesskeyid|googleaccessid|key-pair-id|policy|expires|signature|token"
    r"|sig|s[vsrtep]|srt|spr|sk\w+)=.*",
    re.IGNORECASE,
)


def lasting_name(url: Url) -> bytes:
    """The same on any machine and under any signature. The rest of a query may choose the file, so it counts."""
    query = [each for each in url.access.origin.partition("?")[2].split("&") if each and not _SIGNING.fullmatch(each)]
    return _hashed(str(url), query)


class KeptFiles:
    """`files` may outlast the run. `notes` has what the run's workers have learnt of each file."""

    def __init__(self, files: Store, notes: Store) -> None:
        self._files, self._notes = files, notes

    def stamp(self, part: Part) -> Stamp | None:
        """If this run has seen it."""
        if part.stamp or not (note := self._notes.get(_note_key(part.file, "stamp"), copy=True)):
            return part.stamp
        data = note.pixels.tobytes()
        return _SIZE.unpack_from(data)[0], data[_SIZE.size :].decode()

    def tag(self, part: Part) -> Tag | None:
        """That of the stamp under which it was kept, if it was."""
        return self._files.full_size(_key(part))

    def is_at_hand(self, part: Part) -> bool:
        """Whether its sample can do without the network."""
        if not (stamp := self.stamp(part)):
            return False
        return self.tag(part) == tag_of(stamp) or bool(self._notes.full_size(_note_key(part.file, "decoded")))

    def note_decoded(self, url: Url) -> None:
        """Its pixels are kept, so it need not be read ahead."""
        if not self._notes.full_size(key := _note_key(url, "decoded")):
            _put(self._notes, key, b"1")

    def get(self, part: Part) -> Content | None:
        stamp = self.stamp(part)
        if stamp and (stored := self._files.get(_key(part), copy=True)) and stored.full_size == tag_of(stamp):
            return Content(stored.pixels.tobytes(), *stamp)
        return None

    def add(self, part: Part, content: Content) -> Content:
        """What the storage has just given. With no data, it only says which stamp the file has."""
        if content.version == NO_VERSION:
            if part.end is not None:
                return content
            content = content._replace(version=xxhash.xxh3_128_hexdigest(content.data))
        if not part.stamp and self.stamp(part) != content.stamp:
            _put(self._notes, _note_key(part.file, "stamp"), _SIZE.pack(content.size) + content.version.encode())
        if content.data and not self.get(part._replace(stamp=content.stamp)):
            _put(self._files, _key(part), content.data, tag_of(content.stamp))
        return content


def _put(store: Store, key: bytes, data: bytes, tag: Tag = (0, 0)) -> None:
    """As an image of one row, with the tag in place of its full size."""
    if len(data) < 1 << 32 and store.takes(len(data)):
        store.put(key, Stored(np.frombuffer(data, np.uint8).reshape(1, -1, 1), tag))


def _key(part: Part) -> bytes:
    assert isinstance(part.file, Url)
    return _hashed(lasting_name(part.file), part.start, part.end)


def _note_key(url: str, kind: str) -> bytes:
    """Two servers may have a bucket of the same name, so the options count."""
    assert isinstance(url, Url)
    return _hashed(lasting_name(url), xxhash.xxh3_128_digest(url.access.options), kind)


def _hashed(*facts: object) -> bytes:
    return hashlib.blake2b(ascii(facts).encode(), digest_size=16).digest()
