"""Two real ranks that split a stream or a dataset, and compare what they read."""

import json

import pytest
from trainers import finish, trainer

pytestmark = pytest.mark.slow

pytest.importorskip("torch")

RANK = """
import json, os, random, sys
import torch.distributed as distributed
from tqdm import tqdm

rank = int(sys.argv[1])
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)

def numbers(order):
    return lambda: ({"id": number, "caption": str(random.random())} for number in order)

def shuffled(seed, start=0):
    return numbers([*range(start), *random.Random(seed).sample(range(start, 64), 64 - start)])

def loader(stream, **options):
    return DataLoader(stream, **{"batch_size": 4, "shard": "auto", "num_workers": rank, "seed": 0} | options)

def ids(batches):
    try:
        return [number for batch in batches for number in batch["id"].tolist()]
    except ValueError as error:
        return str(error)

def after_a_peek():
    train, validation = loader(shuffled(1)), loader(shuffled(2))
    if rank == 0:
        next(iter(train))
        ids(loader(shuffled(3), batch_size=2))
        ids(loader(shuffled(3), shard=False))
    train.set_epoch(0)
    return [ids(each) for each in (train, validation)][1]

def one_more_on_the_first_rank():
    loaders = [loader(shuffled(seed)) for seed in (4, 5)]
    return [ids(each) for each in loaders[rank:]][-1]

def under_a_progress_bar():
    batches = loader(shuffled(rank))
    return ids(tqdm(batches) if rank == 0 else batches)

def files(folder, order=range(64)):
    return [{"id": number, "path": f"{folder}/{number}.jpg"} for number in order]

def sharded(data, **options):
    return ids(DataLoader(data, 4, num_workers=0, shard="auto", **options))

cases = {
    "one seed": lambda: sharded(files(f"/disk{rank}"), shuffle=True, seed=0),
    "no shuffle": lambda: sharded(files(""), seed=rank),
    "a seed each": lambda: sharded(files(""), shuffle=True, seed=rank),
    "a listing each": lambda: sharded(files("", range(64)[:: 1 - 2 * rank])),
    "alike": lambda: ids(loader(shuffled(0))),
    "buffer": lambda: ids(loader(numbers(range(64)), shuffle_buffer=9)),
    "peek": after_a_peek,
    "one more": one_more_on_the_first_rank,
    "bar": under_a_progress_bar,
    "unlike": lambda: ids(loader(shuffled(rank))),
    "unlike later": lambda: ids(loader(shuffled(rank, start=24))),
    "own": lambda: ids(loader(shuffled(rank), shard=False)),
    "groups": lambda: ids(loader(shuffled(rank), shard=(rank, 4))),
}
results = {}
for name, case in cases.items():
    for turn in range(2):  # so that no rank can be waiting for the other, and rank 1 is the one that differs
        if turn == rank:
            results[name] = case()
        distributed.barrier()
print(json.dumps(results))
distributed.destroy_process_group()
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    store = tmp_path_factory.mktemp("ranks") / "store"
    with trainer(RANK, 0, store) as first, trainer(RANK, 1, store) as second:
        ranks = [json.loads(finish(process)[0].splitlines()[-1]) for process in (first, second)]
    return {name: [rank[name] for rank in ranks] for name in ranks[0]}


@pytest.mark.parametrize("case", ["alike", "buffer", "peek", "one more", "one seed", "no shuffle"])
def test_ranks_that_read_alike_get_each_item_once(results, case):
    first, second = results[case]
    assert sorted(first + second) == list(range(64))


@pytest.mark.parametrize(("case", "step"), [("unlike", 0), ("bar", 0), ("unlike later", 4)])
def test_a_stream_that_each_rank_shuffles_for_itself_is_refused(results, case, step):
    assert f"other items than another rank at step {step}," in results[case][1]


@pytest.mark.parametrize(
    ("case", "words"), [("a seed each", "the seed 1 and another with 0"), ("a listing each", "Sort its files")]
)
def test_a_dataset_that_each_rank_orders_for_itself_is_refused(results, case, words):
    assert words in results[case][1]


@pytest.mark.parametrize(("case", "count"), [("own", 64), ("groups", 16)])
def test_ranks_that_do_not_split_one_stream_may_differ(results, case, count):
    assert [len(ids) for ids in results[case]] == [count, count]
