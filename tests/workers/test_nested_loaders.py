"""A step may run a loader of its own, and so be a worker and a trainer at once."""

import pytest
from trainers import run_trainer

METHODS = ["forkserver", "spawn", "fork"]
SCRIPT = """
    import dataclasses, sys
    outer, inner = sys.argv[1:]

    @dataclasses.dataclass
    class Row:
        value: int

    class Rows:
        def __init__(self, first):
            self.first = first

        def __len__(self):
            return 2

        def __getitem__(self, index):
            return Row(self.first + index)

    def load(rows, method, **options):
        with DataLoader(rows, 2, num_workers=1, start_method=method, on_error="raise", **options) as loader:
            (batch,) = loader
        assert type(batch) is Row
        return batch.value.tolist()

    def stream(first):
        return (Row(first + index) for index in range(2))

    for source in (Rows, stream):
        def total(row):
            assert type(row) is Row
            return Row(sum(load(Rows(row.value), inner) + load(stream(row.value), inner)))

        print(load(source(10), outer, transform=total))
"""


@pytest.mark.slow
@pytest.mark.parametrize("inner", METHODS)
@pytest.mark.parametrize("outer", METHODS)
def test_loader_inside_a_step_runs_over_classes_of_the_script(outer, inner):
    assert run_trainer(SCRIPT, outer, inner) == ("[42, 46]\n[42, 46]\n", "")
