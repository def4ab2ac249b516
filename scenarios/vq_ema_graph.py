"""A vector quantizer's codebook keeps the graph of every batch that it was trained on.

The codebook follows a moving average of the encoder's outputs, in a buffer named embed_avg. From
vector-quantize-pytorch 1.6.12 to 1.6.17 the buffer is updated in place with autograd on, from
outputs that have a graph. Each update adds a node to the buffer's history. No backward() passes
through those nodes, so the tensors that they saved stay too. The fix updates the buffer's .data,
which autograd does not record.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import torch
from torch import nn
from vector_quantize_pytorch import VectorQuantize

SCENARIO = {
    "kind": "growth",
    "releases": {
        "leaky": ["vector-quantize-pytorch==1.6.17"],
        "fixed": ["vector-quantize-pytorch==1.6.18"],
    },
    "tags": ["released", "autograd"],
    "pattern": "moving_average_chain",
    "symptom": "An autoencoder is trained with a VectorQuantize layer.",
    "fix": "Upgrade vector-quantize-pytorch.",
    "holder": "embed_avg",
    "source": "https://github.com/lucidrains/vector-quantize-pytorch/issues/56",
    "upstream_fix": "https://github.com/lucidrains/vector-quantize-pytorch/commit/dea3bfa6ca28",
    "sizes": {"small": {"steps": 120}},
}


def workload(run: Run) -> Iterator[float]:
    encoder, decoder = nn.Linear(24, 16), nn.Linear(16, 24)
    quantizer = VectorQuantize(dim=16, codebook_size=64)
    optimizer = torch.optim.SGD([*encoder.parameters(), *decoder.parameters()], lr=0.01)
    for _ in range(run.steps):
        frames = torch.randn(4, 32, 24)
        quantized, _indices, commitment_loss = quantizer(encoder(frames))
        loss = nn.functional.mse_loss(decoder(quantized), frames) + commitment_loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()
