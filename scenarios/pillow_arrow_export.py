"""A color image that Pillow has exported to Arrow is never freed.

An export shares the image's pixels, so it adds one to a count of their users, which Arrow's release
callback should take off again. Pillow 11.2.1 does so only for an array without children. An image
of several bands is exported as a list array with one child, and its count never returns to zero.
The fix lowers the count for every array that is released.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import torch
from arro3.core import Array, list_flatten
from PIL import Image

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["pillow==11.2.1"], "fixed": ["pillow==11.3.0"]},
    "needs": ["arro3-core==0.5.1"],
    "tags": ["released", "native", "data"],
    "memory": "host",
    "symptom": "RGB images go from Pillow to Arrow without a copy.",
    "fix": "Upgrade pillow.",
    "holder": None,
    "pattern": "native_buffer",
    "source": "https://github.com/python-pillow/Pillow/issues/8950",
    "upstream_fix": "https://github.com/python-pillow/Pillow/pull/8954",
    "sizes": {"small": {"steps": 120}},
}


def workload(run: Run) -> Iterator[float]:
    photo = Image.fromarray(torch.randint(256, (96, 128, 3), dtype=torch.uint8).numpy())
    for _ in range(run.steps):
        image = photo.resize((64, 64))
        pixels = list_flatten(Array(image))  # four bytes a pixel, of which the last is padding
        yield torch.tensor(pixels.to_numpy()).view(64, 64, 4)[..., :3].float().mean().item()
