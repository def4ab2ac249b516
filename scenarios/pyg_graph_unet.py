"""PyTorch Geometric's GraphUNet loses native memory in each forward pass on the CPU.

Before each pooling, it squares the adjacency matrix so that nodes two edges apart become
neighbours, and it does so in the CSR layout. Our reading is that the fault is torch's, whose
product of two CSR matrices never frees some of its memory. No release has a fix. The reporter's
workaround is to square the matrix in the COO layout, which a subclass can do.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import torch
from torch import Tensor
from torch_geometric.nn import GraphUNet
from torch_geometric.utils import add_self_loops, remove_self_loops, to_torch_coo_tensor

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["torch-geometric==2.8.1"]},
    "tags": ["released", "sparse", "native"],
    "pattern": "csr_product",
    "memory": "host",
    "symptom": "A GraphUNet runs on the CPU.",
    "fix": "Override augment_adj() to multiply in the COO layout.",
    "holder": None,
    "source": "https://github.com/pyg-team/pytorch_geometric/issues/9826",
    "sizes": {"small": {"steps": 120, "nodes": 200}},
}


class CooGraphUNet(GraphUNet):  # type: ignore[misc]
    def augment_adj(self, edges: Tensor, weights: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
        edges, weights = remove_self_loops(edges, weights)
        edges, weights = add_self_loops(edges, weights, num_nodes=nodes)
        adjacency = to_torch_coo_tensor(edges, weights, size=nodes)
        squared = torch.sparse.mm(adjacency, adjacency).coalesce()
        edges, weights = remove_self_loops(squared.indices(), squared.values())
        return edges, weights


def rings(run: Run) -> Iterator[tuple[Tensor, Tensor]]:
    nodes = torch.arange(run.settings["nodes"])
    for _ in range(run.steps):
        yield torch.rand(len(nodes), 3), torch.stack([nodes, nodes.roll(1)])


def leaky(run: Run) -> Iterator[float]:
    model = GraphUNet(3, 4, 1, depth=2)
    for features, edges in rings(run):
        yield model(features, edges).mean().item()


def fixed(run: Run) -> Iterator[float]:
    model = CooGraphUNet(3, 4, 1, depth=2)
    for features, edges in rings(run):
        yield model(features, edges).mean().item()
