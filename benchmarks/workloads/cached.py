"""The ImageNet recipe with runflat's cache in memory. Run it with `--epochs 10`.

Compare the whole run with the peers that read files, and the steady state with those that are given decoded images,
whose decoding is not timed.
"""

from dataclasses import replace
from functools import partial

from photos import Photos
from recipe import opencv
from workloads import Loader, Workload, imagenet

FASTEST_FROM_FILES = ("grain-opencv", "grain-antialiased", "tf.data", "turboloader")


def prepare(photos: Photos) -> Workload:
    from_files = imagenet.prepare(photos)
    loaders = {
        "runflat": replace(from_files.loaders["runflat"], build=partial(imagenet.with_runflat, cache="memory")),
        "grain-decoded": Loader(opencv.with_grain, photos.folder, ("grain", "cv2"), preload=opencv.decode_all),
        "grain-decoded-antialiased": replace(
            from_files.loaders["grain-antialiased"], data=photos.folder, preload=opencv.decode_all
        ),
        "pytorch-decoded": Loader(opencv.with_pytorch, photos.folder, ("torch", "cv2"), preload=opencv.decode_all),
        **{name: from_files.loaders[name] for name in FASTEST_FROM_FILES},
    }
    return replace(from_files, title=f'{from_files.title}, with cache="memory"', loaders=loaders)
