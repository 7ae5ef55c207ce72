"""Makes a worker look to a dataset as one of PyTorch's does."""

import random
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageFile
from torch.utils.data._utils import collate, worker

from runflat.execution.job import Job
from runflat.interop.torch.collate import registered, stack_privately
from runflat.interop.torch.fusing import fuse_in
from runflat.seeds import derive
from runflat.workers import Segment


class Globals(NamedTuple):
    """What scripts set at their top, and count on forked workers to inherit."""

    load_truncated_images: bool
    max_image_pixels: int | None
    dtype: Any
    collate_functions: dict[Any, Any]

    @classmethod
    def take(cls) -> "Globals":
        return cls(ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS, torch.get_default_dtype(), registered())

    def apply(self) -> None:
        ImageFile.LOAD_TRUNCATED_IMAGES = self.load_truncated_images
        Image.MAX_IMAGE_PIXELS = self.max_image_pixels
        torch.set_default_dtype(self.dtype)
        collate.default_collate_fn_map.update({torch.Tensor: stack_privately} | self.collate_functions)


@dataclass(frozen=True, kw_only=True)
class TorchJob(Job):
    workers: int
    base_seed: Segment
    script: Globals

    def _prepare_worker(self, number: int) -> None:
        self.script.apply()
        seed = int.from_bytes(self.base_seed.mapping()[:8], "little") + number
        random.seed(seed)
        np.random.seed(derive(seed, 0) & 0xFFFFFFFF)
        torch.default_generator.manual_seed(seed)
        worker._worker_info = worker.WorkerInfo(id=number, num_workers=self.workers, seed=seed, dataset=self.dataset)
        super()._prepare_worker(number)
        fuse_in(self.dataset)
