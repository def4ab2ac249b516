"""An RT-DETR model that has run once stays in memory after it is deleted.

In transformers 5.8.1, generate_anchors() is a method under an lru_cache. The cache belongs to the
class and `self` is part of each key, so it keeps the last 32 models that ran, with their weights.
A step here builds a detector, runs it and drops it. Memory stops growing once the cache is full,
so the releases are compared by their peaks. The fix caches static methods, which have no `self`.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import torch
from transformers import RTDetrConfig, RTDetrModel, RTDetrResNetConfig

SCENARIO = {
    "kind": "peak",
    "releases": {"leaky": ["transformers==5.8.1"], "fixed": ["transformers==5.9.0"]},
    "tags": ["released", "cache"],
    "pattern": "cached_method",
    "every": "new model",
    "symptom": "An RT-DETR model is deleted, and its memory is not freed.",
    "fix": "Upgrade transformers.",
    "source": "https://github.com/huggingface/transformers/issues/45412",
    "upstream_fix": "https://github.com/huggingface/transformers/pull/45922",
    "sizes": {"small": {"steps": 48}},
}


def workload(run: Run) -> Iterator[float]:
    width = 32
    config = RTDetrConfig(
        backbone_config=RTDetrResNetConfig(
            embedding_size=width, hidden_sizes=[width] * 4, depths=[1] * 4, out_indices=[2, 3, 4]
        ),
        encoder_in_channels=[width] * 3,
        encoder_hidden_dim=width,
        encoder_ffn_dim=width,
        d_model=width,
        decoder_in_channels=[width] * 3,
        decoder_ffn_dim=width,
        decoder_layers=1,
        num_queries=8,
    )
    for _ in range(run.steps):
        detector = RTDetrModel(config).eval()
        with torch.no_grad():
            score = detector(torch.rand(1, 3, 64, 64)).last_hidden_state.max().item()
        del detector
        yield score
