"""One training loop on three loaders: PyTorch's, the drop-in, and the native one."""

import argparse
from collections.abc import Iterable
from typing import Any

import torch
from torchvision import datasets, transforms

import runflat
import runflat.interop.torch
from runflat import transforms as T

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def torchvision_dataset(folder: str) -> Any:
    steps = [
        transforms.RandomResizedCrop(64),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
    ]
    return datasets.ImageFolder(folder, transforms.Compose(steps))


def pytorch(folder: str) -> Any:
    """The first bad file ends the run."""
    return torch.utils.data.DataLoader(torchvision_dataset(folder), batch_size=32, shuffle=True, num_workers=2)


def drop_in(folder: str) -> Any:
    """A bad file costs one sample."""
    return runflat.interop.torch.DataLoader(torchvision_dataset(folder), batch_size=32, shuffle=True, num_workers=2)


def native(folder: str) -> Any:
    """The dataset gives paths and runflat does the pixel work, which is where most of the speed comes from."""
    steps = [T.Decode(), T.RandomResizedCrop(64), T.RandomHorizontalFlip(), T.Normalize(MEAN, STD), T.ToCHW()]
    dataset = datasets.ImageFolder(folder, loader=str)
    return runflat.DataLoader(dataset, batch_size=32, shuffle=True, transform=steps, output="torch")


def train(loader: Iterable[Any], classes: int) -> None:
    layers = torch.nn.Conv2d(3, 16, 8, 8), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(16 * 8 * 8, classes)
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for epoch in range(2):
        seen = 0
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            seen += len(labels)
        print(f"epoch {epoch}: {seen} images")


if __name__ == "__main__":
    loaders = {make.__name__: make for make in (pytorch, drop_in, native)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="with one subfolder for each class")
    parser.add_argument("loader", choices=loaders)
    options = parser.parse_args()
    loader = loaders[options.loader](options.folder)
    train(loader, len(loader.dataset.classes))
