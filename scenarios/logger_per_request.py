"""A logger that is named after a request stays when the request has ended.

logging.getLogger() returns the same object for the same name, so it keeps every logger that it has
made, with its handlers and their open files. getChild() does too. A LoggerAdapter adds the request
to each record without being registered anywhere.
"""

import logging
from collections.abc import Iterator

import torch
from torch import nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "only Python objects are kept, and no device takes part",
        "xla": "only Python objects are kept, and no device takes part",
    },
    "tags": ["logging", "inference"],
    "memory": "host",
    "every": "request",
    "symptom": "Each request, trial or worker gets a logger of its own.",
    "fix": "Use one logger, and add the request's name with a LoggerAdapter.",
    "holder": "loggerDict",
    "source": "https://github.com/github/annotated-logger/pull/83",
    "sizes": {"small": {"steps": 240, "width": 16}},
}


def scores(run: Run) -> Iterator[float]:
    model = nn.Linear(run.settings["width"], 1).requires_grad_(False)
    for _ in range(run.steps):
        yield model(torch.randn(run.settings["width"])).item()


def leaky(run: Run) -> Iterator[float]:
    for request, score in enumerate(scores(run)):
        log = logging.getLogger(f"server.{request}")
        log.info("scored %f", score)
        yield score


def fixed(run: Run) -> Iterator[float]:
    for request, score in enumerate(scores(run)):
        log = logging.LoggerAdapter(logging.getLogger("server"), {"request": request})
        log.info("scored %f", score)
        yield score


if __name__ == "__main__":
    main(__file__)
