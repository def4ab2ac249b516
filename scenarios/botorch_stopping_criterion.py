"""BoTorch's stopping criterion keeps the graph of every loss, although it keeps only 11 values.

In botorch 0.11.3 the loop that fits a model with a torch optimizer hands the criterion its loss as
it is, with a graph. The criterion joins it to a window of recent losses with torch.cat(). The
window has a fixed length, but each one is computed from the last, so its graph leads back to every
step of the fit. The fix detaches the loss. Here the fit is resumed a step at a time, to measure it.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import torch
from botorch.models import SingleTaskGP
from botorch.optim.fit import fit_gpytorch_mll_torch
from botorch.optim.stopping import ExpMAStoppingCriterion
from gpytorch.kernels import RBFKernel
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.mlls import ExactMarginalLogLikelihood

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["botorch==0.11.3"], "fixed": ["botorch==0.12.0"]},
    "tags": ["released", "autograd", "optimizer"],
    "symptom": "A Gaussian process is fitted with a torch optimizer, for many steps.",
    "fix": "Upgrade botorch.",
    "holder": "_prev_fvals",
    "pattern": "running_loss_sum",
    "source": "https://github.com/meta-pytorch/botorch/issues/2526",
    "upstream_fix": "https://github.com/meta-pytorch/botorch/pull/2529",
    "sizes": {"small": {"steps": 120}},
}


def workload(run: Run) -> Iterator[float]:
    x, y = torch.rand(64, 3, dtype=torch.double), torch.randn(64, 1, dtype=torch.double)
    y = (y - y.mean()) / y.std()
    # The defaults differ between releases.
    gp = SingleTaskGP(
        x, y, likelihood=GaussianLikelihood(), covar_module=RBFKernel(), outcome_transform=None
    )
    mll = ExactMarginalLogLikelihood(gp.likelihood, gp)
    optimizer, criterion = torch.optim.Adam(mll.parameters()), ExpMAStoppingCriterion()
    for _ in range(run.steps):
        result = fit_gpytorch_mll_torch(
            mll, step_limit=1, optimizer=optimizer, stopping_criterion=criterion
        )
        yield result.fval
