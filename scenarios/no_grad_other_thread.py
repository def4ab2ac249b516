"""torch.no_grad() holds only in the thread that entered it, so work handed to another is recorded.

Each thread has its own grad mode, and starts with it on. This server turns it off and passes each
chunk of a stream to a pool. There the state that is carried between chunks gets a graph, which
leads back through all of them. inference_mode() and autocast belong to one thread in the same way.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu", "cuda", "xla"],
    "untried": ["cuda"],
    "mocked": ["cuda"],
    "tags": ["autograd", "inference", "threads"],
    "symptom": "Inference runs in a thread or a pool, with no_grad() around the caller.",
    "fix": "Enter torch.no_grad() in the thread that runs the model.",
    "holder": "state",
    "source": "https://github.com/kyutai-labs/pocket-tts/pull/16",
    "sizes": {"small": {"steps": 120, "batch": 8, "width": 64}},
}


class Stream:
    def __init__(self, run: Run) -> None:
        self.layer = nn.Linear(run.settings["width"], run.settings["width"]).to(run.device)
        self.state = torch.zeros(run.settings["batch"], run.settings["width"]).to(run.device)

    def feed(self, chunk: Tensor) -> float:
        self.state = (self.layer(self.state) + chunk.to(self.state.device)).tanh()
        return float(self.state.abs().mean().item())


def chunks(run: Run) -> Iterator[Tensor]:
    for _ in range(run.steps):
        yield torch.randn(run.settings["batch"], run.settings["width"])


def leaky(run: Run) -> Iterator[float]:
    stream = Stream(run)
    with ThreadPoolExecutor(1) as pool:
        for chunk in chunks(run):
            with torch.no_grad():
                answer = pool.submit(stream.feed, chunk).result()
            yield answer


def fixed(run: Run) -> Iterator[float]:
    stream = Stream(run)
    with ThreadPoolExecutor(1) as pool:
        for chunk in chunks(run):
            answer = pool.submit(torch.no_grad()(stream.feed), chunk).result()
            yield answer


if __name__ == "__main__":
    main(__file__)
