"""The loader with its workers on a Ray cluster."""

from runflat.interop.ray.data_loader import DataLoader

__all__ = ["DataLoader"]
