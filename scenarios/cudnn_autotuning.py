"""cuDNN's autotuner takes memory for each input size that it first meets, and then no more.

With torch.backends.cudnn.benchmark on, the first convolution at a size tries several algorithms.
That loads their kernels, over 100 MiB on the host, and leaves their workspaces in the GPU's cache.
Here there are six sizes, and all have come by step 60. With ever new sizes it is cudnn_plan_cache.
"""

from collections.abc import Iterator

import torch
from torch import nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cuda"],
    "untried": ["cuda"],
    "unsupported": {
        "cpu": "cuDNN runs only on CUDA",
        "xla": "cuDNN runs only on CUDA",
    },
    "tags": ["control", "cuda", "cache"],
    "memory": "reserved",
    "symptom": "Host and reserved GPU memory climb in stairs over the first few dozen steps.",
    "fix": "Judge memory only after every input size has been seen once.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 400, "sizes": 6, "every": 10, "batch": 4}},
}


def healthy(run: Run) -> Iterator[float]:
    torch.backends.cudnn.benchmark = True
    model = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU()).to(run.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    sides = range(24, 24 + 8 * run.settings["sizes"], 8)
    for step in range(run.steps):
        side = sides[step // run.settings["every"] % len(sides)]
        images = torch.randn(run.settings["batch"], 16, side, side, device=run.device)
        optimizer.zero_grad()
        loss = model(images).square().mean()
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    main(__file__)
