"""Datasets for the layouts that people keep on disk. Each gives dicts, and leaves decoding to `Decode`."""

from runflat.sources.image_folder import ImageFolder

__all__ = ["ImageFolder"]
