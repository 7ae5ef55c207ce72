"""The Hugging Face Trainer builds its own loaders, so here the changed import is the Trainer."""

from typing import Any

import transformers

from runflat.interop.torch.data_loader import DataLoader
from runflat.interop.torch.engine import EngineSlot
from runflat.interop.torch.patching import slot_of
from runflat.interop.torch.rebuilding import OptionsContext, rebuilt


class TrainerMixin:
    """Gives a Trainer loaders that one bad sample cannot stop: `class Mine(TrainerMixin, Seq2SeqTrainer)`.

    It takes the Trainer's arguments, and `loader_options`: a dict of `runflat.DataLoader`'s, such as `quarantine_dir`
    or `num_workers`. `dataloader_num_workers=0`, being the default, is taken as automatic.
    """

    def __init__(self, *arguments: Any, loader_options: dict[str, Any] | None = None, **keywords: Any) -> None:
        self.loader_options = dict(loader_options or {})
        self.loaders: dict[str, Any] = {}  # the latest for "train", "eval" and "test", each with its quarantine
        super().__init__(*arguments, **keywords)

    def get_train_dataloader(self) -> Any:
        return self._on_runflat("train", super().get_train_dataloader())  # type: ignore[misc]

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        prepared = super().get_eval_dataloader(eval_dataset)  # type: ignore[misc]
        return self._on_runflat(f"eval {eval_dataset}" if isinstance(eval_dataset, str) else "eval", prepared)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        return self._on_runflat("test", super().get_test_dataloader(test_dataset))  # type: ignore[misc]

    def _on_runflat(self, role: str, prepared: Any) -> Any:
        if (stock := getattr(prepared, "base_dataloader", None)) is None or hasattr(stock, "state_dict"):
            raise TypeError(
                f"The Trainer's {role} loader is a {type(prepared).__name__} that runflat cannot take over. Override "
                "the method that makes it, to return self.accelerator.prepare(runflat's DataLoader)."
            )
        if isinstance(stock.multiprocessing_context, OptionsContext):  # the Trainer kept it from last time
            return prepared
        options = dict(self.loader_options)
        workers = options.pop("num_workers", stock.num_workers or None)
        if role == "test":  # predictions go by position, so a gap or a stand-in would misplace them
            options["on_error"] = "raise"
        # Each evaluation makes a loader that the accelerator keeps for ever, so they share one set of workers.
        slot = slot_of(self.loaders[role]) if role in self.loaders else EngineSlot(options)
        if slot.engine and slot.engine.config.dataset is not stock.dataset:
            slot.engine.quarantine.bars.clear()  # they go by index
        method = stock.multiprocessing_context and stock.multiprocessing_context.get_start_method()
        changes = {} if workers != 0 else {"prefetch_factor": None, "persistent_workers": False}
        prepared.base_dataloader = rebuilt(DataLoader, stock, slot, method, num_workers=workers, **changes)
        self.loaders[role] = prepared.base_dataloader
        return prepared


class Trainer(TrainerMixin, transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer`, with loaders that one bad sample cannot stop. `TrainerMixin` has the arguments."""
