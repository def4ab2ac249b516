"""torch.compile(mode="reduce-overhead") records a CUDA graph for every input size, and keeps it.

With dynamic=True one kernel serves all sizes, so nothing is compiled again. But a graph holds only
for the size that it was recorded with. These graphs share a pool, so torch's own figures are level:
the growth is in the driver, on the GPU and on the host.

Each size lasts four steps here: a warm-up, the recording and two replays. The first step compiles,
for which Triton needs a C compiler.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch._inductor import config

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cuda"],
    "untried": ["cuda"],
    "unsupported": {
        "cpu": "CUDA graphs exist only on CUDA",
        "xla": "CUDA graphs exist only on CUDA",
    },
    "tags": ["cuda", "cuda-graphs", "cache", "native"],
    "memory": "driver",
    "every": "new shape",
    "symptom": 'With mode="reduce-overhead", nvidia-smi climbs as input sizes change.',
    "fix": "Pad inputs to a few fixed sizes, or compile in the default mode.",
    "source": "https://github.com/pytorch/pytorch/issues/128424",
    "sizes": {"small": {"steps": 1200, "smallest": 65, "every": 4, "bucket": 2048, "width": 48}},
}


def gate(x: Tensor) -> Tensor:
    return (x.tanh() * 2 + x).sigmoid()


def compile_model() -> Callable[[Tensor], Tensor]:
    config.compile_threads = 1  # no pool of compiling processes, whose start would look like growth
    return torch.no_grad()(torch.compile(gate, mode="reduce-overhead", dynamic=True))


def batches(run: Run) -> Iterator[Tensor]:
    for step in range(run.steps):
        torch.compiler.cudagraph_mark_step_begin()
        rows = run.settings["smallest"] + step // run.settings["every"]
        yield torch.randn(rows, run.settings["width"], device=run.device)


def leaky(run: Run) -> Iterator[float]:
    model = compile_model()
    for batch in batches(run):
        yield model(batch).sum().item()


def fixed(run: Run) -> Iterator[float]:
    model = compile_model()
    for batch in batches(run):
        padded = nn.functional.pad(batch, (0, 0, 0, -len(batch) % run.settings["bucket"]))
        yield model(padded)[: len(batch)].sum().item()


if __name__ == "__main__":
    main(__file__)
