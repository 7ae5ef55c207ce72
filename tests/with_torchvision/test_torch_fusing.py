"""ToTensor and Normalize in one pass. Fused or not, the bytes are torchvision's."""

import numpy as np
import torch
from PIL import Image
from torchvision import transforms as T

from runflat.interop.torch import DataLoader


class Pictures:
    def __init__(self, transform):
        pixels = np.random.default_rng(0).integers(0, 256, (4, 37, 53, 3), np.uint8)
        self.images = [*map(Image.fromarray, pixels[:3]), pixels[3]]  # the array is not for the table
        self.transform = transform

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(self.images[index]), len(self.transform.transforms), type(self.transform).__module__


def test_fused_steps_give_the_same_bytes():
    mean, std = (0.485, 0.456, 0.406), [0.229, 0.224, 0.225]
    for rest in ([T.Normalize(mean, std), T.CenterCrop(30)], [T.Normalize(0.5, 0.2)], [T.Normalize([0.5], [2])], []):
        dataset = Pictures(T.Compose([T.ToTensor(), *rest]))
        with DataLoader(dataset, 4, num_workers=1, start_method="fork") as loader:
            ((images, lengths, modules),) = loader
        ((expected, expected_lengths, _),) = torch.utils.data.DataLoader(dataset, 4)
        assert images.numpy().tobytes() == expected.numpy().tobytes()
        assert torch.equal(lengths, expected_lengths)
        assert modules[0].startswith("runflat")
        assert type(dataset.transform) is T.Compose
