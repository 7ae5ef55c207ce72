"""The Hugging Face Trainer, on texts of many lengths. Argument: the index of the sample that crashes."""

import ctypes
import sys

import torch
import transformers


class Texts(torch.utils.data.Dataset):
    def __init__(self, bad):
        self.bad = bad

    def __len__(self):
        return 16

    def __getitem__(self, index):
        if index == self.bad:
            ctypes.string_at(0)
        return {"input_ids": torch.randint(1, 32, (index + 2,)), "labels": index % 2}


def pad(samples):
    ids = torch.nn.utils.rnn.pad_sequence([sample["input_ids"] for sample in samples], batch_first=True)
    return {"input_ids": ids, "attention_mask": ids > 0, "labels": torch.tensor([each["labels"] for each in samples])}


class Progress(transformers.TrainerCallback):
    def on_epoch_begin(self, args, state, control, **_):
        self.epoch, self.start = round(state.epoch), state.global_step

    def on_epoch_end(self, args, state, control, **_):
        print(f"trained epoch {self.epoch} in {state.global_step - self.start} steps")


if __name__ == "__main__":
    config = transformers.BertConfig(
        vocab_size=32, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    arguments = transformers.TrainingArguments(
        "runs",
        num_train_epochs=2,
        per_device_train_batch_size=4,
        dataloader_num_workers=2,
        use_cpu=True,
        report_to=[],
        save_strategy="no",
        disable_tqdm=True,
    )
    model = transformers.BertForSequenceClassification(config)
    transformers.Trainer(model, arguments, pad, Texts(int(sys.argv[1])), callbacks=[Progress()]).train()
