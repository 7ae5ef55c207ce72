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
        shift, data.shift = data.shift, lambda value: value + 5
        show()
        config.SIZE = 1
        show()
        data.shift = shift
        show()
    """
    seen = run_trainer(script, tmp_path, start_method)[0].splitlines()
    assert seen == ["[1, 1, 1, 0, 0]", "[384, 2, 0, 7, 5]", "[1, 2, 0, 7, 5]", "[1, 2, 0, 7, 0]"]


def batches_from_module(folder, code, before=""):
    """Two passes over `Data`, a dataset in a module of its own, after a peek at it in the trainer."""
    head = "class Two:\n    def __len__(self):\n        return 2\n"
    (folder / "own.py").write_text(head + textwrap.dedent(code))
    script = f"""
        import sys
        sys.path.insert(0, sys.argv[1])
        import own
        {before}
        dataset = own.Data()
        dataset[0]
        loader = DataLoader(dataset, 2, num_workers=1, on_error="raise")
        print(*(batch.tolist() for _ in range(2) for batch in loader))
    """
    return run_trainer(script, folder)[0].strip()


@pytest.mark.parametrize(("declare", "flag"), [("global ready", "ready"), ("pass", "Data.ready")])
def test_each_process_does_its_own_set_up_on_first_use(tmp_path, declare, flag):
    code = f"""
        import sqlite3
        ready, database = False, None

        class Data(Two):
            ready = False

            def __getitem__(self, index):
                global database
                {declare}
                if not {flag}:
                    database = sqlite3.connect(":memory:")
                    {flag} = True
                return database.execute("select ?", [index]).fetchone()[0]
    """
    assert batches_from_module(tmp_path, code) == "[0, 1] [0, 1]"


def test_a_proxy_that_raises_is_left_alone(tmp_path):
    code = """
        class Unbound:
            def __getattribute__(self, name):
                raise RuntimeError("outside of a request")

        request = Unbound()

        class Data(Two):
            def __getitem__(self, index):
                return index if index < 2 else request.index
    """
    assert batches_from_module(tmp_path, code) == "[0, 1] [0, 1]"


def test_a_module_that_only_the_trainer_can_import_is_no_obstacle(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "plots.py").write_text("def show(): pass")
    code = """
        class Data(Two):
            def __getitem__(self, index):
                return index

            def draw(self):
                import plots
                plots.show()
    """
    before = "sys.path.append(sys.argv[1] + '/elsewhere'); import plots; sys.path.pop()"
    assert batches_from_module(tmp_path, code, before) == "[0, 1] [0, 1]"


def test_unchanged_settings_do_not_reload_the_workers(tmp_path):
    code = """
        import dataclasses, enum, functools, logging
        import numpy as np

        log, NAMES, TABLE, calls = logging.getLogger("own"), {"cat", "dog"}, np.ones(100_000, int), 0
        Mode = enum.Enum("Mode", "TRAIN TEST", module=__name__)

        @dataclasses.dataclass(frozen=True)
        class Options:
            mode: Mode = Mode.TRAIN

        @functools.lru_cache
        def options():
            return Options()

        class Data(Two):
            def __getitem__(self, index):
                global calls
                log.debug(NAMES)
                calls += TABLE[index] * (options().mode is Mode.TRAIN)
                return calls
    """
    assert batches_from_module(tmp_path, code) == "[2, 3] [4, 5]"


def test_a_global_that_holds_a_source_or_a_loader_works(tmp_path):
    code = """
        import os
        from runflat import DataLoader
        from runflat.sources import ImageFolder

        root = os.path.dirname(__file__)
        for name in "ab":
            os.makedirs(f"{root}/images/{name}", exist_ok=True)
            open(f"{root}/images/{name}/0.jpg", "w").close()
        folder = ImageFolder(f"{root}/images")
        loader = DataLoader(folder, num_workers=1)

        class Data(Two):
            def __getitem__(self, index):
                return folder[index]["label"] + len(loader)
    """
    assert batches_from_module(tmp_path, code, "list(own.loader)") == "[2, 3] [2, 3]"


def test_each_process_has_its_own_descriptors(tmp_path):
    code = """
        import os
        from runflat.workers import Segment
        fd, segment = None, Segment(7)

        class Data(Two):
            def __getitem__(self, index):
                global fd
                if fd is None:
                    fd = os.open(__file__, os.O_RDONLY)
                return os.pread(fd, 1, index)[0] + segment.size
    """
    assert batches_from_module(tmp_path, code) == "[106, 115] [106, 115]"


def test_a_global_is_not_sent_for_sharing_its_name_with_an_attribute(tmp_path):
    code = """
        class Model:
            def __reduce__(self):
                print("sent")
                return Model, ()

        model = Model()

        class Data(Two):
            def __init__(self):
                self.model = 5

            def __getitem__(self, index):
                return self.model
    """
    assert batches_from_module(tmp_path, code) == "[5, 5] [5, 5]"
