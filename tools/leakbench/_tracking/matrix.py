"""Fitting the environments in asv.conf.json to the wheels that exist for this machine.

asv's own `exclude` rules cannot see the CPU's architecture, give no reason, and change no pin.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .._base import wheels
from . import asv_hooks

# One environment as asv describes it, such as {("python", None): "3.11", ("req", "numpy"): ""}.
Combination = dict[tuple[str, str | None], str]
_TORCH, _XLA = ("req", "torch"), ("req", "torch_xla")


@functools.cache
def fit_asv_to_machine() -> None:
    def wrapper(iter_matrix: Callable[..., Iterator[Combination]]) -> Any:
        return lambda *given, **named: filter(None, map(fit, iter_matrix(*given, **named)))

    asv_hooks.wrap(asv_hooks.MATRIX, wrapper)


def fit(combination: Combination) -> Combination | None:
    """None for one that cannot be built here. A pin that the user has changed is left alone."""
    python = combination["python", None]
    if combination.get(_XLA) == wheels.XLA:
        if reason := wheels.why_no_xla(python):
            _say_once(f"XLA is skipped: {reason}")
            return None
        if wheels.wants_tpu():
            return combination | {("req", "libtpu"): wheels.LIBTPU}
    elif combination.get(_TORCH) == wheels.TORCH:
        return combination | {_TORCH: _torch_for(python)}
    return combination


@functools.cache
def _torch_for(python: str) -> str:
    if sys.platform == "linux" and wheels.numbers(python)[:2] <= (3, 14):
        return wheels.TORCH  # it has these wheels, so the index need not be asked on every run
    release = wheels.nearest_torch(wheels.offered_torch(sys.executable, python)) or wheels.TORCH
    if release != wheels.TORCH:
        _say_once(f"torch {wheels.TORCH} has no wheel here, so asv takes torch {release}")
    return release


@functools.cache
def _say_once(text: str) -> None:
    print(f"leakbench: {text}", file=sys.stderr, flush=True)
