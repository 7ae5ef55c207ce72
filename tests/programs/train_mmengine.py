"""mmengine's Runner. Argument: the index of the sample that crashes."""

import ctypes
import sys

import torch
from mmengine.dataset import BaseDataset
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.registry import TRANSFORMS
from mmengine.runner import Runner


class Points(BaseDataset):
    def load_data_list(self):
        return [{"number": number} for number in range(16)]


@TRANSFORMS.register_module()
class Load:
    def __init__(self, bad):
        self.bad = bad

    def __call__(self, results):
        if results["number"] == self.bad:
            ctypes.string_at(0)
        return {"inputs": torch.rand(2)}


class Model(BaseModel):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def forward(self, inputs, mode):
        return {"loss": self.layer(torch.stack(inputs)).square().mean()}


class Progress(Hook):
    def before_train_epoch(self, runner):
        self.start = runner.iter

    def after_train_epoch(self, runner):
        print(f"trained epoch {runner.epoch} in {runner.iter - self.start} steps")


if __name__ == "__main__":
    Runner(
        Model(),
        "work",
        train_dataloader={
            "dataset": Points(pipeline=[{"type": "Load", "bad": int(sys.argv[1])}]),
            "sampler": {"type": "DefaultSampler", "shuffle": True},
            "batch_size": 4,
            "num_workers": 2,
            "persistent_workers": True,
        },
        train_cfg={"by_epoch": True, "max_epochs": 2},
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.01}},
        custom_hooks=[Progress()],
        randomness={"seed": 0},
    ).train()
