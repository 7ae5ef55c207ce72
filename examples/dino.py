"""Trains a tiny network on DINO's ten crops of each photo, without labels. The folder has the photos in subfolders."""

import argparse
import copy
import itertools
from typing import Any

import torch
from torch import nn

from runflat import DataLoader
from runflat import transforms as T
from runflat.sources import ImageFolder

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--size", type=int, default=224, help="of the two large crops")
options = parser.parse_args()


def view(size: int, scale: tuple[float, float], blur: float, solarize: float = 0) -> list[Any]:
    return [
        T.RandomResizedCrop(size, scale, interpolation="bicubic"),
        T.RandomHorizontalFlip(),
        T.RandomApply(T.ColorJitter(0.4, 0.4, 0.2, 0.1), p=0.8),
        T.RandomGrayscale(0.2),
        T.RandomApply(T.GaussianBlur(sigma=(0.1, 2.0)), p=blur),
        T.RandomSolarize(128, p=solarize),
    ]


large = [view(options.size, (0.4, 1), blur=1), view(options.size, (0.4, 1), blur=0.1, solarize=0.2)]
small = [view(options.size * 3 // 7, (0.05, 0.4), blur=0.5)] * 8
steps = [T.Decode(), T.Views(large + small), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), T.ToCHW()]
loader = DataLoader(ImageFolder(options.folder), 16, shuffle=True, drop_last=True, transform=steps, output="torch")

student = nn.Sequential(nn.Conv2d(3, 64, 8, 4), nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 256))
teacher, centre = copy.deepcopy(student).requires_grad_(False), torch.zeros(256)
optimizer = torch.optim.AdamW(student.parameters(), 5e-4)
endless = itertools.chain.from_iterable(itertools.repeat(loader))
for step, batch in enumerate(itertools.islice(endless, options.steps)):
    views = batch["image"]  # ten tensors. The teacher sees the large two, and the student learns to agree from the rest
    taught = torch.stack([teacher(each) for each in views[:2]])
    targets, guesses = ((taught - centre) / 0.04).softmax(-1), [student(each) / 0.1 for each in views]
    pairs = [(guess, targets[t]) for t in range(2) for s, guess in enumerate(guesses) if s != t]
    loss = torch.stack([nn.functional.cross_entropy(*pair) for pair in pairs]).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    centre.lerp_(taught.mean((0, 1)), 0.1)
    for follower, leader in zip(teacher.parameters(), student.parameters(), strict=True):
        follower.lerp_(leader.detach(), 0.004)
    print(f"step {step}: loss {loss.item():.3f}")
