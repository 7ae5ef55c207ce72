"""What a list of steps contains, and the calls that run it."""

from collections.abc import Callable
from typing import Any

from runflat.transforms import Decode, Transform
from runflat.transforms.compose import UserStep
from runflat.transforms.context import Context
from runflat.transforms.fields import map_pending
from runflat.transforms.render.pending import Pending

_SMALL_SOURCE = 1 << 16
Calls = list[tuple[int, Callable[[Any, Context], Any]]]  # each with the position that gets its time and its failures


def parts_of(steps: list[Transform]) -> list[Transform]:
    """The steps, and all that are nested in them."""
    return [part for step in steps for part in step.parts]


def has_part(steps: list[Transform], kind: type) -> bool:
    return any(isinstance(part, kind) for part in parts_of(steps))


def crops(steps: list[Transform]) -> bool:
    return any(part.crops for part in parts_of(steps))


def decode_position(steps: list[Transform]) -> int | None:
    return next((position for position, step in enumerate(steps, 1) if has_part([step], Decode)), None)


def with_pixel_work(steps: list[Transform], resample_position: int) -> Calls:
    """The steps by position, with the work that built-in steps put off as steps of its own.

    So that work has its own clock and blame, and a batch waits as small images that can no longer fail.
    """
    pixel_work: Calls = [(resample_position, _settle)]
    if decoding := decode_position(steps):
        pixel_work.insert(0, (decoding, _decode))
    calls, pending = [], False
    for position, step in enumerate(steps, 1):
        if pending and isinstance(step, UserStep):
            calls += pixel_work
        calls.append((position, step.run))
        pending = not isinstance(step, UserStep)
    return calls + pixel_work if pending else calls


def _decode(sample: Any, context: Context) -> Any:
    return map_pending(Pending.decoded, sample)


def _settle(sample: Any, context: Context) -> Any:
    return map_pending(_settled, sample)


def _settled(image: Pending) -> Pending:
    is_worth_it = image.box or image.changes or getattr(image.source, "nbytes", 1e9) > _SMALL_SOURCE
    return image.settled() if is_worth_it else image
