"""Small pictures of samples that failed. They are made in workers, since these are the files that break decoders."""

import base64
import contextlib
import io
import os
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from PIL import Image, ImageFile

from runflat.failures.failure import Failure
from runflat.log import quiet
from runflat.reports.drawing import Scene, draw
from runflat.sampling.sharding import default_workers
from runflat.sources import TarShards, paths
from runflat.sources.storage import Storage
from runflat.storage.urls import is_url
from runflat.transforms.codecs import formats, readers
from runflat.transforms.codecs.pixels import upright
from runflat.transforms.codecs.raster import Conversion, Raster
from runflat.workers import CLEAN_START_METHOD, Outbox, Pool, Progress, Reply, Snapshot
from runflat.workers.job import Handler

SIDE = 240
_SECONDS = 5
_MAX_BYTES = 256 << 20


def thumbnails(failures: Sequence[Failure]) -> dict[int, str]:
    """Data URLs by position, for those that have something to show."""
    with paths.opening() as storage:
        wanted = {n: (each.key, each.boxes) for n, each in enumerate(failures) if each.key and _can_show(each.key)}
    with contextlib.closing(Pool(default_workers(), _SECONDS, CLEAN_START_METHOD)) as pool:
        snapshot = Snapshot.take(_Thumbnails(storage))
        running = {pool.submit(snapshot, request): number for number, request in wanted.items()}
        found = {}
        while running:
            for ticket in pool.wait(running):
                number = running.pop(ticket)
                if isinstance(ticket.outcome, Reply) and (url := ticket.outcome.open()):
                    found[number] = url
    return found


class _Thumbnails:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def start(self, worker: int | None) -> Handler:
        return self._run

    def preparation(self) -> Callable[[], object]:
        return object

    def parts(self) -> dict[str, object]:
        return {}

    def _run(self, request: tuple[str, list[list[float | str]]], outbox: Outbox, progress: Progress) -> None:
        try:
            outbox.pack(_thumbnail(_content(request[0], self._storage), *request))
        except Exception:  # there is nothing to show
            outbox.pack(None)


def _can_show(key: str) -> bool:
    """A URL must lie under a place that the user has named."""
    if is_url(key):
        return not paths.refusal(key)
    with contextlib.suppress(OSError, ValueError):
        return bool(_file_of(key)) or paths.is_file(paths.absolute(key))  # as in a zip file
    return False


def _file_of(key: str) -> str | None:
    """The image, or the shard that holds it."""
    shard, suffix, _ = key.partition(".tar:")
    return next(filter(os.path.isfile, (key, shard + suffix[:-1])), None)


def _thumbnail(data: bytes, key: str, boxes: list[list[float | str]]) -> str:
    warnings.simplefilter("ignore")
    raster, longest = _read(data, key)
    if raster.values.shape[2] - raster.has_alpha not in (1, 3):
        raster = raster._replace(values=raster.values[:, :, :1], has_alpha=False)
    own_range = None
    if raster.white != 255:  # whatever scale the run used, this one shows what there is
        finite = raster.values[np.isfinite(raster.values)]
        own_range = float(finite.min()), float(finite.max()) + 1e-6
    pixels = upright(Conversion(value_range=own_range)(raster, key), raster.orientation)
    scale = max(pixels.shape[:2]) / longest
    corners = [[float(value) * scale for value in box[:4]] for box in boxes]
    picture = draw(Scene(Image.fromarray(pixels), boxes=corners, names=[str(box[4]) for box in boxes]), SIDE)
    picture.save(file := io.BytesIO(), "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def _read(data: bytes, key: str) -> tuple[Raster, int]:
    """The image, which may be reduced, and its longer side at full size."""
    ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = True, None  # what is left of a cut file is the point
    if (image := formats.open_image(data)) is None:
        raster = readers.read(data, key, formats.MAX_PIXELS)
        return raster, max(raster.values.shape[:2])
    formats.check_size(key, image.height, image.width, formats.MAX_PIXELS)
    longest = max(image.size)
    image.draft("RGB", (SIDE, SIDE))
    image.load()
    return formats.from_pillow(image), longest


def _content(key: str, storage: Storage) -> bytes:
    if is_url(key) or storage.member(key):
        return storage.read(key)
    if (path := _file_of(key) or key) == key:
        with open(path, "rb") as file:
            return file.read(_MAX_BYTES)
    shard, indices = _shard(path)
    return bytes(shard[indices[key]]["image"])


@lru_cache(maxsize=4)
def _shard(path: str) -> tuple[TarShards, dict[str, int]]:
    with quiet():
        shard = TarShards(path, label=False)
    return shard, {shard.key(index): index for index in range(len(shard))}
