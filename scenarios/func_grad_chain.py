"""A torch.func loop that starts from a module's own parameters keeps every step's forward pass.

torch.func.grad() needs no requires_grad, but a module's parameters have it. So ordinary autograd
records all that grad() does, in case you want a gradient of the gradient. Each new weight then
leads back to the old one, to its gradient and to the activations behind that. There is no
backward() in this style of loop to free any of it.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["autograd", "optimizer"],
    "symptom": "A training loop is written with torch.func.grad() and functional_call().",
    "fix": "Detach the parameters once, before the loop.",
    "holder": "params",
    "source": "https://github.com/pytorch/functorch/issues/639",
    "sizes": {"small": {"steps": 200, "batch": 32, "width": 32}},
}

Params = dict[str, Tensor]


def descend(run: Run, model: nn.Module, params: Params) -> tuple[Params, float]:
    """The parameters after one step, and its loss."""

    def loss_of(params: Params, x: Tensor) -> Tensor:
        return nn.functional.mse_loss(torch.func.functional_call(model, params, x).tanh(), x)

    x = torch.randn(run.settings["batch"], run.settings["width"]).to(run.device)
    grads, loss = torch.func.grad_and_value(loss_of)(params, x)
    return {name: param - 0.1 * grads[name] for name, param in params.items()}, loss.item()


def leaky(run: Run) -> Iterator[float]:
    model = nn.Linear(run.settings["width"], run.settings["width"]).to(run.device)
    params: Params = dict(model.named_parameters())
    for _ in range(run.steps):
        params, loss = descend(run, model, params)
        yield loss


def fixed(run: Run) -> Iterator[float]:
    model = nn.Linear(run.settings["width"], run.settings["width"]).to(run.device)
    params: Params = {name: param.detach() for name, param in model.named_parameters()}
    for _ in range(run.steps):
        params, loss = descend(run, model, params)
        yield loss


if __name__ == "__main__":
    main(__file__)
