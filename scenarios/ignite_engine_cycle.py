"""An Ignite engine with an event handler keeps its model until Python's collector comes by.

A handler is stored on the engine together with its arguments, and in pytorch-ignite 0.5.2 the first
of those is the engine itself. That cycle outlives the trial, and with it the step function, the
model, its gradients and the optimizer's state. The collector counts objects and not bytes, so a
search holds several dead models at once. The fix stores a weak reference to the engine.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import torch
from ignite.engine import Events, create_supervised_trainer
from torch import nn

SCENARIO = {
    "kind": "peak",
    "releases": {"leaky": ["pytorch-ignite==0.5.2"], "fixed": ["pytorch-ignite==0.5.3"]},
    "tags": ["released", "cycle", "callbacks"],
    "every": "trial",
    "symptom": "Each trial or fold has a trainer of its own, with a handler attached.",
    "fix": "Upgrade pytorch-ignite.",
    "holder": None,
    "pattern": "cyclic_garbage",
    "source": "https://github.com/pytorch/ignite/issues/3438",
    "upstream_fix": "https://github.com/pytorch/ignite/pull/3447",
    "sizes": {"small": {"steps": 60}},
}


def trial(batches: list[tuple[torch.Tensor, torch.Tensor]]) -> float:
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 1))
    trainer = create_supervised_trainer(model, torch.optim.Adam(model.parameters()), nn.MSELoss())
    losses: list[float] = []
    trainer.add_event_handler(
        Events.EPOCH_COMPLETED, lambda engine: losses.append(engine.state.output)
    )
    trainer.run(batches)
    return losses[-1]


def workload(run: Run) -> Iterator[float]:
    batches = [(torch.randn(16, 256), torch.randn(16, 1)) for _ in range(2)]
    for _ in range(run.steps):
        yield trial(batches)
