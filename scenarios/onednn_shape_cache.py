"""On the CPU, a convolution compiles and keeps a kernel for every input shape that it meets.

oneDNN caches what it builds for each shape, in native memory. The cache is bounded, so this growth
does end, but only after about a thousand shapes. Padding each input to one of a few lengths, and
cutting the output back, gives the same result.

Setting ONEDNN_PRIMITIVE_CACHE_CAPACITY and LRU_CACHE_CAPACITY lower also bounds it, at the cost of
compiling again.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "oneDNN runs only the CPU's convolutions",
        "xla": "XLA compiles for itself: see xla_recompilation",
    },
    "tags": ["native", "cache", "inference", "by-release"],
    "memory": "host",
    "every": "new shape",
    "symptom": "Convolutions run on the CPU, and inputs vary in size.",
    "fix": "Pad inputs to a few fixed sizes.",
    "evidence": "native-shapes",
    "source": "https://github.com/pytorch/pytorch/issues/27971",
    "sizes": {"small": {"steps": 96, "channels": 8, "longest": 2048}},
    "seen": [{"torch": "2.9..", "system": "Linux x86_64", "status": "reproduced"}],
}


def make_model(run: Run) -> nn.Module:
    return nn.Conv1d(run.settings["channels"], 16, 5, padding=2).requires_grad_(False)


def recordings(run: Run) -> Iterator[Tensor]:
    """Pairs of signals, each pair of another length."""
    longest = run.settings["longest"]
    tape, cuts = torch.randn(2, run.settings["channels"], longest), torch.randperm(longest)
    for step in range(run.steps):
        yield tape[..., int(cuts[step % longest]) :]


def leaky(run: Run) -> Iterator[float]:
    model = make_model(run)
    for signal in recordings(run):
        yield model(signal).abs().mean().item()


def fixed(run: Run) -> Iterator[float]:
    model = make_model(run)
    for signal in recordings(run):
        length = signal.shape[-1]
        padded = nn.functional.pad(signal, (0, run.settings["longest"] - length))
        yield model(padded)[..., :length].abs().mean().item()


if __name__ == "__main__":
    main(__file__)
