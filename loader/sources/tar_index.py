"""The listing of each tar shard: the one that was kept, or else that of a scan, which is then kept."""

import hashlib
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass

from runflat.log import logger
from runflat.sources.files import PathLike, progress
from runflat.sources.patterns import located, what_to_check
from runflat.sources.tar_index_folder import CLAIM_SECONDS, IndexFolder
from runflat.sources.tar_remote import RemoteShard
from runflat.sources.tar_scan import Listing, scan
from runflat.storage import objects
from runflat.storage.parts import NO_VERSION, Stamp
from runflat.storage.urls import Url
from runflat.transforms.kept_files import lasting_name

MISSING = "does not exist"
_LOOKUPS, _REMOTE_SCANS = 64, 8  # at once
_POLL_SECONDS = 0.5


@dataclass
class _Shard:
    file: str
    stamp: Stamp = (0, "")
    name: str = ""  # of its index
    indexed_as: Sequence[object] = ()  # what shows that the index is of the shard as it is now
    listing: Listing | None = None


def index_shards(files: Sequence[str], index_dir: PathLike | None) -> list[tuple[Stamp, Listing]]:
    """Only a missing shard counts as lost. Other trouble may pass, or meet one rank alone, so it is raised."""
    indexer = _Indexer(IndexFolder(located(_cache_folder() if index_dir is None else index_dir)))
    shards = [_Shard(file) for file in files]
    for _ in progress(indexer.run(shards), "shards"):
        pass
    if not any(shard.name for shard in shards):
        raise FileNotFoundError(f"No shard exists, such as {files[0]}. {what_to_check(files[0])}")
    if indexer.folder.write_error:
        logger.warning(
            "runflat: the shards' index cannot be kept (%s), so the next run will scan them again. "
            "Give an index_dir= that can be written.",
            indexer.folder.write_error,
        )
    return [(shard.stamp, shard.listing) for shard in shards if shard.listing]


class _Indexer:
    def __init__(self, folder: IndexFolder) -> None:
        self.folder = folder
        self._is_over = threading.Event()

    def run(self, shards: list[_Shard]) -> Iterator[_Shard]:
        """Gives each shard once it has its listing."""
        yield from self._each(self._look_up, shards, _LOOKUPS)
        # Ranks that start together each take another order, and so find most of the work done by the others.
        rest = [shard for shard in random.Random().sample(shards, len(shards)) if not shard.listing]
        for shard in rest:
            if not isinstance(shard.file, Url):  # threads would only contend for the interpreter
                self._scan_local(shard)
                yield shard
        while rest := [shard for shard in rest if not shard.listing]:
            yield from self._each(self._scan_remote, rest, _REMOTE_SCANS)
            if not all(shard.listing for shard in rest):
                time.sleep(_POLL_SECONDS)

    def _each(self, work: Callable[[_Shard], None], shards: list[_Shard], threads: int) -> Iterator[_Shard]:
        pool = ThreadPoolExecutor(threads)
        try:
            yield from (shard for shard, _ in zip(shards, pool.map(work, shards), strict=True) if shard.listing)
        except BaseException:
            self._is_over.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def _look_up(self, shard: _Shard) -> None:
        try:
            if isinstance(shard.file, Url):
                shard.indexed_as = shard.stamp = objects.stat(shard.file)[1:]
                known_by = lasting_name(shard.file) + ascii(shard.stamp).encode()
            else:
                with open(shard.file, "rb") as file:  # a network file system may answer a plain stat from memory
                    status = os.fstat(file.fileno())
                shard.stamp = status.st_size, str(status.st_mtime_ns)
                # A copy over the shard can keep its size and its time of modification.
                shard.indexed_as = status.st_size, status.st_mtime_ns, status.st_ctime_ns
                known_by = os.fsencode(os.path.realpath(shard.file))
        except (FileNotFoundError, NotADirectoryError):
            shard.listing = Listing()
            shard.listing.lose(0, MISSING)
        else:
            shard.name = hashlib.sha256(known_by).hexdigest()[:32]
            self._load(shard)

    def _load(self, shard: _Shard) -> bool:
        shard.listing = self.folder.load(shard.name, shard.indexed_as)
        return shard.listing is not None

    def _scan_local(self, shard: _Shard) -> None:
        if not self._load(shard):
            with open(shard.file, "rb") as file:
                shard.listing = scan(file, shard.stamp[0])
            self.folder.save(shard.name, shard.indexed_as, shard.listing)

    def _scan_remote(self, shard: _Shard) -> None:
        """Unless another process is at it."""
        renewed = time.monotonic()

        def on_progress() -> None:
            nonlocal renewed
            if self._is_over.is_set():
                raise CancelledError
            if time.monotonic() - renewed > CLAIM_SECONDS / 6:
                self.folder.renew(shard.name)
                renewed = time.monotonic()

        assert isinstance(shard.file, Url)
        if self._load(shard) or not self.folder.claim(shard.name):
            return
        try:
            if not self._load(shard):  # the other may have finished just now
                shard.listing = scan(RemoteShard(shard.file, shard.stamp, on_progress), shard.stamp[0])
                if shard.stamp[1] != NO_VERSION:  # else nothing would show that the index is out of date
                    self.folder.save(shard.name, shard.indexed_as, shard.listing)
        finally:
            self.folder.release(shard.name)


def _cache_folder() -> str:
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or default, "runflat", "tar-indexes")
