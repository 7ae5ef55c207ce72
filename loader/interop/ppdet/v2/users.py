"""A user's operator, called as 2.x calls it."""

from collections.abc import Callable, Sequence
from typing import Any

from runflat.transforms.compose import UserStep
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields, for_user

PARTNERS = {"mixup_epoch": 1, "cutmix_epoch": 1, "mosaic_epoch": 4}  # the first that applies wins


class UserOperator(UserStep):
    """With `mixing`, which has pairs of a last epoch and a count, it gets a list of the sample and its partners."""

    def __init__(self, function: Callable[..., Any], name: str, mixing: Sequence[tuple[int, int]] = ()) -> None:
        super().__init__(function)
        self._name = name
        self._mixing = mixing
        self.draws_partners = bool(mixing)

    @property
    def name(self) -> str:
        return self._name

    def run(self, sample: Any, context: Context) -> Any:
        count = next((count for stop, count in self._mixing if stop == 0 or context.epoch < stop), 0)
        partners = [context.partner(_as_record) for _ in range(count)]
        context.labels_checked = False
        result = self.function([_as_record(sample), *partners] if partners else _as_record(sample))
        if isinstance(result, dict) and "image" not in result and "im_file" in result:
            result["image"] = result["im_file"]
        return result


def _as_record(sample: Fields) -> Fields:
    """In 2.x, a record has no image until it is decoded."""
    record = dict(for_user(sample))
    if isinstance(record.get("image"), str):
        record["im_file"] = record.pop("image")
    return record
