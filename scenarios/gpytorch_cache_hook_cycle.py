"""A Gaussian process that predicts with gradients through its caches is never freed.

With detach_test_caches(False), which BoTorch's propagate_grads() sets, a model's prediction
strategy caches a tensor that has a graph. To drop that cache after backward(), it puts a hook on
the tensor's grad_fn, and the hook refers to the strategy. The cycle runs through autograd's C++
nodes, where the collector cannot follow it. So each fantasy model that predicts without a
backward() leaves its kernel matrices behind. The fix, merged after 1.15.2, gives the hook a weak
reference. The workaround here is to do the hook's work by hand.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import gpytorch
import torch
from gpytorch.distributions import MultivariateNormal
from gpytorch.utils.memoize import clear_cache_hook
from torch import Tensor

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["gpytorch==1.15.2"]},
    "tags": ["released", "hooks", "cycle", "autograd"],
    "symptom": "Fantasy models predict under detach_test_caches(False), and are thrown away.",
    "fix": "Call clear_cache_hook() on the model's prediction_strategy before dropping it.",
    "holder": "_memoize_cache",
    "source": "https://github.com/cornellius-gp/gpytorch/issues/2631",
    "upstream_fix": "https://github.com/cornellius-gp/gpytorch/pull/2734",
    "sizes": {"small": {"steps": 120}},
}


class Process(gpytorch.models.ExactGP):  # type: ignore[misc]
    def __init__(self, x: Tensor, y: Tensor) -> None:
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.RBFKernel()

    def forward(self, x: Tensor) -> MultivariateNormal:
        return MultivariateNormal(self.mean(x), self.kernel(x))


def leaky(run: Run) -> Iterator[float]:
    model, grid = Process(torch.rand(32, 3), torch.rand(32)).eval(), torch.rand(16, 3)
    model(grid)  # a fantasy model starts from the caches of a first prediction
    for _ in range(run.steps):
        fantasy = model.get_fantasy_model(torch.rand(4, 3), torch.rand(4))
        with gpytorch.settings.detach_test_caches(False):
            variance = fantasy(grid).variance.mean().item()
        yield variance


def fixed(run: Run) -> Iterator[float]:
    model, grid = Process(torch.rand(32, 3), torch.rand(32)).eval(), torch.rand(16, 3)
    model(grid)  # a fantasy model starts from the caches of a first prediction
    for _ in range(run.steps):
        fantasy = model.get_fantasy_model(torch.rand(4, 3), torch.rand(4))
        with gpytorch.settings.detach_test_caches(False):
            variance = fantasy(grid).variance.mean().item()
        clear_cache_hook(fantasy.prediction_strategy)
        yield variance
