"""A decoder reads a prompt and then generates tokens, with a cache of keys and values.

A step is one whole answer. The cache is made again for each, and grows by concatenation, as it
does in most libraries. The peak is tracked: it comes while the prompt is read.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from leakbench import Run, main

SCENARIO = {
    "kind": "peak",
    "backends": ["cpu", "cuda"],
    "unsupported": {"xla": "every length would be compiled anew: see xla_recompilation"},
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["workload", "inference", "cache"],
    "symptom": "A decoder generates text with a cache of keys and values.",
    "source": "Written for this suite",
    "sizes": {
        "small": {"steps": 32, "layers": 2, "width": 96, "batch": 8, "length": 128, "answer": 8}
    },
}

VOCABULARY = 512
HEADS = 4

Cache = list[Tensor]  # one block's keys and values, or nothing before the prompt


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(width)
        self.project_in = nn.Linear(width, 3 * width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor, cache: Cache) -> Tensor:
        projected = self.project_in(self.norm(x))
        query, key, value = projected.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        is_prompt = not cache
        if cache:
            key = torch.cat([cache[0], key], dim=2)
            value = torch.cat([cache[1], value], dim=2)
        cache[:] = [key, value]
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=is_prompt)
        change: Tensor = self.mlp(attended.transpose(1, 2).flatten(2))
        return x + change


class Decoder(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.head = nn.Linear(width, VOCABULARY)

    @torch.inference_mode()
    def generate(self, tokens: Tensor, count: int) -> Tensor:
        """Return the last of `count` new tokens for each prompt."""
        caches: list[Cache] = [[] for _ in self.blocks]
        for _ in range(count):
            x = self.embed(tokens)
            for block, cache in zip(self.blocks, caches, strict=True):
                x = block(x, cache)
            tokens = self.head(x[:, -1:]).argmax(2)
        return tokens


def healthy(run: Run) -> Iterator[float]:
    model = Decoder(run.settings["width"], run.settings["layers"]).to(run.device)
    shape = (run.settings["batch"], run.settings["length"])
    for _ in range(run.steps):
        prompts = torch.randint(VOCABULARY, shape).to(run.device)
        yield model.generate(prompts, run.settings["answer"]).sum().item()


if __name__ == "__main__":
    main(__file__)
