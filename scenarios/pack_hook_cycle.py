"""A pack hook that returns the tensor it was given ties that tensor to its own graph.

Some operators, such as softmax, save their output for the backward pass. torch stores it without
its grad_fn, to avoid a cycle. A pack hook gets the live tensor, and returning it makes the node own
the tensor that owns the node. backward() opens the cycles that it passes through. A branch that it
never reaches, like the confidence that is only logged here, stays even after gc.collect().
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "tags": ["autograd", "cycle", "hooks"],
    "symptom": "Activations are offloaded or counted with saved_tensors_hooks.",
    "fix": "Return tensor.detach() from the pack hook, never the tensor itself.",
    "source": "https://github.com/pytorch/pytorch/issues/115255",
    "sizes": {"small": {"steps": 120, "batch": 32, "width": 32, "classes": 100}},
}


def train(run: Run, pack: Callable[[Tensor], Tensor]) -> Iterator[float]:
    batch, width, classes = (run.settings[name] for name in ("batch", "width", "classes"))
    model = nn.Linear(width, classes).to(run.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(run.steps):
        x, labels = torch.randn(batch, width), torch.randint(classes, (batch,))
        with saved_tensors_hooks(pack, lambda packed: packed):
            logits = model(x.to(run.device))
            loss = nn.functional.cross_entropy(logits, labels.to(run.device))
            confidence = logits.softmax(dim=1).max().item()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield confidence


def leaky(run: Run) -> Iterator[float]:
    yield from train(run, pack=lambda tensor: tensor)


def fixed(run: Run) -> Iterator[float]:
    yield from train(run, pack=lambda tensor: tensor.detach())


if __name__ == "__main__":
    main(__file__)
