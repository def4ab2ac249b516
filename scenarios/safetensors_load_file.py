"""safetensors' load_file() loses 64 bytes for every tensor that it reads.

It maps the file as one torch storage, and takes a slice of that for each tensor. The report names
no cause. Our reading is that the slice's start and stop are lost: the Rust binding builds it with
PyO3's PySlice::new, which makes a Python integer for each bound and never releases it. The tensors
themselves are freed, so it takes a server that loads at each request to notice. No release has a
fix. The pread backend reads each tensor from the file, and makes no slice.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["safetensors==0.8.0"]},
    "tags": ["released", "checkpoints", "native"],
    "memory": "host",
    "every": "load",
    "symptom": "A server loads an adapter from a safetensors file for each request.",
    "fix": 'Pass backend="pread" to load_file().',
    "holder": None,
    "source": "https://github.com/safetensors/safetensors/issues/369",
    "sizes": {"small": {"steps": 240, "tensors": 32}},
}


@contextmanager
def saved_adapter(run: Run) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "adapter.safetensors")
        save_file({f"layer{i}": torch.randn(4, 64) for i in range(run.settings["tensors"])}, path)
        yield path


def leaky(run: Run) -> Iterator[float]:
    with saved_adapter(run) as path:
        for _ in range(run.steps):
            weights = load_file(path)
            yield weights["layer0"].sum().item()


def fixed(run: Run) -> Iterator[float]:
    with saved_adapter(run) as path:
        for _ in range(run.steps):
            weights = load_file(path, backend="pread")
            yield weights["layer0"].sum().item()
