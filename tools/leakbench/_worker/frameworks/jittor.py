"""Jittor, on the CPU."""

import functools
import gc
import importlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from ..._scenario.catalogue import catalogue, import_scenario
from ..._scenario.facts import Run, declared_settings
from ..protocol import UnavailableError
from . import Device

# Left alone, importing Jittor downloads MKL and CUDA libraries, and starts a pool of compilers.
_ENVIRON = {
    **dict.fromkeys(("use_mkl", "use_mpi", "use_cutt", "use_cutlass", "use_nccl"), "0"),
    "nvcc_path": "",
    "gdb_path": "",
    "DISABLE_MULTIPROCESSING": "1",
    "FIX_TORCH_ERROR": "0",
    # By default it is named after the checkout's git branch, and each branch compiles anew.
    "cache_name": "default",
}
# `make jittor` makes this folder, so that all that Jittor compiles stays in its environment.
_OWN_HOME = Path(sys.prefix, "home")
WARM_UP_STEPS = 4


@functools.cache
def preload(backend: str) -> None:
    if backend != "cpu":
        raise UnavailableError("Jittor is measured on the CPU only")
    if importlib.util.find_spec("jittor") is None:
        raise UnavailableError("Jittor is not installed")
    for name, value in _ENVIRON.items():
        os.environ.setdefault(name, value)
    if _OWN_HOME.is_dir():
        os.environ["HOME"] = str(_OWN_HOME)
    importlib.import_module("jittor")
    gc.collect()


def require(backend: str) -> None:
    """`preload` has imported it, and the CPU needs no more."""


def describe(backend: str) -> dict[str, Any]:
    import jittor

    return {"jittor": jittor.__version__, "device": "CPU"}


def start(backend: str, rank: int, world_size: int, rendezvous: str) -> Device:
    import jittor

    # One training step, so that what Jittor sets up once for a process is in the baseline.
    weight = jittor.ones(8)
    jittor.grad((weight * weight).sum(), weight).sync()
    # Like XLA it defers work, which would pile up behind a variant that reads no result.
    return Device("cpu", jittor.sync_all)


def seed(backend: str, seed: int) -> None:
    import jittor

    jittor.set_global_seed(seed)  # Python's and NumPy's too


def main() -> None:
    """For `make jittor`: compile Jittor and the scenarios' operators, outside any measurement."""
    preload("cpu")
    device = start("cpu", 0, 1, "")
    for scenario in catalogue():
        if scenario.facts.framework == "jittor":
            module = import_scenario(str(scenario.path))
            run = Run(
                "cpu", steps=WARM_UP_STEPS, settings=declared_settings(scenario.facts, "small")
            )
            for variant in scenario.variants:
                for _ in getattr(module, variant)(run):
                    device.end_step()
                device.end_step()
