"""A training step of a small causal transformer, with AdamW.

Nothing leaks here. The peak is tracked, so that a change in torch that costs memory is seen. It
comes early in the backward pass, when all the saved activations are alive beside the optimizer's
state. The other transformer workloads train the same model in other ways.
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
    "tags": ["workload", "training"],
    "symptom": "A transformer is trained.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 32, "layers": 2, "width": 96, "batch": 4, "length": 96}},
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
    model.to(run.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    shape = (run.settings["batch"], run.settings["length"] + 1)
    for _ in range(run.steps):
        tokens = torch.randint(VOCABULARY, shape).to(run.device)
        logits = model(tokens[:, :-1])
        loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    main(__file__)
