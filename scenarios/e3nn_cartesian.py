"""Each conversion with e3nn's CartesianTensor generates code, which torch never drops.

to_cartesian() and from_cartesian() need one matrix, the change of basis. To get it they build a
whole ReducedTensorProducts module at every call, and that module writes its forward() with
torch.fx. The module goes, but fx has filed its source in tables that are never emptied. No release
has a fix. Both methods accept the module as an argument, so it can be built once.

A call also leaves more than that in cycles, which are no leak. Both variants collect them.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

import gc
from collections.abc import Iterator

import torch
from e3nn.io import CartesianTensor

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["e3nn==0.6.0"]},
    "tags": ["released", "cache"],
    "pattern": "repeated_fx_trace",
    "memory": "host",
    "symptom": "A model converts its output with e3nn's CartesianTensor.",
    "fix": "Call reduced_tensor_products() once, and pass its result as rtp.",
    "holder": "eval_cache",
    "source": "https://github.com/e3nn/e3nn/issues/534",
    "sizes": {"small": {"steps": 24}},
}


def leaky(run: Run) -> Iterator[float]:
    symmetric = CartesianTensor("ij=ji")
    for _ in range(run.steps):
        stress = symmetric.to_cartesian(torch.randn(6))
        gc.collect()
        yield stress.trace().item()


def fixed(run: Run) -> Iterator[float]:
    symmetric = CartesianTensor("ij=ji")
    rtp = symmetric.reduced_tensor_products()
    for _ in range(run.steps):
        stress = symmetric.to_cartesian(torch.randn(6), rtp=rtp)
        gc.collect()
        yield stress.trace().item()
