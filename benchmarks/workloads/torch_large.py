"""Large samples through the PyTorch adapter: decoded images, as a torchvision dataset holds them in memory."""

from photos import Photos
from workloads import Workload
from workloads.torch_imagenet import both_loaders
from workloads.torch_small import cifar

SAMPLES, BATCH_SIZE, SIDE = 1024, 64, 224


def prepare(photos: Photos) -> Workload:
    return Workload(
        title="decoded 224 x 224 images with ToTensor, through runflat.interop.torch",
        samples=SAMPLES,
        batch_size=BATCH_SIZE,
        shape=(3, SIDE, SIDE),
        dtype="float32",
        loaders=both_loaders(cifar, (SAMPLES, SIDE), BATCH_SIZE),
    )
