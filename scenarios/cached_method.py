"""functools.cache on a method keeps every object that the method was ever called on.

The cache belongs to the class, and `self` is part of each key. So a model that has called the
method once can never be freed, nor can its weights. lru_cache() does the same for its last 128
keys. A step here is one trial of a search, which builds a model, scores it and drops it.

The table does not depend on the model, so a cached function of the sizes alone serves every model.
"""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "tags": ["cache"],
    "every": "new model",
    "symptom": "A model has a method under functools.cache, and deleting it frees nothing.",
    "fix": "Give the cache a maxsize, and key it on plain values: never on self or a tensor.",
    "holder": "positions",
    "evidence": "cache",
    "source": "https://github.com/huggingface/transformers/pull/45708",
    "sizes": {"small": {"steps": 120, "length": 16, "width": 64}},
}


def position_table(length: int, width: int) -> Tensor:
    return torch.outer(torch.arange(length), torch.logspace(0, -4, width)).sin()


class CachesItsMethod(nn.Linear):
    @functools.cache  # noqa: B019 - this is the leak
    def positions(self, length: int, width: int) -> Tensor:
        return position_table(length, width)


class CachesAFunction(nn.Linear):
    @staticmethod
    @functools.cache
    def positions(length: int, width: int) -> Tensor:
        return position_table(length, width)


def trial(run: Run, kind: type[CachesItsMethod | CachesAFunction]) -> float:
    length, width = run.settings["length"], run.settings["width"]
    model = kind(width, width).to(run.device)
    x = torch.randn(length, width) + model.positions(length, width)
    return float(model(x.to(run.device)).square().mean().item())


def leaky(run: Run) -> Iterator[float]:
    for _ in range(run.steps):
        yield trial(run, CachesItsMethod)  # the key is (self, length, width)


def fixed(run: Run) -> Iterator[float]:
    for _ in range(run.steps):
        yield trial(run, CachesAFunction)  # the key is (length, width)


if __name__ == "__main__":
    main(__file__)
