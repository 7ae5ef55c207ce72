"""The ImageNet recipe with 1% of the files bad. Only runflat runs it: the peers stop at the first one."""

from dataclasses import replace

from photos import Photos, copy_into_classes
from workloads import Workload, imagenet

ONE_IN = 100
HOLE_BYTES = 2048


def prepare(photos: Photos) -> Workload:
    files = list(photos.epoch)
    bad_positions = range(ONE_IN // 2, len(files), ONE_IN)
    damages = (_empty, _html, _cut_short, _hole_in_scan)
    for count, position in enumerate(bad_positions):
        damaged = photos.scratch / f"damaged-{position}.jpg"
        damaged.write_bytes(damages[count % len(damages)](files[position].read_bytes()))
        files[position] = damaged
    folder = copy_into_classes(files, photos.scratch / "unreadable")

    workload = imagenet.prepare(photos)
    clean = workload.loaders["runflat"]
    return replace(
        workload,
        title=f"imagenet with {len(bad_positions)} bad files; the ratio is the share of the clean speed",
        # The clean run is repeated here, so that the two are measured back to back.
        loaders={"runflat": replace(clean, data=folder, may_lose=len(bad_positions)), "runflat-clean": clean},
    )


def _empty(jpeg: bytes) -> bytes:
    return b""


def _html(jpeg: bytes) -> bytes:
    return b"<!DOCTYPE html><html><body><h1>404 Not Found</h1></body></html>"


def _cut_short(jpeg: bytes) -> bytes:
    return jpeg[: _middle_of_scan(jpeg)]


def _hole_in_scan(jpeg: bytes) -> bytes:
    start = _middle_of_scan(jpeg)
    return jpeg[:start] + jpeg[start + HOLE_BYTES :]


def _middle_of_scan(jpeg: bytes) -> int:
    # The last start-of-scan marker, since an embedded thumbnail has one of its own.
    return (jpeg.rfind(b"\xff\xda") + len(jpeg)) // 2
