"""The rank, the size and the ranks on this machine, under each launcher."""

import json
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
from trainers import needs

from runflat.sampling.launchers import local_ranks
from runflat.sampling.sharding import launched_as

SBATCH = "SLURM_JOB_ID=5 SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_TASKS_PER_NODE=4(x2)"
SRUN = f"{SBATCH} SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=8 SLURM_STEP_TASKS_PER_NODE=3(x2),2 SLURM_NODEID=0"
SHELL = f"{SRUN} SLURM_PTY_PORT=3"
LIGHTNING = "WORLD_SIZE=4 LOCAL_RANK=1 NODE_RANK=0 MASTER_ADDR=127.0.0.1"
SECOND_NODE = f"{LIGHTNING} NODE_RANK=1 MASTER_ADDR=node0"
OPEN_MPI = "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2"
MPICH = "PMI_RANK=3 PMI_SIZE=4 MPI_LOCALNRANKS=2"

JOBS = {
    "no launcher": ("", (0, 1, 1)),
    "torchrun": ("RANK=3 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2", (3, 4, 2)),
    "Paddle": ("PADDLE_TRAINER_ID=3 PADDLE_TRAINERS_NUM=4 PADDLE_LOCAL_SIZE=2", (3, 4, 2)),
    "Open MPI": (OPEN_MPI, (3, 4, 2)),
    "MPICH": (MPICH, (3, 4, 2)),
    "MVAPICH": ("MV2_COMM_WORLD_RANK=3 MV2_COMM_WORLD_SIZE=4 MV2_COMM_WORLD_LOCAL_SIZE=2", (3, 4, 2)),
    "Lightning": (LIGHTNING, (1, 4, 4)),
    "Lightning with a local size": (f"{SECOND_NODE} LOCAL_WORLD_SIZE=2", (3, 4, 2)),
    "Lightning below one task": (f"{SRUN} SLURM_STEP_NUM_TASKS=1 SLURM_STEP_TASKS_PER_NODE=1 {LIGHTNING}", (1, 4, 4)),
    "srun": (f"{SRUN} SLURM_PROCID=4 SLURM_NODEID=1", (4, 8, 3)),
    "srun's last node": (f"{SRUN} SLURM_PROCID=7 SLURM_NODEID=2", (7, 8, 2)),
    "srun with PMI": (f"{SRUN} SLURM_PROCID=1 PMI_RANK=1 PMI_SIZE=8", (1, 8, 3)),
    "srun with an exported size": (f"{SRUN} SLURM_PROCID=1 WORLD_SIZE=8", (1, 8, 3)),
    "torchrun below srun": (f"{SRUN} RANK=9 WORLD_SIZE=16 LOCAL_WORLD_SIZE=2", (9, 16, 2)),
    "mpirun below sbatch": (f"{SBATCH} {OPEN_MPI}", (3, 4, 2)),
    "mpiexec in a shell": (f"{SHELL} {MPICH}", (3, 4, 2)),
    "sbatch": (SBATCH, (0, 1, 1)),
    "salloc": ("SLURM_JOB_ID=5 SLURM_NTASKS=8 SLURM_TASKS_PER_NODE=8", (0, 1, 1)),
    "salloc's shell on a node": (f"{SBATCH} SLURM_STEP_ID=4294967290", (0, 1, 1)),
    "srun's shell": (SHELL, (0, 1, 1)),
    "srun's shell with PMI": (f"{SHELL} PMI_RANK=0 PMI_SIZE=8", (0, 1, 1)),
}


@pytest.fixture
def export(monkeypatch):
    def export(variables):
        for variable in variables.split():
            monkeypatch.setenv(*variable.split("="))

    return export


@pytest.mark.parametrize(("variables", "expected"), JOBS.values(), ids=JOBS)
def test_rank_size_and_local_ranks(export, make_loader, variables, expected):
    export(variables)
    rank, size, _ = expected
    assert (*launched_as(), local_ranks()) == expected
    assert [batch.item() for batch in make_loader(range(16), 1, shard="auto")] == list(range(rank, 16, size))


@pytest.mark.parametrize(("terminal", "size"), [("/dev/pts/0", 1), (None, 8)])
def test_tasks_started_from_a_shell_are_ranks(export, monkeypatch, terminal, size):
    export(f"{SHELL} SLURM_TASK_PID={os.getpid()}")
    monkeypatch.setattr(psutil.Process, "terminal", lambda _: terminal)
    assert launched_as() == (0, size)


@pytest.mark.parametrize(("gpus", "expected"), [(2, 2), (8, 4), (0, 1)])
def test_lightning_on_several_machines_has_a_rank_for_each_gpu(export, monkeypatch, gpus, expected):
    export(SECOND_NODE)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=SimpleNamespace(device_count=lambda: gpus)))
    assert local_ranks() == expected


@pytest.mark.parametrize("variables", [SECOND_NODE, "WORLD_SIZE=4", "WORLD_SIZE=4 RANK=4", "PMI_SIZE=4"])
def test_an_unknown_rank_is_not_guessed(export, make_loader, variables):
    export(variables)
    with pytest.raises(ValueError, match=r"4 ranks, but not which.*shard=\(rank, world_size\)"):
        make_loader(range(8), 2, shard="auto")
    assert [batch.tolist() for batch in make_loader(range(8), 2, shard=(3, 4))] == [[6, 7]]
    assert len(list(make_loader(range(8), 2, shard=False))) == 4


@pytest.mark.slow
def test_the_drop_in_needs_no_rank_unless_it_shards(export):
    pytest.importorskip("torch")
    from runflat.interop.torch import DataLoader

    export(SECOND_NODE)
    assert [batch.tolist() for batch in DataLoader(range(4), 2, num_workers=0)] == [[0, 1], [2, 3]]


JAX_RANK = """
import json, sys
from runflat import DataLoader
from runflat.sampling.launchers import local_ranks
from runflat.sampling.sharding import launched_as

assert launched_as() == (0, 1) and "jax" not in sys.modules
import jax
from jax._src import xla_bridge

assert launched_as() == (0, 1)
address, rank = sys.argv[1:]
jax.distributed.initialize(
    address, 2, int(rank), coordinator_bind_address=address, cluster_detection_method="deactivate"
)
batches = [batch.tolist() for batch in DataLoader(range(8), 2, shard="auto", num_workers=0)]
refused = []
own_order = [{"id": number} for number in range(8)][:: 1 - 2 * int(rank)]
for data, options in (range(8), {"shuffle": True, "seed": int(rank)}), (iter(own_order), {}):
    try:
        list(DataLoader(data, 2, shard="auto", num_workers=0, **options))
    except ValueError as error:
        refused += [words for words in ("the same seed", "other items") if words in str(error)]
print(json.dumps([batches, local_ranks(), xla_bridge.backends_are_initialized(), refused]))
"""


@pytest.mark.slow
def test_two_jax_processes_split_the_data_compare_their_orders_and_start_no_backend():
    needs("jax")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    variables = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    variables |= {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"}
    ranks = [
        subprocess.Popen([sys.executable, "-c", JAX_RANK, address, rank], env=variables, stdout=subprocess.PIPE)
        for rank in "01"
    ]
    try:
        results = [json.loads(rank.communicate(timeout=90)[0].splitlines()[-1]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()
    # Whichever rank comes later is refused.
    assert sorted(words for result in results for words in result.pop()) == ["other items", "the same seed"]
    assert results == [[[[0, 1], [4, 5]], 2, False], [[[2, 3], [6, 7]], 2, False]]
