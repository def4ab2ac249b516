"""A transformer's training step under torch.compile.

The compiler's partitioner decides which activations are saved and which are computed again, and
the tracked peak follows that choice. It includes the graphs that the compiler keeps. The default
compiler here generates no code, so it needs no C++ toolchain, and no cache on disk changes its
figures. `--set compiler=inductor` measures the usual one.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from leakbench import Run, main

SCENARIO = {
    "kind": "peak",
    "backends": ["cpu", "cuda"],
    "unsupported": {"xla": "XLA compiles every step by itself: see transformer_training"},
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["workload", "training", "compile"],
    "symptom": "A transformer is trained under torch.compile.",
    "source": "Written for this suite",
    "sizes": {
        "small": {
            "steps": 32,
            "layers": 2,
            "width": 96,
            "batch": 4,
            "length": 96,
            "compiler": "aot_eager",
        }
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
    compiled = torch.compile(model, backend=run.settings["compiler"], fullgraph=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    shape = (run.settings["batch"], run.settings["length"] + 1)
    for _ in range(run.steps):
        tokens = torch.randint(VOCABULARY, shape).to(run.device)
        logits = compiled(tokens[:, :-1])
        loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


# The compiler imports much of itself at first use. Doing that now keeps it out of the figures.
torch.compile(nn.Sequential(nn.Linear(2, 2), nn.GELU()), backend="aot_eager")(torch.ones(2, 2))
torch.compiler.reset()  # or the model would count as a change of shapes


if __name__ == "__main__":
    main(__file__)
