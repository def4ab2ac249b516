"""A TensorDict that has been dropped keeps its tensors until Python's collector next runs.

In tensordict 0.8.1 a TensorDict chooses a method to validate new values with, and stores it on
itself. A bound method refers to its object, so that is a reference cycle. The collector counts
objects and not bytes: many batches pile up before it runs, which can fill a GPU although nothing
is lost for good. The fix no longer stores the method.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import torch
from tensordict import TensorDict
from torch import nn

SCENARIO = {
    "kind": "peak",
    "releases": {"leaky": ["tensordict==0.8.1"], "fixed": ["tensordict==0.8.2"]},
    "tags": ["released", "cycle"],
    "symptom": "Each batch is a new TensorDict, and old ones stay until the collector runs.",
    "fix": "Upgrade tensordict.",
    "source": "https://github.com/pytorch/tensordict/issues/1309",
    "upstream_fix": "https://github.com/pytorch/tensordict/pull/1310",
    "sizes": {"small": {"steps": 200}},
}


def workload(run: Run) -> Iterator[float]:
    policy = nn.Linear(256, 8)
    optimizer = torch.optim.SGD(policy.parameters(), lr=0.01)
    for _ in range(run.steps):
        batch = TensorDict({"observation": torch.randn(128, 256)}, batch_size=[128])
        batch["action"] = policy(batch["observation"])
        loss = batch["action"].square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()
