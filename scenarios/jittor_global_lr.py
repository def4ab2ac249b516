"""In Jittor, a learning rate that still wants a gradient keeps the graph of every update.

Every float variable in Jittor wants a gradient until told otherwise, and an operation lives while
it lies between such a variable that Python holds and a result that Python holds. `lr` is held for
the whole run and takes part in each update, so all updates since the first lie between it and the
current weights. `jt.liveness_info()` counts them.

The source shows only the fixed code. Stopping the gradient of `lr` is enough here, as the old
weights are replaced in place. In torch it is not: see global_grad.
"""

from collections.abc import Iterator
from typing import Any

import jittor as jt
import numpy as np

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "framework": "jittor",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "Jittor is built here without CUDA, whose libraries it would download",
        "xla": "Jittor has no XLA backend",
    },
    "tags": ["jittor", "autograd", "optimizer"],
    "symptom": "In Jittor, lived_vars climbs in a loop with a hand-written update.",
    "fix": "Call stop_grad() on the learning rate.",
    "holder": None,
    "source": "Jittor's regression tests, which assert on liveness_info() after each step",
    "sizes": {
        "small": {"steps": 200, "batch": 50, "hidden": 10},
        "source": {"steps": 1000},
    },
}


def make_model(run: Run) -> Any:
    hidden = run.settings["hidden"]
    return jt.nn.Sequential(jt.nn.Linear(1, hidden), jt.nn.ReLU(), jt.nn.Linear(hidden, 1))


def train_step(run: Run, model: Any, lr: Any) -> float:
    """One step of fitting y = x * x."""
    x = np.random.rand(run.settings["batch"], 1).astype(np.float32)
    loss = (model(jt.array(x)) - jt.array(x * x)).sqr().mean()
    weights = model.parameters()
    for weight, grad in zip(weights, jt.grad(loss, weights), strict=True):
        weight -= grad * lr
    return float(loss.item())


def leaky(run: Run) -> Iterator[float]:
    model = make_model(run)
    lr = jt.float32(0.05)
    for _ in range(run.steps):
        yield train_step(run, model, lr)


def fixed(run: Run) -> Iterator[float]:
    model = make_model(run)
    lr = jt.float32(0.05).stop_grad()
    for _ in range(run.steps):
        yield train_step(run, model, lr)


if __name__ == "__main__":
    main(__file__)
