"""PyTorch's DataLoader, on runflat.

For the Hugging Face Trainer, see `runflat.interop.torch.huggingface`.
"""

from torch.utils.data import default_collate, get_worker_info

from runflat.interop.torch.data_loader import DataLoader
from runflat.interop.torch.patching import patch

__all__ = ["DataLoader", "default_collate", "get_worker_info", "patch"]
