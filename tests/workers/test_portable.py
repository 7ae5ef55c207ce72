"""The route for systems other than Linux. It is chosen at import, so these tests start another interpreter."""

from pathlib import Path

import pytest
from trainers import finish, python

pytestmark = pytest.mark.slow


def test_variable_selects_the_portable_route():
    with python("-c", "from runflat.workers import system; print(system.LINUX)", RUNFLAT_PORTABLE="1") as process:
        assert finish(process)[0] == "False\n"


@pytest.mark.parametrize(
    ("name", "selection"),
    [
        ("test_deaths.py", "forkserver and (crash_costs or hang_costs or kill_)"),
        ("test_lifecycle.py", "forkserver and (killed_trainer or ctrl_c or descriptor)"),
        ("test_slabs.py", "view_keeps or far_larger or FSIZE"),
    ],
    ids=["deaths", "lifecycle", "slabs"],
)
def test_portable_route_passes_the_same_tests(tmp_path, name, selection):
    options = ["-q", "-k", selection, "-p", "no:cacheprovider", "--basetemp", tmp_path]
    with python("-m", "pytest", Path(__file__).with_name(name), *options, RUNFLAT_PORTABLE="1") as process:
        finish(process)
