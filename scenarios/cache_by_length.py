"""A cache with an entry for each sequence length keeps a table for every length it has seen.

With inputs of one length it holds one table, which is how it gets through the tests. With real text
nearly every batch has a new length. The cache does stop, once it has them all, but by then it holds
a thousand tables that are each the beginning of the longest. The same goes for masks.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "unsupported": {"xla": "every length would be compiled anew: see xla_recompilation"},
    "tags": ["cache", "inference"],
    "every": "new shape",
    "symptom": "A model caches position tables or masks, and its inputs vary in length.",
    "fix": "Keep one table for the longest input, and slice it.",
    "holder": "by_length",
    "source": "https://github.com/lucidrains/rotary-embedding-torch/issues/15",
    "sizes": {"small": {"steps": 120, "longest": 2048, "width": 8}},
}


def positions(run: Run, length: int) -> Tensor:
    angles = torch.outer(torch.arange(length), torch.logspace(0, -4, run.settings["width"]))
    return angles.cos().to(run.device)


def texts(run: Run) -> Iterator[Tensor]:
    longest = run.settings["longest"]
    for _ in range(run.steps):
        length = int(torch.randint(longest // 2, longest + 1, ()))
        yield torch.rand(length, run.settings["width"]).to(run.device)


def leaky(run: Run) -> Iterator[float]:
    by_length: dict[int, Tensor] = {}
    for x in texts(run):
        if len(x) not in by_length:
            by_length[len(x)] = positions(run, len(x))
        yield (x * by_length[len(x)]).mean().item()


def fixed(run: Run) -> Iterator[float]:
    table = positions(run, run.settings["longest"])
    for x in texts(run):
        yield (x * table[: len(x)]).mean().item()


if __name__ == "__main__":
    main(__file__)
