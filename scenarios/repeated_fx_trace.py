"""Every torch.fx trace leaves its generated source in tables that are never emptied.

fx writes a forward() for each GraphModule, and files the text so that tracebacks can show it. The
entry stays when the module goes. Copying or recompiling a GraphModule adds one too. That is less
than a KiB for this small model, so it takes a service that traces at each request to notice.

A trace also leaves much more than that in cycles, which are no leak. Both variants collect them.
"""

import gc
from collections.abc import Iterator

import torch
from torch import fx, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "only source text is kept, and no device takes part",
        "xla": "only source text is kept, and no device takes part",
    },
    "tags": ["torch-bug", "cache", "inference", "by-release"],
    "memory": "host",
    "every": "trace",
    "symptom": "A model is traced with torch.fx again and again.",
    "fix": "Trace once and reuse the GraphModule, which shares the model's weights.",
    "holder": "cache",
    "source": "_EvalCacheLoader, in torch/fx/graph_module.py",
    "sizes": {"small": {"steps": 120, "width": 16}},
    "seen": [{"torch": "2.9..", "status": "reproduced"}],
}


def make_model(run: Run) -> nn.Module:
    return nn.Sequential(nn.Linear(run.settings["width"], 1), nn.Sigmoid()).requires_grad_(False)


def leaky(run: Run) -> Iterator[float]:
    model = make_model(run)
    for _ in range(run.steps):
        traced = fx.symbolic_trace(model)
        gc.collect()
        yield traced(torch.randn(run.settings["width"])).item()


def fixed(run: Run) -> Iterator[float]:
    model = make_model(run)
    traced = fx.symbolic_trace(model)
    for _ in range(run.steps):
        gc.collect()
        yield traced(torch.randn(run.settings["width"])).item()


if __name__ == "__main__":
    main(__file__)
