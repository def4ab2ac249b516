"""On a GPU, a Fourier transform keeps a plan for every length that it meets.

A plan has tables on the GPU, which cuFFT allocates for itself, and as much again on the host. So
nvidia-smi climbs while torch's allocated and reserved memory are level, and empty_cache() frees
nothing. The cache holds 4,096 plans unless torch.backends.cuda.cufft_plan_cache.max_size is lower.

Padding with zeros samples the same spectrum at other frequencies. The result here is the bin for
frequency zero, which it leaves as it is.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cuda"],
    "untried": ["cuda"],
    "unsupported": {
        "cpu": "cuFFT runs only on CUDA",
        "xla": "cuFFT runs only on CUDA",
    },
    "tags": ["cuda", "native", "cache"],
    "memory": "driver",
    "every": "new shape",
    "symptom": "nvidia-smi climbs with FFTs of varied lengths, and torch's figures do not.",
    "fix": "Transform at a fixed length, with n=, or lower cufft_plan_cache.max_size.",
    "source": "https://github.com/pytorch/pytorch/issues/94893",
    "sizes": {"small": {"steps": 400, "shortest": 9001, "longest": 16384}},
}


def clips(run: Run) -> Iterator[Tensor]:
    lengths = range(run.settings["shortest"], run.settings["longest"] + 1)
    for step in range(run.steps):
        yield torch.rand(lengths[step % len(lengths)], device=run.device)


def leaky(run: Run) -> Iterator[float]:
    for clip in clips(run):
        yield torch.fft.rfft(clip)[0].real.item()


def fixed(run: Run) -> Iterator[float]:
    for clip in clips(run):
        yield torch.fft.rfft(clip, n=run.settings["longest"])[0].real.item()


if __name__ == "__main__":
    main(__file__)
