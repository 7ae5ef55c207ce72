"""What frameworks and launchers say about the job that this process is in."""

import contextlib
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import psutil

# The variables for the rank, the number of ranks, and the number on this machine.
# A launcher comes before those that may have started it.
_VARIABLES = (
    ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),  # torchrun, Accelerate, DeepSpeed
    ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", "PADDLE_LOCAL_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),  # Open MPI
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"),  # MVAPICH
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),  # MPICH, Intel MPI
)
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm numbers a batch script and salloc's shell from here up
_STORE_MILLISECONDS = 10_000
SetOnce = Callable[[str, str], str | bytes]  # sets a key unless some rank has, and gives the value that it then holds


class Launch(NamedTuple):
    """None stands for what is not known."""

    rank: int | None
    size: int
    local_size: int | None = None
    rank_variables: tuple[str, ...] = ()  # a rank has one of these in its environment, and its launcher has none
    local_cpus: int | None = None  # what a scheduler gave to this machine's ranks together


def current() -> Launch:
    """The first source gives the number of ranks. Later ones with the same number fill in what it leaves out."""
    sources = [each for each in (_torch(), _jax(), *map(_named, _VARIABLES), _lightning(), _slurm()) if each]
    if not sources:
        return Launch(0, 1)
    size = sources[0].size
    same = [each for each in sources if each.size == size]
    return Launch(
        next((each.rank for each in same if each.rank is not None and each.rank < size), None if size > 1 else 0),
        size,
        next((each.local_size for each in same if each.local_size), None),
        tuple(name for each in same for name in each.rank_variables),
        next((each.local_cpus for each in same if each.local_cpus), None),
    )


def local_ranks() -> int:
    """How many ranks share this machine."""
    launch = current()
    if local_size := launch.local_size or _number("LOCAL_WORLD_SIZE"):
        return local_size
    jax = _jax_state()
    leader = jax.coordinator_address if jax else os.environ.get("MASTER_ADDR", "")
    if re.match(r"localhost\b|127\.|\[?::1\b", leader) or (not leader and "LOCAL_RANK" in os.environ):
        return launch.size  # no other machine could reach the leader
    if "LOCAL_RANK" in os.environ and "torch" in sys.modules:  # Lightning starts a rank for each GPU
        return max(1, min(launch.size, int(sys.modules["torch"].cuda.device_count())))
    return 1


def shared_store() -> SetOnce | None:
    """The key-value store of torch.distributed or jax.distributed. MPI has none."""
    if (distributed := _torch_distributed()) and distributed.get_backend() != "mpi":
        store = distributed.distributed_c10d._get_default_store()  # older versions of torch have no public way
        return lambda key, value: store.compare_set(key, "", value)
    return partial(_set_once_in_jax, state.client) if (state := _jax_state()) else None


def _set_once_in_jax(client: Any, key: str, value: str) -> str:
    with contextlib.suppress(RuntimeError):  # another rank was first
        client.key_value_set(key, value)
    return str(client.blocking_key_value_get(key, _STORE_MILLISECONDS))


def _torch_distributed() -> Any:
    """The module if it is set up, or else None."""
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def _torch() -> Launch | None:
    distributed = _torch_distributed()
    return Launch(distributed.get_rank(), distributed.get_world_size()) if distributed else None


def _jax_state() -> Any:
    """Not `jax.process_index()`, which starts a backend: `jax.distributed.initialize` is refused after that."""
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    return state if getattr(state, "client", None) else None


def _jax() -> Launch | None:
    state = _jax_state()
    return Launch(state.process_id, state.num_processes) if state else None


def _named(names: tuple[str, str, str]) -> Launch | None:
    rank, size, local_size = map(_number, names)
    if names[0] == "PMI_RANK" and not local_size and _in_srun_shell():  # srun sets these two for a shell as well
        return None
    return Launch(rank, size, local_size, names[:1]) if size else None


def _lightning() -> Launch | None:
    """Its launcher does not say how many ranks a machine has, so only those of the first machine know their rank."""
    local_rank, size = _number("LOCAL_RANK"), _number("WORLD_SIZE")
    node, local_size = _number("NODE_RANK"), _number("LOCAL_WORLD_SIZE")
    if not size or local_rank is None or node is None:
        return None
    rank = node * (local_size or 0) + local_rank if local_size or node == 0 else None
    return Launch(rank, size, local_size, ("LOCAL_RANK",))


def _slurm() -> Launch | None:
    """A batch script or a shell has the job's task count too, but is the only process."""
    step = _number("SLURM_STEP_ID", "SLURM_STEPID")
    in_step = "SLURM_JOB_ID" not in os.environ if step is None else step < _FIRST_SPECIAL_STEP
    size = _number("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")
    if not size or not in_step or "SLURM_PROCID" not in os.environ or _in_srun_shell():
        return None
    # "4(x2),3" means four tasks on each of two nodes, and three on the next.
    tasks = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get("SLURM_TASKS_PER_NODE", "")
    counts = [int(count) for count, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", tasks) for _ in range(int(times or 1))]
    node = _number("SLURM_NODEID") or 0
    local_size = counts[node] if node < len(counts) else None
    return Launch(_number("SLURM_PROCID"), size, local_size, ("SLURM_PROCID",), _number("SLURM_CPUS_ON_NODE"))


def _in_srun_shell() -> bool:
    """Tasks that srun starts from such a shell inherit its variable, but they have no terminal."""
    if "SLURM_PTY_PORT" not in os.environ or _number("SLURM_PROCID"):
        return False
    task = _number("SLURM_TASK_PID")
    try:
        return task is None or psutil.Process(task).terminal() is not None
    except psutil.Error:  # a container hides the task
        return psutil.Process().terminal() is not None


def _number(*names: str) -> int | None:
    """The value of the first of these variables that holds a number."""
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()), None)
