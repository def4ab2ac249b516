"""Qwen-Image in diffusers keeps a table of rotary positions for every image size it has seen.

The table is cached by height and width twice over: in a dict on the module, and by an lru_cache
with no limit. A server whose users choose their own sizes gains one for each new pair, of 2 MiB at
1024 by 1024. The report is about the duplicate. The fix removes the dict and, to prevent running
out of memory, limits the lru_cache to 128 tables, so the fixed release also grows at first.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

import inspect
from collections.abc import Iterator

import torch
from diffusers.models.transformers.transformer_qwenimage import QwenEmbedRope

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["diffusers==0.35.2"], "fixed": ["diffusers==0.36.0"]},
    "tags": ["released", "cache", "inference"],
    "every": "new image size",
    "symptom": "Qwen-Image generates or edits images of many different sizes.",
    "fix": "Upgrade diffusers.",
    "holder": "rope_cache",
    "pattern": "cache_by_length",
    "source": "https://github.com/huggingface/diffusers/issues/12401",
    "upstream_fix": "https://github.com/huggingface/diffusers/pull/12452",
    "sizes": {"small": {"steps": 800}},
}


def workload(run: Run) -> Iterator[float]:
    rope = QwenEmbedRope(theta=10000, axes_dim=[2, 4, 4], scale_rope=True)  # the model's pos_embed
    renamed = "max_txt_seq_len" in inspect.signature(rope.forward).parameters
    prompt = {"max_txt_seq_len": 16} if renamed else {"txt_seq_lens": [16]}
    for _ in range(run.steps):
        height, width = torch.randint(16, 65, (2,)).tolist()  # in patches of 16 pixels
        table, _ = rope([(1, height, width)], device=torch.device("cpu"), **prompt)
        yield table.real.mean().item()
