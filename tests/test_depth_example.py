import manual
import numpy as np
import pytest
from pictures import encoded, jpeg, photo, write_files
from trainers import finish, python


@pytest.mark.slow
def test_the_depth_example_learns(tmp_path):
    pytest.importorskip("torch")
    files = {f"rgb/{n}.jpg": jpeg(photo(seed=n)) for n in range(16)}
    files |= {f"depth/{n}.png": encoded(np.full((48, 64), 3000, np.uint16)) for n in range(16)}
    write_files(tmp_path, files)
    arguments = tmp_path, "--epochs=4", "--size=32"
    with python(manual.ROOT / "examples/depth.py", *arguments, OMP_NUM_THREADS="1") as process:
        first, *_, last = (float(line.split()[-1]) for line in finish(process)[0].splitlines())
    assert 2 < first < 4
    assert last < first
