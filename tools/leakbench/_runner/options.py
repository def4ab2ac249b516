"""How a run is to be made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .._envs.index import DEFAULT_INDEX, PackageIndex


@dataclass(frozen=True)
class Options:
    backends: Sequence[str] = ("cpu",)
    optional: Sequence[str] = ()  # backends whose absence is a skip, not a failure
    python: str | None = None
    index: PackageIndex = DEFAULT_INDEX  # for pinned packages
    size: str = "small"
    steps: int | None = None
    seed: int = 0
    settings: Mapping[str, str] = field(default_factory=dict)
    repeat: int = 1
    resident: bool = True  # also start a fresh interpreter where only resident figures need one
    holders: bool = True
    lines: bool = False
    tensorboard: str = ""  # a folder
    count: Sequence[str] = ()  # classes whose instances are logged there
    fork: bool = True  # False starts the heap passes in fresh interpreters too
    jobs: int | None = None
    timeout: float | None = None
    memory_cap: int | None = None
