"""MONAI's Dataset, transforms and DataLoader. Argument: the index of the sample that crashes."""

import ctypes
import sys

import numpy as np
import torch
from monai import transforms
from monai.data import DataLoader, Dataset, MetaTensor
from monai.losses import DiceLoss
from monai.networks.nets import UNet


class Check(transforms.Transform):
    def __call__(self, sample):
        if sample["bad"]:
            ctypes.string_at(0)
        return sample


def main():
    files = [{"image": f"{n}.npy", "label": f"{n}-label.npy", "bad": n == int(sys.argv[1])} for n in range(16)]
    for each in files:
        np.save(each["image"], volume := np.random.rand(12, 12, 12))
        np.save(each["label"], (volume > 0.5).astype(np.uint8))
    keys = ["image", "label"]
    steps = [
        transforms.LoadImaged(keys),
        Check(),
        transforms.EnsureChannelFirstd(keys, channel_dim="no_channel"),
        transforms.ScaleIntensityd("image"),
        transforms.RandCropByPosNegLabeld(keys, "label", spatial_size=(8, 8, 8), num_samples=2),
        transforms.RandFlipd(keys, prob=0.5),
    ]
    loader = DataLoader(Dataset(files, transforms.Compose(steps)), batch_size=4, shuffle=True, num_workers=2)
    model = UNet(spatial_dims=3, in_channels=1, out_channels=1, channels=(2, 4), strides=(2,))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for epoch in range(2):
        count = 0
        for batch in loader:
            assert isinstance(batch["image"], MetaTensor)
            assert len(batch["image"].meta["filename_or_obj"]) == len(batch["image"])
            optimizer.zero_grad()
            DiceLoss(sigmoid=True)(model(batch["image"]), batch["label"]).backward()
            optimizer.step()
            count += 1
        print(f"trained epoch {epoch} in {count} steps")


if __name__ == "__main__":
    main()
