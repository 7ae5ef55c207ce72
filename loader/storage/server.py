"""The process that does one worker's slow reads, many at once. It ends when its socket closes.

It is a process, since obstore stops working in a fork, and since a read from a stalled disk cannot always be
interrupted. It is run as a script and imports nothing of runflat, so that it starts quickly.

A request is (number, operation, arguments). A reply is a header with two lengths, then the pickle of
(number, error, value), and then the bytes that were read, if any.
"""

import contextlib
import errno
import functools
import hashlib
import os
import pickle
import queue
import re
import signal
import socket
import struct
import sys
import threading
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

HEADER = struct.Struct("<QQ")
CONCURRENT_READS = 64
_PAGE = 1000
# The library's own limits would outlast sample_timeout. Longer trouble is an outage, which the loader waits out.
_RETRIES = {"max_retries": 10, "retry_timeout": timedelta(seconds=10), "backoff": {"max_backoff": timedelta(seconds=2)}}
_CLIENT = {"allow_http": True, "read_timeout": "15s", "timeout": "1h"}
_GIVES_CREDENTIALS = re.compile(r"access_key|skip_signature|credential_provider", re.IGNORECASE)
_HALVES_OF_A_KEY = {"Missing SecretAccessKey": "secret_access_key", "Missing AccessKeyId": "access_key_id"}
_IS_SECRET = re.compile(r"key|secret|token|sas|password|header", re.IGNORECASE)

Place = str | tuple[str, bytes, str]  # a local path; or an origin, its pickled options and a path there
Answer = tuple[Any, Any]  # a value, and bytes
Tag = tuple[int, int]  # a hash of a file's size and version
_listings: dict[int, Iterator[Any]] = {}
_making_a_store = threading.Lock()


def read(place: Place, start: int, end: int | None) -> Answer:
    """The value is the whole file's size and its version."""
    if isinstance(place, str):
        with open(place, "rb", buffering=0) as file:
            try:
                data = file.readall() if end is None else os.pread(file.fileno(), end - start, start)
                status = os.fstat(file.fileno())  # after the read, so that a change during it shows
            except OSError as error:
                raise OSError(error.errno, f"{error.strerror} at offset {start}", place) from None
        return (status.st_size, str(status.st_mtime_ns)), data
    try:
        reply = _store(*place[:2]).get(place[2], options=None if end is None else {"range": (start, end)})
    except Exception as error:
        if start and "status code: 416" in str(error):  # it ends before the range, so it is short like a local file
            return stat(place)[0], b""
        raise
    return _facts(reply.meta), reply.buffer()


def read_if_changed(place: tuple[str, bytes, str], start: int, end: int | None, tag: Tag) -> Answer:
    with contextlib.suppress(Exception):  # some servers answer only plain requests, and `read` shows any other trouble
        if tag_of(facts := stat(place)[0]) == tag:
            return facts, b""
    return read(place, start, end)


def tag_of(facts: tuple[int, str]) -> Tag:
    return struct.unpack("<II", hashlib.blake2b(ascii(facts).encode(), digest_size=8).digest())


def put(place: tuple[str, bytes, str], data: bytes, only_if_new: bool) -> Answer:
    _store(*place[:2]).put(place[2], data, mode="create" if only_if_new else "overwrite", use_multipart=False)
    return None, b""


def delete(place: tuple[str, bytes, str]) -> Answer:
    _store(*place[:2]).delete(place[2])
    return None, b""


def stat(place: tuple[str, bytes, str]) -> Answer:
    if "?" in place[0]:  # a URL that was signed for GET refuses HEAD
        with contextlib.suppress(Exception):  # an empty file has no first byte
            return read(place, 0, 1)[0], b""
    return _facts(_store(*place[:2]).head(place[2])), b""


def list_folder(place: tuple[str, bytes, str]) -> Answer:
    found = _store(*place[:2]).list_with_delimiter(place[2] or None)
    return ([(each["path"], *_facts(each)) for each in found["objects"]], found["common_prefixes"]), b""


def list_page(place: tuple[str, bytes, str], listing: int, is_first: bool) -> Answer:
    """The next files at any depth. The last page is empty."""
    if is_first:
        _listings[listing] = iter(_store(*place[:2]).list(place[2] or None, chunk_size=_PAGE))
    page: list[Any] = next(_listings[listing], [])
    if not page:
        del _listings[listing]
    return [(each["path"], *_facts(each)) for each in page], b""


def _facts(meta: Any) -> tuple[int, str]:
    return meta["size"], (meta["e_tag"] or "").strip('"') or meta["last_modified"].isoformat()


def _store(origin: str, options: bytes) -> Any:
    with _making_a_store:
        return _new_store(origin, options)


