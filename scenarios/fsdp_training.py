"""A transformer's training step under fully_shard, in two ranks.

Each rank holds half of the weights, the gradients and the optimizer's state, and gathers one
block's weights at a time. Each rank's peak is tracked, and the scenario's peak is their sum.

Under torch 2.10 and 2.11 it leaks 27 KiB a step in each rank, at `optimizer.step()`: DTensor
caches entries for AdamW's `addcdiv_`, whose step size is new each time. Nothing is expected there.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn import functional

from leakbench import Run, main

SCENARIO = {
    "kind": "peak",
    "backends": ["cpu", "cuda"],
    "unsupported": {"xla": "XLA shards models with classes of its own"},
    "seen": [{"torch": "2.9..2.9", "status": "clean"}, {"torch": "2.12..", "status": "clean"}],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["workload", "training", "processes"],
    "symptom": "A transformer is trained with fully sharded data parallelism.",
    "source": "Written for this suite",
    "sizes": {
        "small": {"steps": 96, "layers": 2, "width": 96, "batch": 4, "length": 96, "ranks": 2}
    },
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
    # A new mesh on GPUs would start NCCL, which needs a GPU for each rank.
    assert distributed.group.WORLD
    mesh = DeviceMesh.from_group(distributed.group.WORLD, run.device.type)
    for module in (*blocks, model):
        fully_shard(module, mesh=mesh)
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
