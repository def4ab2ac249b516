"""Predictions that are collected for a metric pile up for a whole epoch, and are then dropped.

A metric such as AUROC needs every prediction at once. Within an epoch memory climbs in a straight
line, and a look at less than two epochs finds a leak. But each epoch starts from the same level.
Without the clear() it would be a leak. Without detach() the peak would hold every graph as well.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["control", "logging"],
    "symptom": "Memory climbs through each epoch, and falls back at its end.",
    "fix": "For a lower peak, keep running sums, or move the predictions to the CPU.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 1800, "epoch": 500, "batch": 16, "classes": 50}},
    "caps": {"xla": {"steps": 360, "epoch": 100}},
}


def healthy(run: Run) -> Iterator[float]:
    model = nn.Linear(16, run.settings["classes"]).to(run.device)
    predictions: list[Tensor] = []
    confidence = 0.0
    for _ in range(run.steps):
        x = torch.randn(run.settings["batch"], 16).to(run.device)
        predictions.append(model(x).softmax(dim=1).detach())
        if len(predictions) == run.settings["epoch"]:
            confidence = torch.cat(predictions).amax(dim=1).mean().item()
            predictions.clear()
        yield confidence


if __name__ == "__main__":
    main(__file__)
