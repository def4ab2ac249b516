"""After training jobs in a thread pool end, malloc keeps their memory from the system.

Each thread allocates from an arena of its own, and glibc shrinks an arena only from its top. A few
small blocks that outlive a job pin all the free space below them. Every tensor has been freed, so
the heap in use is flat and no reference is to blame, yet the resident set stays near its peak.

A step is one round of jobs, one for each thread, each training a new LSTM autoencoder. The source's
jobs run 252 batches each (`--set batches=252`); the first batch already sets the level. Trimming
lowers what is kept between rounds, not the peak.
"""

import ctypes
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from leakbench import Run, main

SCENARIO = {
    "kind": "retention",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "the memory is kept by malloc's arenas, and CUDA tensors do not live there",
        "xla": "the memory is kept by the pool's arenas, and XLA's runtime has threads of its own",
    },
    "tags": ["core", "allocator", "threads"],
    "memory": "host",
    "symptom": "The process stays large after its jobs in threads have ended.",
    "fix": "Call glibc's malloc_trim(0) when the jobs have ended.",
    "source": "The notebook memory_leak_train_nonproprietary.ipynb",
    "sizes": {
        "small": {"steps": 12, "threads": 3, "batches": 1, "batch": 16, "length": 16, "layers": 2},
        "source": {"batches": 2, "length": 128, "layers": 4},
    },
    "seen": [{"libc_name": "glibc", "allocator": "default", "status": "reproduced"}],
}

ALPHABET, HIDDEN = 102, 64

# Other C libraries have no such call, and no such arenas.
malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda pad: 0)


def one_hot(chars: Tensor) -> Tensor:
    return nn.functional.one_hot(chars, ALPHABET).float()


class Autoencoder(nn.Module):
    def __init__(self, layers: int) -> None:
        super().__init__()
        self.encoder = nn.LSTM(ALPHABET, HIDDEN, layers, dropout=0.5)
        self.decoder = nn.LSTM(ALPHABET, HIDDEN, layers, dropout=0.5)
        self.head = nn.Linear(HIDDEN, ALPHABET)

    def forward(self, lines: Tensor, lengths: Tensor) -> Tensor:
        """Read whole lines, then write them again one character at a time."""
        _, state = self.encoder(pack_padded_sequence(lines, lengths, enforce_sorted=False))
        written = [char := lines[:1]]
        while len(written) < len(lines):
            output, state = self.decoder(char, state)
            written.append(self.head(output).softmax(-1))
            char = one_hot(written[-1].argmax(-1))
        return torch.cat(written)


def job(run: Run) -> float:
    batch, length = run.settings["batch"], run.settings["length"]
    model = Autoencoder(run.settings["layers"])
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(run.settings["batches"]):
        lines = one_hot(torch.randint(ALPHABET, (length, batch)))
        lengths = torch.randint(length // 4, length, (batch,)) + 1
        optimizer.zero_grad()
        loss = nn.functional.binary_cross_entropy(model(lines, lengths), lines)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return loss.item()


def leaky(run: Run) -> Iterator[float]:
    with ThreadPoolExecutor(run.settings["threads"]) as pool:
        for _ in range(run.steps):
            losses = list(pool.map(job, [run] * run.settings["threads"]))
            yield sum(losses)


def fixed(run: Run) -> Iterator[float]:
    with ThreadPoolExecutor(run.settings["threads"]) as pool:
        for _ in range(run.steps):
            losses = list(pool.map(job, [run] * run.settings["threads"]))
            malloc_trim(0)
            yield sum(losses)


if __name__ == "__main__":
    main(__file__)
