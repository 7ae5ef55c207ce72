"""Other libraries' collators, with one sample that does not fit."""

import pytest
import torch

from runflat.interop.torch import DataLoader


def widths(odd):
    return [5 if index == odd else 3 for index in range(40)]


def test_odd_sample_under_monais_collator_costs_one_sample():
    collate = pytest.importorskip("monai.data").list_data_collate
    rows = [{"index": index, "image": torch.zeros(1, width)} for index, width in enumerate(widths(odd=8))]
    loader = DataLoader(rows, 8, collate_fn=collate)
    assert [int(index) for batch in loader for index in batch["index"]] == [*range(8), *range(9, 40)]
    assert [(failure.index, failure.kind) for failure in loader.quarantine] == [(8, "mismatch")]


def test_odd_graph_under_pytorch_geometrics_collator_costs_one_sample():
    data = pytest.importorskip("torch_geometric.data")
    graphs = [
        data.Data(x=torch.zeros(2 + at % 3, width), y=torch.tensor([at])) for at, width in enumerate(widths(odd=8))
    ]
    loader = DataLoader(graphs, 8, collate_fn=data.Batch.from_data_list)
    assert [int(index) for batch in loader for index in batch.y] == [*range(8), *range(9, 40)]
    assert [(failure.index, failure.kind) for failure in loader.quarantine] == [(8, "mismatch")]
