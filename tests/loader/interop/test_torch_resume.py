"""Real jobs that stop in the middle of an epoch, and end with the weights of one that did not."""

import contextlib
import os
import socket
import subprocess
import sys

import psutil
import pytest
from faulty import wait_until

pytestmark = pytest.mark.slow

JOB = """
import ctypes, json, os, pathlib, sys, time
import numpy as np, torch, torch.distributed as distributed
from runflat import DataLoader

class Points:
    def __len__(self):
        return 45

    def key(self, index):
        return f"point {index}"

    def __getitem__(self, index):
        if index == 17:
            ctypes.string_at(0)
        if index in (0, 1, 2, 3, 26):  # with 17, all are rank 0's, and its first batch is lost whole
            raise ValueError("a bad sample")
        return np.random.normal(index % 2, 1, 4).astype("float32"), index % 2

folder, pause_at = pathlib.Path(sys.argv[1]), int(sys.argv[2])
distributed.init_process_group("gloo")
rank = distributed.get_rank()
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
loader = DataLoader(Points(), 4, shard="auto", seed=0, num_workers=1, output="torch", quarantine_dir=folder)
steps = 0
if (folder / "checkpoint").exists():
    weights, state, steps = torch.load(folder / "checkpoint")
    model.load_state_dict(weights)
    loader.load_state_dict(state)
for epoch in range(loader.epoch, 3):
    for points, labels in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(points), labels).backward()
        optimizer.step()
        steps += 1
        if steps == pause_at:
            if rank == 0:
                torch.save((model.state_dict(), loader.state_dict(), steps), folder / "checkpoint")
            (folder / f"paused{rank}").touch()
            time.sleep(3600)
(folder / f"result{rank}").write_text(json.dumps([steps, [each.tolist() for each in model.parameters()]]))
distributed.barrier()
distributed.destroy_process_group()
"""


@contextlib.contextmanager
def torchrun(folder, pause_at=0):
    folder.mkdir(exist_ok=True)
    (folder / "job.py").write_text(JOB)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, folder / "job.py", folder, str(pause_at)]
    with subprocess.Popen(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}) as launcher:
        try:
            yield launcher
        finally:
            if launcher.poll() is None:
                ranks = psutil.Process(launcher.pid).children()
                launcher.kill()
                for rank in ranks:
                    rank.kill()


def test_two_ranks_killed_mid_epoch_end_with_the_same_weights(tmp_path):
    pytest.importorskip("torch")
    from runflat import read_quarantine

    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    with torchrun(unbroken) as launcher:
        assert launcher.wait() == 0
    with torchrun(broken, pause_at=8) as launcher:
        wait_until(lambda: len(list(broken.glob("paused*"))) == 2 or launcher.poll() is not None)
    assert not list(broken.glob("result*"))
    with torchrun(broken) as launcher:
        assert launcher.wait() == 0

    [result] = {(folder / f"result{rank}").read_text() for folder in (unbroken, broken) for rank in (0, 1)}
    assert result.startswith("[18, ")
    assert sorted(failure.index for failure in read_quarantine(broken)) == [0, 1, 2, 3, 17, 26]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stop", [2, 5, 7])
def test_lightnings_checkpoints_hold_the_loaders_place(tmp_path, stop):
    lightning = pytest.importorskip("lightning")
    import torch

    from runflat.interop.torch import DataLoader

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

        def training_step(self, batch):
            self.seen.append(batch.tolist())
            return self.weight * batch.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(checkpoint=None):
        saving = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        model, trainer = Model(), lightning.Trainer(max_epochs=3, accelerator="cpu", callbacks=[saving], **quiet)
        trainer.fit(model, DataLoader(range(20), 4, shuffle=True, seed=1, num_workers=0), ckpt_path=checkpoint)
        return model.seen

    unbroken = fit()
    assert len(unbroken) == 15
    assert fit(tmp_path / f"step={stop}.ckpt") == unbroken[stop:]


def test_the_adapter_resumes_a_pass_whose_seed_was_drawn():
    torch = pytest.importorskip("torch")
    from runflat.interop.torch import DataLoader

    first, second = (DataLoader(range(20), 4, shuffle=True, num_workers=0) for _ in range(2))
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert torch.equal(torch.cat(list(second)), torch.cat(list(batches)))


def test_the_adapter_keeps_a_drawn_seed_when_only_later_batches_had_come():
    torch = pytest.importorskip("torch")
    from runflat.interop.torch import DataLoader

    first, second = (DataLoader(range(20), 4, shuffle=True, num_workers=0) for _ in range(2))
    batches = iter(first)
    seen = [next(batches)]
    state = first.state_dict() | {"step": 0, "ahead": [1], "last_batch": []}  # as in_order=False can leave it
    seen += list(batches)[1:]
    second.load_state_dict(state)
    assert torch.equal(torch.cat(list(second)), torch.cat(seen))
