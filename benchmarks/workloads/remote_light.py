"""As `remote`, but nginx sends the objects itself. That is closer to a server on another machine."""

from photos import Photos
from workloads import Workload, remote


def prepare(photos: Photos) -> Workload:
    return remote.prepare(photos, from_mirror=True)
