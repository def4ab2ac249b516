"""Inference with torch's own TransformerEncoder, on batches with padding.

In evaluation mode without gradients the encoder takes its fused path, which packs the batch into a
nested tensor. The peak is tracked, since it rises if that path is no longer taken. On the CPU it
does not include the memory that the fused operator uses inside itself.
"""

from collections.abc import Iterator

import torch
from torch import nn

from leakbench import Run, main

SCENARIO = {
    "kind": "peak",
    "backends": ["cpu", "cuda", "xla"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["workload", "inference"],
    "symptom": "torch's TransformerEncoder serves padded batches.",
    "source": "Written for this suite",
    "sizes": {"small": {"steps": 32, "layers": 2, "width": 96, "batch": 16, "length": 96}},
}

HEADS = 4


def healthy(run: Run) -> Iterator[float]:
    width = run.settings["width"]
    batch = run.settings["batch"]
    length = run.settings["length"]
    layer = nn.TransformerEncoderLayer(width, HEADS, 4 * width, batch_first=True)
    encoder = nn.TransformerEncoder(layer, run.settings["layers"]).to(run.device).eval()
    lengths = torch.linspace(length // 2, length, batch)
    is_padding = (torch.arange(length) >= lengths[:, None]).to(run.device)
    for _ in range(run.steps):
        inputs = torch.randn(batch, length, width).to(run.device)
        with torch.no_grad():
            summary = encoder(inputs, src_key_padding_mask=is_padding).square().mean()
        yield summary.item()


if __name__ == "__main__":
    main(__file__)
