"""A metric that is used once and dropped keeps its states until Python's collector comes by.

Metric.__init__ wraps the bound methods update and compute, and stores the wrappers on the metric.
Our reading is that this cycle is why dropping the last reference frees nothing. A metric such as
average precision stores every prediction, and the collector counts objects and not bytes, so those
of many dead metrics pile up. Upstream's answer is in its docs: call reset(), or reuse one metric.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import torch
from torchmetrics.classification import BinaryAveragePrecision

SCENARIO = {
    "kind": "peak",
    "releases": {"leaky": ["torchmetrics==1.9.0"]},
    "tags": ["released", "cycle", "logging"],
    "symptom": "A new metric is made for each evaluation, and dropped without reset().",
    "fix": "Call reset() when done with a metric.",
    "holder": None,
    "pattern": "cyclic_garbage",
    "source": "https://github.com/Lightning-AI/torchmetrics/issues/1949",
    "sizes": {"small": {"steps": 120, "side": 256}},
}


def leaky(run: Run) -> Iterator[float]:
    for _ in range(run.steps):
        scores = torch.rand(run.settings["side"], run.settings["side"])  # one for each pixel
        metric = BinaryAveragePrecision()
        metric.update(scores, torch.bernoulli(scores).long())
        precision = metric.compute().item()
        yield precision


def fixed(run: Run) -> Iterator[float]:
    for _ in range(run.steps):
        scores = torch.rand(run.settings["side"], run.settings["side"])  # one for each pixel
        metric = BinaryAveragePrecision()
        metric.update(scores, torch.bernoulli(scores).long())
        precision = metric.compute().item()
        metric.reset()
        yield precision
