"""The loader with its workers on a Ray cluster. See docs/ray.md."""

from runflat.interop.ray.data_loader import DataLoader

__all__ = ["DataLoader"]
