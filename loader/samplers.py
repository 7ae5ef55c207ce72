"""Samplers that take the loader's seed and epoch, work with `shard`, and resume without reading."""

from runflat.sampling.buckets import Buckets
from runflat.sampling.keys import aspect_ratios
from runflat.sampling.repeated import Repeated
from runflat.sampling.weighted import Balanced, Mixture, Weighted

__all__ = ["Balanced", "Buckets", "Mixture", "Repeated", "Weighted", "aspect_ratios"]
