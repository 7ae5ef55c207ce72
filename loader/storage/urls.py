"""URLs that may be read, and that show no secret."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

import cloudpickle

StorageOptions = Mapping[str, Any]
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/?]*)(.*)", re.DOTALL)
_URL_AS_PATH = re.compile(r"(s3a?|gs|az|abfss?|https?):/(?!/)", re.IGNORECASE)  # pathlib drops a slash
_LOGIN = re.compile(r"(?:(?<=http://)|(?<=https://)|(?<=://)(?=[^/\s@]*:))[^/\s]*@", re.IGNORECASE)
_QUERY = re.compile(r"(https?://[^?\n\"<>]*)\?[^\s\"<>]*[^\s\"<>'),.:]", re.IGNORECASE)
# Some libraries' errors give only the path and the query.
_SIGNED_QUERY = re.compile(r"\?(?:[^\s?&]*&)*?[\w-]*(?:signature|sig|token)=[^\s\"'<>)]*", re.IGNORECASE)


class Access(NamedTuple):
    """All that it takes to reach a bucket or a host."""

    origin: str  # as in s3://bucket, with any login and query
    options: bytes  # pickled, so that they can be compared and hashed

    def __repr__(self) -> str:
        return f"Access({redacted(self.origin)!r})"


class Url(str):
    """A file in object storage or on the web, for `Decode` to read. A URL in a plain string is never fetched.

        {"image": Url("s3://bucket/train/0001.jpg"), "label": 3}

    As a string, it has no login and no query, so that no log or record shows them.

    Args:
        url: One of s3://, gs://, az://, abfs://, http:// or https://.
        storage_options: As for the sources.
    """

    __slots__ = ("access",)
    access: Access

    def __new__(cls, url: str, storage_options: StorageOptions | None = None) -> "Url":
        if isinstance(url, Url) and storage_options is None:
            return url
        if not (match := _URL.fullmatch(url)):
            raise ValueError(f"{redacted(url)!r} is not a URL, such as s3://bucket/key.")
        scheme, host, path = match.groups()
        origin = f"{scheme.lower()}://{host}"
        if isinstance(url, Url):
            origin = url.access.origin
        elif scheme.lower() in ("http", "https"):  # elsewhere, ? and % are part of a key
            path, mark, query = path.partition("?")
            path, origin = unquote(path), origin + mark + query
        options = cloudpickle.dumps(dict(storage_options or {}))
        return _url(redacted(origin) + path, Access(origin, options))

    def __reduce__(self) -> tuple[Any, ...]:
        return _url, (str(self), self.access)

    @property
    def path(self) -> str:
        """Within its bucket or host, with no slash at the start."""
        return self.partition("://")[2].partition("/")[2]

    def beside(self, text: str) -> "Url":
        """Another file of the same bucket or host, reached in the same way. Nothing in `text` is taken for a query."""
        if text.split("/", 3)[:3] != self.split("/", 3)[:3]:
            raise ValueError(f"{redacted(text)} is not in the same bucket or on the same host as {self}.")
        return _url(text, self.access)


def _url(text: str, access: Access) -> Url:
    url = str.__new__(Url, text)
    url.access = access
    return url


def is_url(text: object) -> bool:
    return isinstance(text, str) and "://" in text and bool(_URL.match(text))


def is_meant_as_url(path: str | os.PathLike[str]) -> bool:
    return is_url(text := os.fsdecode(path)) or bool(_URL_AS_PATH.match(text))


def path_or_url(given: str | os.PathLike[str]) -> str:
    if match := _URL_AS_PATH.match(text := os.fspath(given)):
        raise ValueError(
            f'A Path cannot hold a URL: it makes {match[0]} of {match[0]}/. Pass a string, "{match[0]}/...".'
        )
    return text


def redacted(text: str) -> str:
    """Without the logins and queries of the URLs in it."""
    text = _LOGIN.sub("", _QUERY.sub(r"\1", text)) if "://" in text else str(text)
    return _SIGNED_QUERY.sub("", text) if "?" in text else text
