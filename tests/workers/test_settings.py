"""What a script changes in its own modules after importing them holds in the workers too."""

import textwrap

import pytest
from trainers import run_trainer

CONFIG = """
    import argparse
    SIZE = 1
    cfg = argparse.Namespace(scale=1)
"""
DATA = """
    import threading
    import numpy as np
    import project.config
    from project.config import cfg

    MISSING = object()
    LOCK = threading.Lock()
    LOG = open(__file__)
    TABLE = np.zeros(100_000)

    def offset(value=MISSING):
        return 0 if value is MISSING else -1000

    def shift(value):
        return value

    class Data:
        mosaic = True

        def __len__(self):
            return 2

        def __getitem__(self, index):
            with LOCK:
                assert LOG.fileno() and cfg is project.config.cfg
                return np.array([project.config.SIZE, cfg.scale, self.mosaic, TABLE[-1], shift(offset())], int)
"""


@pytest.mark.parametrize("start_method", ["forkserver", "spawn"])
def test_changed_globals_and_class_attributes_reach_the_workers(tmp_path, start_method):
    (tmp_path / "project").mkdir()
    for name, code in {"__init__": "", "config": CONFIG, "data": DATA}.items():
        (tmp_path / "project" / f"{name}.py").write_text(textwrap.dedent(code))
    script = """
        import sys
        sys.path.insert(0, sys.argv[1])
        from project import config, data

        loader = DataLoader(data.Data(), 2, num_workers=1, start_method=sys.argv[2], on_error="raise")
        show = lambda: print(*(batch[1].tolist() for batch in loader))
        show()
        config.SIZE, config.cfg.scale, data.Data.mosaic, data.TABLE[-1] = 384, 2, False, 7
        data.shift = lambda value: value + 5
        show()
        config.SIZE = 1
        show()
    """
    seen = run_trainer(script, tmp_path, start_method)[0].splitlines()
    assert seen == ["[1, 1, 1, 0, 0]", "[384, 2, 0, 7, 5]", "[1, 2, 0, 7, 5]"]
