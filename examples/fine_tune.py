"""Fine-tunes a ResNet-18 on a folder with one subfolder for each class. Run it again, and it resumes."""

import argparse
from pathlib import Path

import torch
import torchvision

from runflat import DataLoader
from runflat import transforms as T
from runflat.sources import ImageFolder, split

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--size", type=int, default=224)
parser.add_argument("--checkpoint", type=Path, default="checkpoint.pt")
parser.add_argument("--from-scratch", action="store_true", help="do not download ImageNet weights")
options = parser.parse_args()

train, val = split(ImageFolder(options.folder), [0.8, 0.2], seed=0)
finish = [T.Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)), T.ToCHW()]
train_steps = [T.Decode(), T.RandomResizedCrop(options.size), T.RandomHorizontalFlip(), *finish]
val_steps = [T.Decode(), T.Resize(options.size * 8 // 7), T.CenterCrop(options.size), *finish]
train_loader = DataLoader(train, 16, shuffle=True, drop_last=True, seed=0, transform=train_steps, output="torch")
val_loader = DataLoader(val, 16, transform=val_steps, output="torch")

torch.manual_seed(0)
model = torchvision.models.resnet18(weights=None if options.from_scratch else "DEFAULT")
model.fc = torch.nn.Linear(model.fc.in_features, len(train.classes))
optimizer = torch.optim.SGD(model.parameters(), 0.003, momentum=0.9)
parts = {"model": model, "optimizer": optimizer, "loader": train_loader}


def save() -> None:
    """At any step: the loader's state is its place in the epoch."""
    partial = options.checkpoint.with_suffix(".partial")
    torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
    partial.replace(options.checkpoint)


if options.checkpoint.exists():
    for name, state in torch.load(options.checkpoint).items():
        parts[name].load_state_dict(state)

for epoch in range(train_loader.epoch, options.epochs):
    model.train()
    for step, batch in enumerate(train_loader, 1):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"]).backward()
        optimizer.step()
        if step % 100 == 0:
            save()
    model.eval()
    with torch.no_grad():
        right = sum(int((model(batch["image"]).argmax(1) == batch["label"]).sum()) for batch in val_loader)
    print(f"epoch {epoch}: {right} of {val_loader.stats().delivered} right")
    save()
