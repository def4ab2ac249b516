"""A network that has been benchmarked once records its activations from then on.

To count spikes and operations, Benchmark.run() hooks the network's layers, and each hook appends
what it sees to a list. The run empties those lists after each batch, but in neurobench 1.0.2 it
leaves the hooks on when it returns. When training goes on, they keep every batch's activations,
and nothing empties them. The fix removes the hooks at the end of the run.

The leak is back in 2.3.0, which removes them only when the Benchmark is deleted.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import torch
from neurobench.benchmarks import Benchmark
from neurobench.models import TorchModel
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["neurobench==1.0.2"], "fixed": ["neurobench==1.0.3"]},
    "tags": ["released", "hooks"],
    "symptom": "Training goes on after a benchmark of the same network.",
    "fix": "Upgrade neurobench to 1.0.3. In 2.3.0, delete the Benchmark after its run.",
    "holder": "activation_",
    "pattern": "hook_not_removed",
    "source": "https://github.com/NeuroBench/neurobench/issues/184",
    "leaks_again": "2.3.0",
    "sizes": {"small": {"steps": 120}},
}


def workload(run: Run) -> Iterator[float]:
    net = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 1))
    held_out = DataLoader(TensorDataset(torch.randn(32, 16), torch.randn(32, 1)), batch_size=32)
    benchmark = Benchmark(TorchModel(net), held_out, [], [], [[], ["activation_sparsity"]])
    benchmark.run(quiet=True)

    optimizer = torch.optim.SGD(net.train().parameters(), lr=0.01)
    for _ in range(run.steps):
        loss = nn.functional.mse_loss(net(torch.randn(32, 16)), torch.randn(32, 1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()
