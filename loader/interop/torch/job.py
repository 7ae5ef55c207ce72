"""Makes a worker look to a dataset as one of PyTorch's does."""

import random
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageFile
from torch.utils.data._utils import collate, worker
from torch.utils.data._utils.worker import _generate_state

from runflat.execution.job import Job
from runflat.interop.torch.collate import registered, stack_privately
from runflat.interop.torch.config import Unsized
from runflat.interop.torch.fusing import fuse_in


class Globals(NamedTuple):
    """What scripts set at their top. PyTorch's spawned workers run that again, and runflat's do not."""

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
    base_seed: int
    script: Globals

    def _prepare_worker(self, number: int) -> None:
        self.script.apply()
        seed = self.base_seed + number
        random.seed(seed)
        np.random.seed(_generate_state(self.base_seed, number))
        torch.default_generator.manual_seed(seed)
        dataset = self.dataset.wrapped[0] if isinstance(self.dataset, Unsized) else self.dataset
        worker._worker_info = worker.WorkerInfo(id=number, num_workers=self.workers, seed=seed, dataset=dataset)
        super()._prepare_worker(number)
        fuse_in(self.dataset)
