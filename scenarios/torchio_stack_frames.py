"""Cropping a scan leaves the whole scan behind, until Python's collector comes by.

To warn about the wrong kind of loader, each new Image in torchio 0.20.16 calls inspect.stack() and
keeps the result in a local variable. That list has the function's own frame in it, which makes a
cycle, and the frames of all its callers. Our reading is that their variables hold the scans, as
Crop makes a new Image with the uncropped one at hand. The fix has Crop reuse the Image, and the
release after it removes the warning.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import torch
import torchio

SCENARIO = {
    "kind": "peak",
    "releases": {"leaky": ["torchio==0.20.16"], "fixed": ["torchio==0.20.17"]},
    "tags": ["released", "cycle", "data"],
    "symptom": "A SubjectsDataset crops its scans with Crop or CropOrPad.",
    "fix": "Upgrade torchio.",
    "holder": None,
    "pattern": "cyclic_garbage",
    "source": "https://github.com/TorchIO-project/torchio/pull/1337",
    "upstream_fix": "https://github.com/TorchIO-project/torchio/pull/1337",
    "sizes": {"small": {"steps": 120, "side": 64}},
}


def workload(run: Run) -> Iterator[float]:
    side = run.settings["side"]
    subject = torchio.Subject(scan=torchio.ScalarImage(tensor=torch.rand(1, side, side, side)))
    dataset = torchio.SubjectsDataset([subject], transform=torchio.CropOrPad(side // 2))
    for _ in range(run.steps):
        yield dataset[0]["scan"].data.mean().item()
