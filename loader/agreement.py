"""Ranks split a stream by position, so one that comes in different orders would double and lose samples unseen."""

import os
import traceback
import zlib
from collections import Counter
from typing import Any

from runflat import ranks
from runflat.ranks import Shard

_passes: Counter[int] = Counter()


class Agreement:
    """Compares one pass with the other ranks', through the key-value store of torch.distributed. No rank waits."""

    def __init__(self, shard: Shard, epoch: int) -> None:
        self._store = _store_of(shard)
        if self._store is None:
            return
        # A pass is known by the calls that started it, so a peek or a loader on one rank alone meets no other.
        calls = [(frame.f_code.co_name, line) for frame, line in traceback.walk_stack(None)]
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")  # the store may outlive a restart
        name = zlib.crc32(ascii((calls, epoch, shard.world_size, attempt)).encode())
        _passes[name] += 1
        self._name = f"runflat/{name}/{_passes[name]}"

    def confirm(self, step: int, items: list[Any] | None) -> None:
        """At steps 0, 1, 2, 4, 8 and so on, the first rank to arrive says what all must have read."""
        if self._store is None or step & (step - 1):
            return
        ours = str(zlib.crc32(ascii(items).encode()))
        try:
            theirs = self._store.compare_set(f"{self._name}/{step}", "", ours).decode()
        except RuntimeError:  # the rank that served the store has finished
            self._store = None
            return
        if theirs != ours:
            raise ValueError(
                f"The stream gives this rank other items than another rank at step {step}, so samples would be "
                "doubled and lost. Give it a fixed order and shuffle with shuffle_buffer=, and make random changes in "
                "transform=. If each rank is meant to have a stream of its own, pass shard=False."
            )


def _store_of(shard: Shard) -> Any:
    """None unless the whole job splits the stream: groups of ranks may each have their own. MPI has no store."""
    distributed = ranks.torch_distributed()
    if not distributed or shard.world_size == 1 or shard != ranks.launched_as() or distributed.get_backend() == "mpi":
        return None
    return distributed.distributed_c10d._get_default_store()  # torch had no public way before 2.6
