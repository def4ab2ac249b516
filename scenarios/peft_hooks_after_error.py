"""A mixed-adapter call that raises leaves its hooks on a PEFT model for good.

To give each row of a batch its own adapter, PEFT puts a hook on every LoRA layer for the length of
the call. The context manager that does so removes them after its yield, with no finally, so an
error skips the removal. A server that survives bad requests gains a hook a layer from each. The
stale hooks also run, and force their adapter_names on later calls that pass none. No release has a
fix. The handles are lost, so the workaround has to empty torch's private tables of hooks.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["peft==0.22.0"]},
    "tags": ["released", "exceptions", "hooks", "inference"],
    "pattern": "hook_not_removed",
    "memory": "host",
    "every": "failed request",
    "symptom": "A PEFT model is called with adapter_names, and some of the calls fail.",
    "fix": "After an error, remove the forward pre-hooks that the call added.",
    "holder": "_forward_pre_hooks",
    "source": "https://github.com/huggingface/peft/issues/3475",
    "sizes": {"small": {"steps": 160, "layers": 12}},
}
ADAPTERS = ["default", "__base__"]  # one for each row of a batch


class Net(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(16, 16) for _ in range(depth)))

    def forward(self, rows: Tensor) -> Tensor:
        scores: Tensor = self.layers(rows)
        return scores


def make_model(run: Run) -> nn.Module:
    config = LoraConfig(target_modules=r"layers\.\d+")
    model: nn.Module = get_peft_model(Net(run.settings["layers"]), config)
    return model.eval().requires_grad_(False)


def requests(run: Run) -> Iterator[Tensor]:
    for step in range(run.steps):
        yield torch.randn(2, 15 if step % 4 == 0 else 16)  # one in four has the wrong width


def leaky(run: Run) -> Iterator[float]:
    model = make_model(run)
    for rows in requests(run):
        try:
            score = model(rows, adapter_names=ADAPTERS).mean().item()
        except RuntimeError:
            score = 0.0
        yield score


def fixed(run: Run) -> Iterator[float]:
    model = make_model(run)
    for rows in requests(run):
        try:
            score = model(rows, adapter_names=ADAPTERS).mean().item()
        except RuntimeError:
            score = 0.0
            for module in model.modules():  # this model has no pre-hooks of its own
                module._forward_pre_hooks.clear()
                module._forward_pre_hooks_with_kwargs.clear()
        yield score
