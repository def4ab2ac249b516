"""A table that is rebuilt for the longest input so far grows in jumps, which get rarer and end.

Position tables and causal masks are often kept this way. Each new record length replaces the table
with a larger one, and the old one is freed. Once the longest input has come, nothing changes.
"""

from collections.abc import Iterator

import torch

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda"],
    "mocked": ["cuda"],
    "unsupported": {"xla": "every length would be compiled anew: see xla_recompilation"},
    "tags": ["control", "cache"],
    "symptom": "Memory jumps at a few early steps, each time on an input longer than any before.",
    "fix": "Run the longest input first, so that a lack of memory shows at once.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 240, "buckets": 12, "bucket": 16}},
}


def healthy(run: Run) -> Iterator[float]:
    mask = torch.empty(0, 0).to(run.device)
    for _ in range(run.steps):
        length = run.settings["bucket"] * (int(torch.randint(run.settings["buckets"], ())) + 1)
        if length > len(mask):
            mask = torch.full((length, length), -torch.inf).triu(1).to(run.device)
        scores = torch.randn(length).to(run.device) + mask[:length, :length]
        yield scores.softmax(dim=1)[-1].max().item()


if __name__ == "__main__":
    main(__file__)
