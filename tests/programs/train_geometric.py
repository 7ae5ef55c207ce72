"""PyTorch Geometric, on graphs of many sizes. Argument: the index of the sample that crashes."""

import ctypes
import sys

import torch
from torch_geometric.data import Data, Dataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv, global_mean_pool


class Rings(Dataset):
    def __init__(self, bad):
        super().__init__()
        self.bad = bad

    def len(self):
        return 16

    def get(self, index):
        if index == self.bad:
            ctypes.string_at(0)
        nodes = torch.arange(index + 3)
        return Data(torch.rand(len(nodes), 2), torch.stack([nodes, nodes.roll(1)]), y=torch.tensor([index % 2]))


def main():
    loader = DataLoader(Rings(int(sys.argv[1])), batch_size=4, shuffle=True, num_workers=2)
    model = GCNConv(2, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for epoch in range(2):
        steps = 0
        for batch in loader:
            optimizer.zero_grad()
            scores = global_mean_pool(model(batch.x, batch.edge_index), batch.batch)
            torch.nn.functional.cross_entropy(scores, batch.y).backward()
            optimizer.step()
            steps += 1
        print(f"trained epoch {epoch} in {steps} steps")


if __name__ == "__main__":
    main()
