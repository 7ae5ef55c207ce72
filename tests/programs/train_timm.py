"""timm's create_loader. Arguments: the index of the sample that crashes, then optionally --multi-epochs."""

import ctypes
import sys

import timm
import torch
from PIL import Image
from timm.data import create_loader


class Squares(torch.utils.data.Dataset):
    transform = None  # create_loader sets it

    def __init__(self, bad):
        self.bad = bad

    def __len__(self):
        return 16

    def __getitem__(self, index):
        if index == self.bad:
            ctypes.string_at(0)
        return self.transform(Image.new("RGB", (48, 48), (index * 16, 0, 0))), index % 2


def main():
    loader = create_loader(
        Squares(int(sys.argv[1])),
        input_size=(3, 32, 32),
        batch_size=4,
        is_training=True,
        auto_augment="rand-m9-mstd0.5",
        num_workers=2,
        device=torch.device("cpu"),
        use_multi_epochs_loader="--multi-epochs" in sys.argv,
    )
    model = timm.create_model("test_resnet", num_classes=2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for epoch in range(2):
        steps = 0
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            steps += 1
        print(f"trained epoch {epoch} in {steps} steps")


if __name__ == "__main__":
    main()
