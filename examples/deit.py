"""Trains a tiny vision transformer with DeiT's augmentations, on a folder with one subfolder for each class."""

import argparse
import itertools

import torch
from torchvision.models import VisionTransformer

from runflat import DataLoader
from runflat import transforms as T
from runflat.sources import ImageFolder

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--size", type=int, default=224, help="a multiple of 16")
options = parser.parse_args()

dataset = ImageFolder(options.folder)
steps = [
    T.Decode(),
    T.RandomResizedCrop(options.size, interpolation="bicubic"),
    T.RandomHorizontalFlip(),
    # timm's "rand-m9-mstd0.5-inc1", which fills with the mean colour
    T.RandAugment(2, 9, operations="timm", magnitude_std=0.5, interpolation="bicubic", fill=(124, 116, 104)),
    T.Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    T.ToCHW(),
    T.RandomErasing(0.25, value="random"),
]
mix = T.RandomChoice(
    [T.MixUp(0.8, label_smoothing=0.1, per_batch=True), T.CutMix(1.0, label_smoothing=0.1, per_batch=True)]
)
loader = DataLoader(dataset, 16, shuffle=True, drop_last=True, transform=steps, batch_transform=mix, output="torch")

model = VisionTransformer(
    options.size, patch_size=16, num_layers=2, num_heads=3, hidden_dim=96, mlp_dim=384, num_classes=len(dataset.classes)
)
optimizer = torch.optim.AdamW(model.parameters(), 5e-4, weight_decay=0.05)
endless = itertools.chain.from_iterable(itertools.repeat(loader))
for step, batch in enumerate(itertools.islice(endless, options.steps)):
    loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])  # a weight for each class
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.3f}")
