"""A CSR weight that is used twice in one graph loses native memory at every backward pass.

Dropping the gradient does not return the memory, and no Python object refers to it. This loop
sends signals twice along the weighted edges of a graph. In the COO layout it loses nothing.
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
    "symptom": "A parameter is a sparse CSR matrix.",
    "fix": "Keep the parameter in the COO layout.",
    "source": "https://github.com/pytorch/pytorch/issues/109445",
    "sizes": {"small": {"steps": 120, "nodes": 64}},
    "seen": [{"torch": "2.9..", "system": "Linux x86_64", "status": "reproduced"}],
}


def weighted_graph(run: Run) -> Tensor:
    shape = (run.settings["nodes"],) * 2
    return torch.rand(shape) * (torch.rand(shape) < 0.2)


def gradients(run: Run, edges: Tensor) -> Iterator[float]:
    """The size of the edges' gradient, for one batch of signals after another."""
    for _ in range(run.steps):
        near = torch.sparse.mm(edges, torch.randn(len(edges), 8)).relu()
        far = torch.sparse.mm(edges, near)
        (grad,) = torch.autograd.grad(far.square().mean(), [edges])
        yield grad.to_dense().abs().sum().item()


def leaky(run: Run) -> Iterator[float]:
    edges = weighted_graph(run).to_sparse_csr()
    yield from gradients(run, edges.requires_grad_())


def fixed(run: Run) -> Iterator[float]:
    edges = weighted_graph(run).to_sparse_coo()
    yield from gradients(run, edges.requires_grad_())


if __name__ == "__main__":
    main(__file__)
