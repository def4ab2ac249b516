"""A warning whose text holds a changing number is remembered anew each time.

Python shows a warning only once, so each module has a `__warningregistry__` of those that it has
shown. The text is part of the key. With a step or a value in it no two are alike: every one is
shown, and every one is kept. Sending them to the log, as here, hides the first and not the second.
"""

import logging
import warnings
from collections.abc import Iterator

import torch

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "only Python objects are kept, and no device takes part",
        "xla": "only Python objects are kept, and no device takes part",
    },
    "tags": ["logging"],
    "memory": "host",
    "every": "warning",
    "symptom": "The loop warns often, with a number or a name in the text.",
    "fix": "Keep a warning's text constant, and log the values.",
    "holder": "__warningregistry__",
    "source": "https://github.com/python/cpython/issues/97557",
    "sizes": {"small": {"steps": 400}},
}

log = logging.getLogger("training")


def gradient_norms(run: Run) -> Iterator[float]:
    warnings.simplefilter("default", RuntimeWarning)  # as Python starts, without -W
    logging.captureWarnings(True)
    for _ in range(run.steps):
        yield torch.randn(256).norm().item()


def leaky(run: Run) -> Iterator[float]:
    for norm in gradient_norms(run):
        warnings.warn(f"clipped a gradient of norm {norm}", RuntimeWarning, stacklevel=1)
        yield norm


def fixed(run: Run) -> Iterator[float]:
    for norm in gradient_norms(run):
        warnings.warn("clipped a gradient", RuntimeWarning, stacklevel=1)
        log.debug("its norm was %f", norm)
        yield norm


if __name__ == "__main__":
    main(__file__)
