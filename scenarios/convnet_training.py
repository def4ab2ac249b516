"""A training step of a small residual convolutional net, with batch norm and SGD.

Nearly all of the peak is feature maps that were saved for the backward pass. It is tracked, since
it depends on what convolutions, batch norm and pooling save.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from leakbench import Run, main

SCENARIO = {
    "kind": "peak",
    "backends": ["cpu", "cuda", "xla"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["workload", "training"],
    "symptom": "A convolutional net is trained.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 32, "channels": 16, "batch": 16, "size": 32}},
}

CLASSES = 10


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.first_norm = nn.BatchNorm2d(channels)
        self.second = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.second_norm = nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        hidden = functional.relu(self.first_norm(self.first(x)))
        return functional.relu(x + self.second_norm(self.second(hidden)))


def healthy(run: Run) -> Iterator[float]:
    channels = run.settings["channels"]
    batch = run.settings["batch"]
    size = run.settings["size"]
    model = nn.Sequential(
        nn.Conv2d(3, channels, 3, padding=1),
        Residual(channels),
        nn.MaxPool2d(2),
        Residual(channels),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(channels, CLASSES),
    ).to(run.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for _ in range(run.steps):
        images = torch.randn(batch, 3, size, size).to(run.device)
        labels = torch.randint(CLASSES, (batch,)).to(run.device)
        loss = functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    main(__file__)
