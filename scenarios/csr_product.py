"""Multiplying two CSR matrices on the CPU loses native memory at every call.

No autograd is involved, and no Python object is left behind: the memory is allocated inside the
product and never freed, so only the end of the process returns it. This loop counts the paths of
two edges in one random graph after another. The same product in the COO layout loses nothing.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "the bug is in the CPU's kernel",
        "xla": "XLA has no sparse layouts",
    },
    "tags": ["torch-bug", "sparse", "native", "by-release"],
    "memory": "host",
    "symptom": "Two sparse CSR matrices are multiplied.",
    "fix": "Multiply in the COO layout.",
    "source": "Found by this project; we know of no report",
    "sizes": {"small": {"steps": 120, "nodes": 64}},
    "seen": [{"torch": "2.9..", "system": "Linux x86_64", "status": "reproduced"}],
}


def graphs(run: Run) -> Iterator[Tensor]:
    nodes = run.settings["nodes"]
    for _ in range(run.steps):
        yield (torch.rand(nodes, nodes) < 0.1).float()


def leaky(run: Run) -> Iterator[float]:
    for graph in graphs(run):
        edges = graph.to_sparse_csr()
        yield torch.sparse.mm(edges, edges).to_dense().sum().item()


def fixed(run: Run) -> Iterator[float]:
    for graph in graphs(run):
        edges = graph.to_sparse_coo()
        yield torch.sparse.mm(edges, edges).to_dense().sum().item()


if __name__ == "__main__":
    main(__file__)
