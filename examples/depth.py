"""Trains a small network to estimate depth, on a folder with rgb/ and depth/, whose 16-bit PNGs hold millimetres."""

import argparse
from pathlib import Path

import torch
from torch import nn

from runflat import DataLoader
from runflat import transforms as T
from runflat.sources import Paired

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--size", type=int, default=256)
options = parser.parse_args()

steps = [
    T.Fields(depth="map"),
    T.Decode(),
    # No resize: interpolation would blend the zeros, where the sensor measured nothing, into their neighbours.
    T.RandomCrop(options.size, pad_if_needed=True),
    T.RandomHorizontalFlip(),
    T.ColorJitter(0.2, 0.2, 0.2),
    T.Normalize(mean=0.45, std=0.22),
    T.ToCHW(),
]
dataset = Paired(image=options.folder / "rgb", depth=options.folder / "depth")
loader = DataLoader(dataset, 8, shuffle=True, transform=steps, output="torch")

model = nn.Sequential(nn.Conv2d(3, 32, 5, padding=2), nn.ReLU(), nn.Conv2d(32, 1, 5, padding=2))
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
for epoch in range(options.epochs):
    errors = []
    for batch in loader:
        metres = batch["depth"].float() / 1000
        loss = (model(batch["image"])[:, 0] - metres)[metres > 0].abs().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        errors.append(loss.item())
    print(f"epoch {epoch}: mean error in metres {sum(errors) / len(errors):.3f}")
