"""asv's environments, fitted to the wheels that exist for this machine.

asv's own `exclude` rules cannot see the CPU's architecture, give no reason, and change no pin.
"""

import functools
import sys
from typing import Any

from asv.environment import EnvironmentUnavailable
from asv.plugins.virtualenv import Virtualenv

from .._base import versions
from .._envs.builder import offered_torch


class FittedVirtualenv(Virtualenv):  # type: ignore[misc]
    """asv finds it by `environment_type`, once this module is imported."""

    tool_name = "fitted_virtualenv"

    def __init__(self, conf: Any, python: str, requirements: dict[str, str], variables: Any):
        self.tool_name = Virtualenv.tool_name  # results are filed under the environment's name
        super().__init__(conf, python, fit(python, requirements), variables)


def fit(python: str, requirements: dict[str, str]) -> dict[str, str]:
    """A pin that the user has changed is left alone."""
    if requirements.get("torch_xla") == versions.XLA:
        if reason := versions.why_no_xla(python):
            raise EnvironmentUnavailable(f"XLA is skipped: {reason}")
        if versions.wants_tpu():
            return requirements | {"libtpu": versions.LIBTPU}
    elif requirements.get("torch") == versions.TORCH:
        return requirements | {"torch": _torch_for(python)}
    return requirements


@functools.cache
def _torch_for(python: str) -> str:
    if sys.platform == "linux" and versions.numbers(python)[:2] <= (3, 14):
        return versions.TORCH  # it has these wheels, so the index need not be asked on every run
    release = versions.nearest_torch(offered_torch(python)) or versions.TORCH
    if release != versions.TORCH:
        note = f"leakbench: torch {versions.TORCH} has no wheel here, so asv takes torch {release}"
        print(note, file=sys.stderr, flush=True)
    return release
