"""A dataset that keeps what it has made grows in the DataLoader's workers, out of your sight.

Each worker has its own copy of the dataset. This one remembers the images that it has augmented,
to show the latest few. In the training process that list stays empty and memory stays level, until
the system kills a worker. Workers that are not persistent give it all back after each epoch.

To find the holder of such a leak, run with num_workers=0.
"""

from collections import deque
from collections.abc import Iterator, MutableSequence

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "the samples are kept in the host's worker processes, and no device takes part",
        "xla": "the samples are kept in the host's worker processes, and no device takes part",
    },
    "tags": ["data", "dataloader", "processes"],
    "memory": "host",
    "symptom": 'The training process is level, yet it ends in "DataLoader worker is killed".',
    "fix": "Keep nothing per sample on a dataset or a transform, or bound it.",
    "source": "https://github.com/sparkfish/augraphy/issues/416, which has the symptom",
    "sizes": {"small": {"steps": 400, "batch": 8, "side": 64}},
}

AUGMENT_EVERY = 10


class Images(Dataset[Tensor]):
    def __init__(self, run: Run, previews: MutableSequence[Tensor]) -> None:
        self.run, self.previews = run, previews

    def __len__(self) -> int:
        return int(self.run.steps * self.run.settings["batch"])

    def __getitem__(self, index: int) -> Tensor:
        side = self.run.settings["side"]
        image = torch.rand(3, side, side)
        if index % AUGMENT_EVERY == 0:
            image = image.flip(2)
            self.previews.append(image)
        return image.mean(dim=(1, 2))


def load(run: Run, images: Images) -> Iterator[float]:
    batch = run.settings["batch"]
    for colours in DataLoader(images, batch, num_workers=1, multiprocessing_context="fork"):
        yield colours.mean().item()


def leaky(run: Run) -> Iterator[float]:
    yield from load(run, Images(run, previews=[]))


def fixed(run: Run) -> Iterator[float]:
    yield from load(run, Images(run, previews=deque(maxlen=4)))


if __name__ == "__main__":
    main(__file__)
