"""What a framework gives the worker. Each is a module here, named as in a scenario's facts."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, cast


@dataclass(frozen=True)
class Device:
    """A backend that has been started and warmed up in this process."""

    handle: Any  # becomes `run.device`
    end_step: Callable[[], object] = lambda: None


class Framework(Protocol):
    def preload(self, backend: str) -> None:
        """Import all that a scenario will, and start nothing: the process may yet fork."""

    def require(self, backend: str) -> None:
        """Try the backend, in a process of ours. Raises UnavailableError."""

    def describe(self, backend: str) -> dict[str, Any]:
        """The framework's part of a record's environment. It only asks, as a user's job must."""

    def start(self, backend: str, rank: int, world_size: int, rendezvous: str) -> Device: ...

    def seed(self, backend: str, seed: int) -> None: ...


def load_framework(name: str) -> Framework:
    return cast(Framework, importlib.import_module(f".{name}", __name__))
