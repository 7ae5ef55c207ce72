"""The check that deep images fill their range. One image cannot show that, since it may really be dark."""

from collections.abc import Sequence

from runflat.transforms import ChainError

_ENOUGH = 32
_STRAY_SHARE = 0.05  # as in the default budget of failures


class DarknessCheck:
    """Stops a loader whose first 16-bit or float images are all dark. One bright image ends the check for good.

    It runs where batches are delivered, so the verdict does not depend on which worker saw which image.
    """

    def __init__(self) -> None:
        self._is_settled = False
        self._dark = 0
        self._enough = _ENOUGH

    def begin(self, sample_count: int | None, *, is_resumed: bool) -> None:
        """The rest of an epoch is no fair sample, and the run that began it has been checked."""
        self._is_settled |= is_resumed
        self._dark, self._enough = 0, min(sample_count or _ENOUGH, _ENOUGH)

    def add(self, are_dark: Sequence[bool], delivered: int) -> None:
        """`delivered` counts the samples of this pass before the batch."""
        self._is_settled |= not all(are_dark)
        self._dark += len(are_dark)
        self._judge(max(self._enough, _STRAY_SHARE * delivered))

    def finish(self, delivered: int) -> None:
        """For a pass with few. Strays among images of other depths prove nothing, now or in a later pass."""
        self._judge(1 if delivered == 1 else max(2, _STRAY_SHARE * delivered))
        self._is_settled |= delivered > 0

    def _judge(self, enough: float) -> None:
        if self._dark >= enough and not self._is_settled:
            raise ChainError(
                f"Every 16-bit or float image so far ({self._dark}) stays below a quarter of white, and would load "
                "nearly black. Say which values are black and white, such as Decode(value_range=(0, 4095)) for 12 "
                "bits in a 16-bit file. If they are meant to be dark, give the whole range: (0, 65535), or (0, 1) "
                "for floats."
            )
