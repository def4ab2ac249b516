"""A decoder's cache of keys and values grows with every token, and goes when the answer ends.

A step here is one token. Memory rises through each answer, and answers differ in length, so the
teeth of the sawtooth are uneven. Each starts from the same level.
"""

from collections.abc import Iterator

import torch
from torch import nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda"],
    "unsupported": {"xla": "every length would be compiled anew: see xla_recompilation"},
    "tags": ["control", "cache", "inference"],
    "symptom": "Memory rises with each generated token, and falls between requests.",
    "fix": "Limit the length of an answer: the peak is set by the longest.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 320, "longest": 32, "width": 128}},
}


def healthy(run: Run) -> Iterator[float]:
    width, longest = run.settings["width"], run.settings["longest"]
    project = nn.Linear(width, 3 * width).to(run.device).requires_grad_(False)
    left = 0
    for _ in range(run.steps):
        if not left:
            left = int(torch.randint(longest, ())) + 1
            keys = values = torch.empty(0, width).to(run.device)
        query, key, value = project(torch.randn(1, width).to(run.device)).chunk(3, dim=1)
        keys, values = torch.cat([keys, key]), torch.cat([values, value])
        left -= 1
        yield nn.functional.scaled_dot_product_attention(query, keys, values).mean().item()


if __name__ == "__main__":
    main(__file__)
