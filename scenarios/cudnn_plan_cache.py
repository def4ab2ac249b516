"""On a GPU, a convolution keeps a plan in host memory for every input shape that it meets.

cuDNN works out how to run each shape, and torch caches the result: about 32 KiB a shape here. The
GPU's memory is level, and no Python object grows. The cache holds 10,000 plans for each thread,
unless TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT says otherwise, so the growth ends, but late.

cuDNN's attention does the same for every new sequence length, with about 1.6 MiB for each.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cuda"],
    "untried": ["cuda"],
    "unsupported": {
        "cpu": "the CPU's convolutions have another cache: see onednn_shape_cache",
        "xla": "XLA compiles for itself: see xla_recompilation",
    },
    "tags": ["cuda", "native", "cache", "inference"],
    "memory": "host",
    "every": "new shape",
    "symptom": "A GPU job's host memory grows with every new input size, and levels off only late.",
    "fix": "Pad inputs to a few fixed sizes.",
    "evidence": "native-shapes",
    "source": "https://github.com/pytorch/pytorch/issues/98688",
    "sizes": {"small": {"steps": 400, "smallest": 32, "heights": 61, "bucket": 128}},
}


def make_model(run: Run) -> nn.Module:
    return nn.Conv2d(8, 16, 3).to(run.device).requires_grad_(False)


def images(run: Run) -> Iterator[Tensor]:
    """No two are of the same size."""
    smallest, heights = run.settings["smallest"], run.settings["heights"]
    for step in range(run.steps):
        height, width = smallest + step % heights, smallest + step // heights
        yield torch.randn(1, 8, height, width, device=run.device)


def leaky(run: Run) -> Iterator[float]:
    model = make_model(run)
    for image in images(run):
        yield model(image).abs().sum().item()


def fixed(run: Run) -> Iterator[float]:
    model, bucket = make_model(run), run.settings["bucket"]
    for image in images(run):
        height, width = image.shape[2:]
        padded = nn.functional.pad(image, (0, -width % bucket, 0, -height % bucket))
        yield model(padded)[..., : height - 2, : width - 2].abs().sum().item()


if __name__ == "__main__":
    main(__file__)
