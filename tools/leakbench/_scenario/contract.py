"""What a scenario's variants are given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Run:
    """What a variant is told about the run that it is part of."""

    device: Any  # a torch.device; the name of one before the fork and in other frameworks
    size: str = "small"
    steps: int = 1
    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    rank: int = 0
    world_size: int = 1
    prepared: Any = None  # what the scenario's `prepare` returned
