"""A tensor made from a C library's buffer does not own it, and nothing frees the buffer.

Decoders and cameras often return a pointer, and leave it to the caller to give it back.
torch.frombuffer() only borrows that memory. When the tensor goes, so does the last trace of the
buffer: no Python object grows, and only the heap shows it. Here malloc() stands for the library.
"""

import ctypes
from collections.abc import Iterator

import torch

from leakbench import Run, main

SCENARIO = {
    "kind": "growth",
    "backends": ["cpu"],
    "unsupported": {
        "cuda": "the buffers are on the host, before any device sees them",
        "xla": "the buffers are on the host, before any device sees them",
    },
    "tags": ["native", "data"],
    "memory": "host",
    "symptom": "Frames come from a C library, and no Python object grows.",
    "fix": "Call the library's own free function once you have copied or used the data.",
    "source": "https://github.com/AlexeyAB/darknet/pull/6668",
    "sizes": {"small": {"steps": 120, "pixels": 16384}},
}

library = ctypes.CDLL(None)
library.malloc.argtypes, library.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
library.free.argtypes, library.free.restype = [ctypes.c_void_p], None


def frames(run: Run) -> Iterator[int]:
    """The address of each new frame, which is the caller's to free."""
    pixels = run.settings["pixels"]
    for step in range(run.steps):
        yield ctypes.memset(library.malloc(pixels), step % 256, pixels)


def brightness(run: Run, address: int) -> float:
    borrowed = (ctypes.c_ubyte * run.settings["pixels"]).from_address(address)
    return torch.frombuffer(borrowed, dtype=torch.uint8).float().mean().item()


def leaky(run: Run) -> Iterator[float]:
    for address in frames(run):
        result = brightness(run, address)
        yield result


def fixed(run: Run) -> Iterator[float]:
    for address in frames(run):
        result = brightness(run, address)
        library.free(address)
        yield result


if __name__ == "__main__":
    main(__file__)
