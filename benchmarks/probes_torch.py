"""A dataset whose module imports torch, as most users' do, so that every worker needs torch too."""

from typing import Any

import torch

import probes


class Stamped(probes.Stamped):
    def __getitem__(self, index: int) -> dict[str, Any]:
        sample = super().__getitem__(index)
        return {**sample, "label": torch.tensor(sample["label"])}
