"""Lightning, which starts the ranks itself. Arguments: the index of the sample that crashes, and the ranks."""

import ctypes
import sys

import lightning
import torch


class Points(torch.utils.data.Dataset):
    def __init__(self, bad):
        self.bad = bad

    def __len__(self):
        return 16

    def key(self, index):
        return f"point {index}"

    def __getitem__(self, index):
        if index == self.bad:
            ctypes.string_at(0)
        return torch.rand(2)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch):
        return self.layer(batch).square().mean()

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)

    def on_train_epoch_start(self):
        self.start = self.global_step

    def on_train_epoch_end(self):
        self.print(f"trained epoch {self.current_epoch} in {self.global_step - self.start} steps")


if __name__ == "__main__":
    bad, ranks = map(int, sys.argv[1:])
    lightning.seed_everything(0, workers=True)
    trainer = lightning.Trainer(accelerator="cpu", devices=ranks, max_epochs=2, logger=False, enable_progress_bar=False)
    trainer.fit(
        Model(),
        torch.utils.data.DataLoader(Points(bad), 4 // ranks, shuffle=True, num_workers=2 // ranks),
        torch.utils.data.DataLoader(Points(None), 4, num_workers=1),
    )
