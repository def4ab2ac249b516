"""Inference with a transformer that torch.export has traced.

The exported module runs a flat graph of operators, and frees each value after its last use. The
tracked peak would rise if that graph began to keep values, or the export kept a copy of the
weights.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from leakbench import Run, main

SCENARIO = {
    "kind": "peak",
    "backends": ["cpu", "cuda", "xla"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["workload", "inference", "compile"],
    "symptom": "A model that was exported with torch.export serves batches.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 32, "layers": 2, "width": 96, "batch": 16, "length": 96}},
}

VOCABULARY = 512
HEADS = 4


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.project_in = nn.Linear(width, 3 * width)
        self.project_out = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        projected = self.project_in(self.attention_norm(x))
        query, key, value = projected.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        merged: Tensor = self.project_out(attended.transpose(1, 2).flatten(2))
        x = x + merged
        hidden = functional.gelu(self.expand(self.mlp_norm(x)))
        change: Tensor = self.contract(hidden)
        return x + change


def healthy(run: Run) -> Iterator[float]:
    width = run.settings["width"]
    blocks = [Block(width) for _ in range(run.settings["layers"])]
    model = nn.Sequential(nn.Embedding(VOCABULARY, width), *blocks, nn.Linear(width, VOCABULARY))
    model.to(run.device).eval()
    shape = (run.settings["batch"], run.settings["length"])
    example = torch.randint(VOCABULARY, shape).to(run.device)
    exported = torch.export.export(model, (example,)).module()
    for _ in range(run.steps):
        tokens = torch.randint(VOCABULARY, shape).to(run.device)
        with torch.no_grad():
            score = exported(tokens).amax(2).mean()
        yield score.item()


# The exporter imports much of itself at first use. Doing that now keeps it out of the figures.
torch.export.export(nn.Linear(1, 1), (torch.ones(1),)).module()


if __name__ == "__main__":
    main(__file__)
