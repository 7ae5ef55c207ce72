"""Real models train through the real frameworks, on data with a sample that segfaults."""

import contextlib
import json
import socket
import textwrap

import pytest
from trainers import finish, python

pytestmark = pytest.mark.slow

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
GOOD = [index for index in range(24) if index != 5]
PRELUDE = """
import json, sys, torch
from faulty import Numbered, segfault
from runflat.interop.torch import DataLoader

torch.manual_seed(0)
data, net = Numbered(24, {5: segfault}, shape=(3,)), torch.nn.Linear(3, 1)
before, epochs = net.weight.clone(), []

def loss_of(model, batch):
    epochs[-1].append(batch["index"].tolist())
    return model(batch["x"] / 24).square().mean()

def report(loader, **more):
    assert not torch.equal(before, net.weight)
    print(json.dumps({"epochs": epochs, "lost": [[each.index, each.kind] for each in loader.quarantine], **more}))
"""


def train(code, folder, ranks=1):
    script = folder / "train.py"
    script.write_text(PRELUDE + textwrap.dedent(code))
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    group |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
    with contextlib.ExitStack() as stack:
        places = [group | {"RANK": str(rank), "LOCAL_RANK": str(rank)} if ranks > 1 else {} for rank in range(ranks)]
        processes = [stack.enter_context(python(script, folder, **OFFLINE, **place)) for place in places]
        return [json.loads(finish(process)[0].splitlines()[-1]) for process in processes]


def flat(batches):
    return [index for batch in batches for index in batch]


def assert_sharded(reports, steps):
    for left, right in zip(*(report["epochs"] for report in reports), strict=True):
        assert len(left) == len(right) == steps
        assert not set(flat(left)) & set(flat(right))
        assert sorted(set(flat(left + right))) == GOOD
    assert reports[0]["epochs"][0] != reports[0]["epochs"][1]
    assert {tuple(each) for report in reports for each in report["lost"]} == {(5, "crash")}


def test_pytorch(tmp_path):
    pytest.importorskip("torch")
    code = """
    loader, optimizer = DataLoader(data, 4, shuffle=True), torch.optim.SGD(net.parameters(), 0.1)
    for _ in range(2):
        epochs.append([])
        for batch in loader:
            optimizer.zero_grad()
            loss_of(net, batch).backward()
            optimizer.step()
    report(loader)
    """
    (report,) = train(code, tmp_path)
    assert [sorted(flat(epoch)) for epoch in report["epochs"]] == [GOOD, GOOD]
    assert report["lost"] == [[5, "crash"]]


def test_lightning_with_two_ranks(tmp_path):
    pytest.importorskip("lightning")
    code = """
    import lightning
    from lightning.pytorch.plugins.environments import LightningEnvironment

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = net

        def on_train_epoch_start(self):
            epochs.append([])

        def training_step(self, batch):
            assert batch["marked"].all()
            return loss_of(self.net, batch)

        def val_dataloader(self):  # Lightning rebuilds a loader from a hook in another way
            return DataLoader(Numbered(8), 2, num_workers=0, transform=mark)

        def validation_step(self, batch):
            validated.extend(batch["index"][batch["marked"]].tolist())

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    mark, validated = lambda sample: sample | {"marked": True}, []
    loader = DataLoader(data, 1, shuffle=True, transform=mark)
    lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", plugins=LightningEnvironment(), max_epochs=2, logger=False,
        enable_checkpointing=False, enable_progress_bar=False, num_sanity_val_steps=0, default_root_dir=sys.argv[1],
    ).fit(Model(), loader)
    report(loader, validated=validated)
    """
    reports = train(code, tmp_path, ranks=2)
    assert_sharded(reports, steps=12)
    assert [report["validated"] for report in reports] == [[0, 2, 4, 6] * 2, [1, 3, 5, 7] * 2]


def test_accelerate_with_two_ranks(tmp_path):
    pytest.importorskip("accelerate")
    code = """
    loader = DataLoader(data, 1, shuffle=True, on_error="skip")
    import accelerate  # after the loader was built, which must not matter

    accelerator = accelerate.Accelerator(cpu=True)
    model, optimizer, prepared = accelerator.prepare(net, torch.optim.SGD(net.parameters(), 0.1), loader)
    for _ in range(2):
        epochs.append([])
        for batch in prepared:
            optimizer.zero_grad()
            accelerator.backward(loss_of(model, batch))
            optimizer.step()
    assert [len(list(accelerator.skip_first_batches(prepared, count))) for count in (2, 12)] == [10, 0]

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(range(8))

    def prepare(dataset, **options):
        return accelerator.prepare(DataLoader(dataset, 2, num_workers=0, **options))

    streamed = torch.cat(list(prepare(Stream(), transform=lambda item: -item))).tolist()
    noise = torch.cat(list(prepare(range(4), transform=lambda item: torch.rand(()), seed=0))).tolist()
    gathered = [len(accelerator.gather(batch)) for batch in prepare([0, None, 2, 3])]
    assert type(accelerator.prepare(torch.utils.data.DataLoader([1])).base_dataloader) is torch.utils.data.DataLoader
    report(loader, streamed=streamed, noise=noise, gathered=gathered)
    accelerator.end_training()
    """
    left, right = reports = train(code, tmp_path, ranks=2)
    assert_sharded(reports, steps=12)
    assert (left["streamed"], right["streamed"]) == ([0, -1, -4, -5], [-2, -3, -6, -7])
    assert not set(left["noise"]) & set(right["noise"])
    assert left["gathered"] == [4]


def test_hugging_face_trainer(tmp_path):
    pytest.importorskip("transformers")
    code = """
    from transformers import TrainingArguments
    from runflat import SampleError
    from runflat.interop.torch.huggingface import Trainer

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = net

        def forward(self, x, index, return_loss=True):
            return {"loss": loss_of(self.net, {"x": x, "index": index})}

    arguments = TrainingArguments(
        sys.argv[1], per_device_train_batch_size=4, num_train_epochs=2, learning_rate=0.1, save_steps=8,
        use_cpu=True, report_to=[], disable_tqdm=True,
    )
    trainer = Trainer(Model(), arguments, train_dataset=data, loader_options={"max_failures": 1})
    for checkpoint in (None, f"{sys.argv[1]}/checkpoint-8"):
        epochs.append([])
        trainer.train(checkpoint)

    epochs.append([])
    trainer.loader_options["num_workers"] = 0
    samples = [None if index == 2 else data[index] for index in range(4)]
    trainer.evaluate(samples)
    try:
        trainer.predict(samples)
    except SampleError:
        report(trainer.loaders["train"])
    """
    (report,) = train(code, tmp_path)
    whole, resumed, evaluated = report["epochs"]
    assert sorted(flat(whole[:6])) == sorted(flat(whole[6:])) == GOOD
    assert resumed == whole[8:]
    assert evaluated == [[0, 1, 3]]
    assert report["lost"] == [[5, "crash"]]
