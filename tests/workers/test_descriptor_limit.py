"""The usual limit of 1,024 open files."""

import resource

import pytest
from trainers import run_trainer

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 4096, reason="the hard limit is too low"),
]

USUAL_LIMIT = """
        import resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 4096))
"""


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_64_workers_run(method):
    code = """
        with DataLoader(Numbered(2000), 2, num_workers=64, start_method=sys.argv[1]) as loader:
            assert indices(loader) == indices(loader) == all_but(2000)
    """
    assert run_trainer(USUAL_LIMIT + code, method) == ("", "")


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_22_loaders_of_four_workers_run(method):
    code = """
        options = {"num_workers": 4, "persistent_workers": True, "start_method": sys.argv[1]}
        loaders = [DataLoader(Numbered(200), 2, **options) for _ in range(22)]
        assert all(indices(loader) == all_but(200) for loader in loaders)
    """
    assert run_trainer(USUAL_LIMIT + code, method) == ("", "")


def test_limit_is_never_lowered():
    run_trainer("""
        import resource
        from runflat.workers import resources
        resources._AMPLE_DESCRIPTORS = (2048,)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3000, 4096))
        list(DataLoader(Numbered(2), num_workers=1))
        assert resource.getrlimit(resource.RLIMIT_NOFILE) == (3000, 4096)
    """)


@pytest.mark.parametrize("method", ["fork", "forkserver"])
@pytest.mark.parametrize("limit", [100, 101, 102, 103, 200])
def test_hard_limit_that_is_too_low_is_named(method, limit):
    code = """
        import resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv[2]),) * 2)
        try:
            list(DataLoader(Numbered(2000), 2, num_workers=32, start_method=sys.argv[1]))
        except WorkerError as error:
            print(error)
    """
    printed, _ = run_trainer(code, method, limit)
    assert "raise the limit" in printed.lower()
