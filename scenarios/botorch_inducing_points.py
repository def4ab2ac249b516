"""Each variational GP that BoTorch builds leaves tensors that nothing can free.

The model chooses its inducing points by a pivoted Cholesky factorization of the kernel matrix,
which requires grad. The routine fills its factor in place, a row at a time, from the rows so far.
Our reading is that autograd saves those rows as views of the factor, whose own graph then leads
back to them. That cycle is all in C++, so gc.collect() does not help. The fix evaluates the kernel
under no_grad(), and refuses a matrix that requires grad.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import torch
from botorch.models import SingleTaskVariationalGP

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["botorch==0.8.5"], "fixed": ["botorch==0.9.1"]},
    "tags": ["released", "autograd", "cycle", "views"],
    "pattern": "saved_output_view",
    "every": "model",
    "symptom": "A SingleTaskVariationalGP is built in each round, and dropped.",
    "fix": "Upgrade botorch.",
    "holder": "<unrooted Tensor>",
    "source": "https://github.com/meta-pytorch/botorch/issues/1788",
    "upstream_fix": "https://github.com/meta-pytorch/botorch/pull/1890",
    "sizes": {"small": {"steps": 120}},
}


def workload(run: Run) -> Iterator[float]:
    for _ in range(run.steps):
        observed = torch.rand(64, 3, dtype=torch.double)
        gp = SingleTaskVariationalGP(observed, inducing_points=8)
        # The first point is a tie that rounding breaks, so releases may choose different ones.
        yield float(len(gp.model.variational_strategy.inducing_points))
