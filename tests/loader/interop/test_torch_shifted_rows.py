"""The warning that a drop-in's rows no longer line up with its dataset."""

import pytest


@pytest.mark.parametrize(
    ("dataset", "options", "warnings"),
    [
        ([0, None, 2, None], {}, 1),
        ([0, 1, 2, 3], {}, 0),
        ([0, None, 2, 3], {"shuffle": True}, 0),
        ([0, None, 2, 3], {"shuffle": True, "seed": 1}, 0),
        ([0, None, 2, 3], {"with_info": True}, 0),
    ],
)
def test_a_loader_that_keeps_the_order_warns_once(caplog, dataset, options, warnings):
    pytest.importorskip("torch")
    from runflat.interop.torch import DataLoader

    loader = DataLoader(dataset, 2, num_workers=0, **options)
    assert len(list(loader) + list(loader)) == 4
    assert caplog.text.count("no longer line up") == warnings