@functools.lru_cache(256)
def _new_store(origin: str, pickled: bytes) -> Any:
    from obstore import store

    options = pickle.loads(pickled)
    options["retry_config"] = _RETRIES | options.get("retry_config", {})
    options["client_options"] = _CLIENT | options.get("client_options", {})
    if origin.startswith("http"):
        return store.HTTPStore(origin, **options)
    names = [*options, *(name for name in os.environ if name.startswith("AWS_"))]
    if origin.startswith("s3") and ("profile" in options or not any(map(_GIVES_CREDENTIALS.search, names))):
        import boto3  # obstore itself knows no profiles and no single sign-on
        from obstore.auth.boto3 import Boto3CredentialProvider

        session = boto3.Session(profile_name=options.pop("profile", None))
        if not session.get_credentials():
            raise ValueError('No AWS credentials were found. For a public bucket, pass {"skip_signature": True}')
        options["credential_provider"] = Boto3CredentialProvider(session)
    return store.from_url(origin, **options)


def _described(error: BaseException, place: Place) -> tuple[int | None, str]:
    """An errno and a text. A storage's reply may quote the request, keys and all, so little of it is kept."""
    if isinstance(place, str):
        return getattr(error, "errno", None) or errno.EINVAL, getattr(error, "strerror", None) or str(error)
    kind, text = type(error).__name__, str(error)
    code = re.search(r"<Code>(\w+)<", text)
    brief = re.sub(r"https?://\S+", "the server", re.split(r"[\n<]", text)[0]).rstrip(" :.")
    try:
        secrets = list(_secrets(pickle.loads(place[1])))
    except Exception as cause:
        return None, f"storage_options cannot be loaded in the process that reads files ({type(cause).__name__})"
    for secret in secrets:
        brief = brief.replace(secret, "...")
    # A listing's errors are all of one kind.
    status = re.search(r"status code: (\d+)", brief) if "list request" in brief else None
    if code and code[1] == "NoSuchBucket":
        return errno.ENOENT, "No such bucket (NoSuchBucket). Check its name and the endpoint for"
    if "kind: Connect," in text:
        return errno.EIO, "Cannot connect to the server. Check that it runs, the network, and the endpoint for"
    if missing := next((name for words, name in _HALVES_OF_A_KEY.items() if words in brief), None):
        return None, f"Half of the key is missing. Set AWS_{missing.upper()}, or {missing} in storage_options"
    if kind == "FileNotFoundError" or (status and status[1] == "404"):
        return errno.ENOENT, f"No such object ({code[1]})" if code else "No such object"
    if kind == "AlreadyExistsError":
        return errno.EEXIST, "The object exists"
    if kind in ("PermissionDeniedError", "UnauthenticatedError") or (status and status[1] in ("401", "403")):
        return errno.EACCES, f"Access is denied{f' ({code[1]})' if code else ''}. Check the credentials for"
    if isinstance(error, ImportError):
        return None, f'{brief}. Run: pip install "runflat[remote]"'
    if kind in ("UnknownConfigurationKeyError", "ValueError", "TypeError", "ProfileNotFound"):
        return None, f"{brief}. Check the URL and storage_options, which has obstore's names, such as access_key_id"
    return errno.EIO, f"{brief} ({code[1]})" if code else brief


def _secrets(options: Any, is_secret: bool = False) -> Iterator[str]:
    if isinstance(options, dict):
        for name, value in options.items():
            yield from _secrets(value, is_secret or bool(_IS_SECRET.search(name)))
    elif is_secret and isinstance(options, str) and options:
        yield options


def _answer(requests: "queue.SimpleQueue[Any]", replies: "queue.SimpleQueue[Any]") -> None:
    while True:
        number, operation, arguments = requests.get()
        try:
            error, (value, data) = None, globals()[operation](*arguments)
        except BaseException as cause:  # as a panic in Rust is
            error, value, data = _described(cause, arguments[0]), None, b""
        replies.put((pickle.dumps((number, error, value)), data))
        del data


def _send(link: socket.socket, replies: "queue.SimpleQueue[Any]") -> None:
    """In a thread of its own, so that reads go on while the worker is busy."""
    try:
        while True:
            message, data = replies.get()
            link.sendall(HEADER.pack(len(message), len(data)) + message)
            link.sendall(data)
    finally:
        os._exit(0)


def _serve(link: socket.socket) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_send, args=(link, replies)).start()
    incoming, threads = link.makefile("rb"), 0
    while True:
        for request in pickle.load(incoming):
            requests.put(request)
            if threads < CONCURRENT_READS:
                threading.Thread(target=_answer, args=(requests, replies)).start()
                threads += 1


if __name__ == "__main__":
    sys.path[:] = sys.argv[2:]
    try:
        _serve(socket.socket(fileno=int(sys.argv[1])))
    finally:
        os._exit(0)  # whatever its threads are waiting for
