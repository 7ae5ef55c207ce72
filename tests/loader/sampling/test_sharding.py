import itertools

import pytest
from epochs import indices, run_epoch
from faulty import Numbered, add_noise, fail

from runflat import BatchError, read_quarantine


def ranks(make_loader, dataset, batch_size, count, **options):
    return [make_loader(dataset, batch_size, shard=(rank, count), **options) for rank in range(count)]


def own_rows(loader):
    return [index for _, info in run_epoch(loader) for index, extra in zip(*info, strict=True) if not extra]


@pytest.mark.parametrize("as_stream", [False, True])
@pytest.mark.parametrize("size", [1, 2, 12, 13, 14, 23, 25])
def test_evaluation_sees_each_sample_once_in_equal_steps(make_loader, size, as_stream):
    dataset = (lambda: range(size)) if as_stream else range(size)
    passes = [run_epoch(loader) for loader in ranks(make_loader, dataset, 4, 3, with_info=True)]
    assert {len(batches) for batches in passes} == {-(-size // 12)}
    seen = []
    for batch, info in itertools.chain(*passes):
        assert info.stand_ins in ([True], [False] * len(batch))
        seen += [] if info.stand_ins[0] else batch.tolist()
    assert sorted(seen) == list(range(size))


def test_ranks_split_the_batches_and_draws_of_one_loader(make_loader):
    options = {"shuffle": True, "transform": add_noise}
    whole = list(make_loader(Numbered(50), 12, **options))
    for batch, *parts in zip(whole, *ranks(make_loader, Numbered(50), 6, 2, **options), strict=True):
        assert indices(parts) == indices([batch])
        assert [row.tolist() for part in parts for row in part["noise"]] == batch["noise"].tolist()


@pytest.mark.parametrize("options", [{}, {"drop_last": True}])
def test_every_rank_takes_every_step_when_all_failures_fall_on_one(make_loader, tmp_path, options, num_workers):
    bad = [0, 1, 2, 3, 8, 17]
    options |= {"with_info": True, "quarantine_dir": tmp_path, "num_workers": num_workers}
    loaders = ranks(make_loader, Numbered(42, dict.fromkeys(bad, fail)), 4, 2, **options)
    assert [len(run_epoch(loader)) for loader in loaders] == [len(loaders[0])] * 2
    assert [loader.stats().quarantined for loader in loaders] == [6, 0]
    assert sorted(failure.index for failure in read_quarantine(tmp_path)) == bad
    last = 40 if "drop_last" in options else 42
    assert sorted(own_rows(loaders[0]) + own_rows(loaders[1])) == [n for n in range(last) if n not in bad]


def test_an_empty_batch_from_a_ranks_sampler_is_still_a_step(make_loader, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = make_loader(Numbered(8), batch_sampler=[[1, 3], [], [5]], with_info=True)
    assert [info.stand_ins for _, info in run_epoch(loader)] == [[False, False], [True], [False]]


def test_a_rank_with_nothing_to_stand_in_raises(make_loader):
    with pytest.raises(BatchError, match=r"(?s)no sample for its next step.*a bad sample"):
        list(make_loader(Numbered(8), 2, shard=(0, 2), transform=fail))


@pytest.mark.parametrize(
    "variables",
    [
        {"RANK": "1", "WORLD_SIZE": "2"},
        {"PADDLE_TRAINER_ID": "1", "PADDLE_TRAINERS_NUM": "2"},
        {"SLURM_PROCID": "1", "SLURM_NTASKS": "2"},
        {
            "SLURM_PROCID": "1",
            "SLURM_NTASKS": "8",
            "SLURM_STEP_NUM_TASKS": "2",
            "SLURM_JOB_ID": "5",
            "SLURM_STEP_ID": "0",
        },
        {"RANK": "1", "WORLD_SIZE": "2", "SLURM_PROCID": "0", "SLURM_NTASKS": "1"},
    ],
)
def test_in_a_job_of_several_ranks_a_loader_must_say_how_it_is_split(make_loader, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert indices(make_loader(Numbered(8), 2, shard="auto")) == [2, 3, 6, 7]
    assert indices(make_loader(Numbered(8), 2, shard=False)) == list(range(8))
    assert indices(make_loader(Numbered(8), 2, sampler=[1, 3])) == [1, 3]
    with pytest.raises(ValueError, match=r'one of 2 ranks.*shard="auto"'):
        make_loader(Numbered(8), 2)


def test_a_slurm_script_without_srun_is_one_rank(make_loader, monkeypatch):
    for name, value in {"SLURM_JOB_ID": "5", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"}.items():
        monkeypatch.setenv(name, value)
    assert indices(make_loader(Numbered(8), 2, shard="auto")) == list(range(8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard": (2, 2)}, "rank below world_size"),
        ({"shard": True}, "rank below world_size"),
        ({"shard": (0, 2), "sampler": [0]}, "twice"),
        ({"shard": (0, 2), "shuffle": True, "seed": None}, "same seed"),
    ],
)
def test_sharding_that_cannot_be_right_is_refused(make_loader, options, message):
    with pytest.raises(ValueError, match=message):
        make_loader(Numbered(8), **options)


def test_a_pass_after_a_peek_needs_its_epoch(make_loader):
    loader = make_loader(Numbered(8), 2, shard=(0, 2), shuffle=True)
    first = next(iter(loader))
    with pytest.raises(RuntimeError, match="set_epoch"):
        iter(loader)
    loader.set_epoch(0)
    counted = list(itertools.islice(loader, len(loader)))
    assert indices(counted[:1]) == indices([first])
    assert len(list(loader)) == 2


def test_a_rank_with_no_part_of_the_last_step_takes_it_when_gaps_are_filled(make_loader):
    loader = make_loader(range(5), 2, shard=(1, 2), on_error="replace", with_info=True)
    assert [info.stand_ins for _, info in loader] == [[False, False], [True]]
