"""Refuses steps that cannot work with the loader's other settings."""

import os

from runflat import checks
from runflat.config import Config
from runflat.dataset import facts_of
from runflat.execution.steps import has_part
from runflat.sampling.buckets import Buckets
from runflat.transforms import ChainError, Decode
from runflat.transforms.check import check_chain
from runflat.transforms.compose import as_steps
from runflat.transforms.ops.resize import NO_BUCKET, ResizeToBucket


def check_steps(config: Config) -> None:
    steps, batch_steps = as_steps(config.transform), as_steps(config.batch_transform)
    buckets, cache = config.batch_sampler, config.cache
    check_chain(steps, facts_of(config.dataset), batch_steps)
    if has_part(steps + batch_steps, ResizeToBucket) and not (isinstance(buckets, Buckets) and buckets.sizes):
        raise ChainError(NO_BUCKET)
    if cache and cache.pixels and not has_part(steps, Decode):
        raise ValueError(
            "cache keeps what Decode decodes, but there is no Decode among the steps. Add it, or to keep only remote "
            "files, pass Cache(pixels=False)."
        )
    if cache and cache.folder and not os.path.isdir(cache.folder):
        checks.folder("a cache", cache.folder)  # one that exists may be read-only
