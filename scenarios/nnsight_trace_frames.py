"""Each nnsight trace leaves what it saved in a reference cycle, until Python's collector comes by.

nnsight turns the body of a `with model.trace()` block into a function, and runs that. In nnsight
0.5.8 the tracer keeps the function's frame, whose variables include the tracer and the saved
activations. The collector counts objects and not bytes, so the activations of many traces pile up.
The fix drops the frame, and the tracer's mediators, when the trace ends.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import torch
from nnsight import NNsight
from torch import Tensor, nn

SCENARIO = {
    "kind": "peak",
    "releases": {"leaky": ["nnsight==0.5.8"], "fixed": ["nnsight==0.5.9"]},
    "tags": ["released", "cycle", "inference"],
    "symptom": "A model is traced in a loop, and an output is saved each time.",
    "fix": "Upgrade nnsight.",
    "holder": None,
    "pattern": "cyclic_garbage",
    "source": "https://github.com/ndif-team/nnsight/issues/538",
    "upstream_fix": "https://github.com/ndif-team/nnsight/pull/540",
    "version": 2,
    # Both releases leave small cycles, collected about every 120 traces: see several collections.
    "sizes": {"small": {"steps": 600, "vocabulary": 4096}},
}


def mean_logit(model: NNsight, tokens: Tensor) -> float:
    with model.trace(tokens):
        logits = model[1].output.save()
    return float(logits.mean().item())


def workload(run: Run) -> Iterator[float]:
    vocabulary = run.settings["vocabulary"]
    layers = nn.Sequential(nn.Embedding(vocabulary, 16), nn.Linear(16, vocabulary))
    model = NNsight(layers.requires_grad_(False))
    for _ in range(run.steps):
        yield mean_logit(model, torch.randint(vocabulary, (4, 16)))
