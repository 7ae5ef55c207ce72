"""Ranks split the data by position, so ranks with different orders would double and lose samples unseen."""

import json
import os
from collections import Counter
from typing import Any

from runflat.dataset import Dataset
from runflat.sampling import launchers, sharding
from runflat.sampling.checksums import checksums_of, differ
from runflat.sampling.names import checksum_of_names
from runflat.sampling.sharding import Shard

_loaders_built: Counter[str] = Counter()


class Agreement:
    """Compares one pass with the other ranks', through their framework's key-value store. No rank waits."""

    def __init__(self, set_once: launchers.SetOnce, name: str) -> None:
        self._set_once: launchers.SetOnce | None = set_once
        self._name = name

    def confirm_order(self, dataset: Dataset, seed: int | None) -> None:
        """`seed` is None if nothing is shuffled. Files go by their names, since machines may keep them elsewhere."""
        names = checksum_of_names(dataset)
        their_seed, their_names = self._first_ranks("order", [seed, names])
        if seed != their_seed:
            raise ValueError(
                f"This rank shuffles with the seed {seed} and another with {their_seed}, so they would take some "
                "samples twice and others never. Give all ranks the same seed=: each sample has its own draws anyway."
            )
        if names != their_names:
            raise ValueError(
                "The dataset has other files than another rank's, or another order, and ranks split it by position. "
                "Sort its files, and seed any random split. For a dataset that is a rank's own, pass shard=False."
            )

    def confirm_items(self, step: int, items: list[Any]) -> None:
        """Of a stream, at steps 0, 1, 2, 4, 8 and so on."""
        if not step & (step - 1) and differ(ours := checksums_of(items), self._first_ranks(str(step), ours)):
            raise ValueError(
                f"The stream gives this rank other items than another rank at step {step}, and ranks split it by "
                "position. Give it a fixed order, shuffle with shuffle_buffer=, and make random changes in transform=. "
                "For a stream that is a rank's own, or a loader that only some ranks build, pass shard=False."
            )

    def _first_ranks(self, key: str, ours: Any) -> Any:
        """The value of the first rank to arrive."""
        if self._set_once:
            try:
                return json.loads(self._set_once(f"{self._name}/{key}", json.dumps(ours)))
            except RuntimeError:  # the rank that served the store has finished
                self._set_once = None
        return ours


class Agreements:
    """Names one loader's passes alike on all ranks."""

    def __init__(self) -> None:
        self._name = ""
        self._passes: Counter[int] = Counter()

    def register(self, description: str) -> None:
        """A loader is known by its description, and among those with the same one, by the order of building."""
        if not self._name:
            _loaders_built[description] += 1
            self._name = f"runflat/{description}/{_loaders_built[description]}"

    def of(self, epoch: int, shard: Shard) -> Agreement | None:
        """None unless the whole job splits the data: groups of ranks may each have their own."""
        if shard.world_size == 1 or shard != sharding.launched_as() or not (set_once := launchers.shared_store()):
            return None
        self._passes[epoch] += 1
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")  # the store may outlive a restart
        return Agreement(set_once, f"{self._name}/{attempt}/{shard.world_size}/{epoch}/{self._passes[epoch]}")
