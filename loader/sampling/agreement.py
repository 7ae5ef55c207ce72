"""Ranks split a stream by position, so one that comes in different orders would double and lose samples unseen."""

import json
import os
from collections import Counter
from typing import Any

from runflat.sampling import sharding
from runflat.sampling.checksums import checksums_of, differ
from runflat.sampling.sharding import Shard

_loaders_built: Counter[str] = Counter()


class Agreement:
    """Compares one pass with the other ranks', through the key-value store of torch.distributed. No rank waits."""

    def __init__(self, store: Any, name: str) -> None:
        self._store = store
        self._name = name

    def confirm(self, step: int, items: list[Any]) -> None:
        """At steps 0, 1, 2, 4, 8 and so on, the first rank to arrive says what all must have read."""
        if self._store is None or step & (step - 1):
            return
        ours = checksums_of(items)
        try:
            theirs = json.loads(self._store.compare_set(f"{self._name}/{step}", "", json.dumps(ours)))
        except RuntimeError:  # the rank that served the store has finished
            self._store = None
            return
        if differ(ours, theirs):
            raise ValueError(
                f"The stream gives this rank other items than another rank at step {step}, and ranks split it by "
                "position. Give it a fixed order, shuffle with shuffle_buffer=, and make random changes in transform=. "
                "For a stream that is a rank's own, or a loader that only some ranks build, pass shard=False."
            )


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
        """None unless the whole job splits the stream: groups of ranks may each have their own. MPI has no store."""
        distributed = sharding.torch_distributed()
        if not distributed or shard.world_size == 1 or shard != sharding.launched_as():
            return None
        if distributed.get_backend() == "mpi":
            return None
        self._passes[epoch] += 1
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")  # the store may outlive a restart
        store = distributed.distributed_c10d._get_default_store()  # older versions of torch have no public way
        return Agreement(store, f"{self._name}/{attempt}/{shard.world_size}/{epoch}/{self._passes[epoch]}")
