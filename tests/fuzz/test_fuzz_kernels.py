import os
import subprocess
import sys
from pathlib import Path

import pytest

ROUNDS = 1000 * int(os.environ.get("RUNFLAT_FUZZ", 1))


@pytest.mark.slow
def test_kernels_stay_within_their_arrays_and_refuse_what_libjpeg_refuses(tmp_path):
    # Numba would otherwise load the code that it compiled without the checks.
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, Path(__file__).with_name("kernel_cases.py"), str(ROUNDS)]
    subprocess.run(command, env=os.environ | checked, check=True)
