"""A scenario's contract: its `SCENARIO` literal, the settings made from it, and its `Run`."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from .._base.errors import UsageError, unknown
from .._base.versions import numbers, parse_pin

KINDS = ("growth", "retention", "duplication", "peak")
BACKENDS = ("cpu", "cuda", "xla")
SIZES = ("small", "source")
FRAMEWORKS = ("torch", "jittor")
# Where a user sees it. `tensors` is the device's allocated memory, or the host's on the CPU.
MEMORIES = ("tensors", "host", "reserved", "driver", "pinned", "handles")
MAX_RANKS = 64
_RELEASE = r"\d+(\.\d+)*"


@dataclass(frozen=True)
class Facts:
    """docs/scenarios.md explains each key."""

    kind: str = "growth"
    backends: Sequence[str] = ("cpu",)
    unsupported: Mapping[str, str] = field(default_factory=dict)
    untried: Sequence[str] = ()
    mocked: Sequence[str] = ()
    framework: str = "torch"
    needs: Sequence[str] = ()
    releases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    cuda_allocator: str = ""
    memory: str = "tensors"
    every: str = "step"
    symptom: str = ""
    fix: str = ""
    source: str = ""
    upstream_fix: str = ""
    leaks_again: str = ""
    pattern: str = ""
    holder: str | None = None
    evidence: str | None = None
    tags: Sequence[str] = ()
    sizes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    caps: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    resident: bool = False
    own_sync: bool = False
    intended_growth: float = 0
    seen: Sequence[Mapping[str, str]] = ()
    version: int = 1

    @property
    def needed_names(self) -> list[str]:
        return [need for need in self.needs if need not in self.shared_pins]

    @property
    def shared_pins(self) -> list[str]:
        return [need for need in self.needs if re.search("[<=>]", need)]


# A list stands for any number of its item, a dict for any number of its entry,
# and a tuple for a choice.
_SHAPES: dict[str, Any] = {
    "kind": KINDS,
    "backends": [BACKENDS],
    "unsupported": {BACKENDS: str},
    "untried": [BACKENDS],
    "mocked": [BACKENDS],
    "framework": FRAMEWORKS,
    "needs": [str],
    "releases": {("leaky", "fixed"): [str]},
    "cuda_allocator": ("native", "cudaMallocAsync"),
    "memory": MEMORIES,
    "every": str,
    "symptom": str,
    "fix": str,
    "source": str,
    "upstream_fix": str,
    "leaks_again": str,
    "pattern": str,
    "holder": str | None,
    "evidence": str | None,
    "tags": [str],
    "sizes": {SIZES: {str: int | float | str}},
    "caps": {BACKENDS: {str: int}},
    "resident": bool,
    "own_sync": bool,
    "intended_growth": int | float,
    "seen": [{str: str}],
    "version": int,
}


def check_facts(literal: object) -> Facts:
    if not isinstance(literal, dict):
        raise UsageError("SCENARIO must be a dict")
    for key, value in literal.items():
        if key not in _SHAPES:
            raise unknown("SCENARIO key", str(key), _SHAPES)
        _check(value, _SHAPES[key], key)
    facts = Facts(**literal)
    if not facts.backends:
        raise UsageError("SCENARIO names no backend")
    for key, names in (("untried", facts.untried), ("mocked", facts.mocked)):
        if strays := [name for name in names if name not in facts.backends]:
            raise UsageError(f"SCENARIO's {key} names {strays[0]}, which is not among its backends")
    if any(sighting.get("status") not in ("reproduced", "clean") for sighting in facts.seen):
        raise UsageError("each entry of SCENARIO's seen needs a status: reproduced or clean")
    for text in (value for sighting in facts.seen for value in sighting.values() if ".." in value):
        low, high = map(numbers, text.split("..", 1))
        if not re.fullmatch(rf"{_RELEASE}\.\.({_RELEASE})?", text) or low[: len(high)] > high:
            raise UsageError(f"SCENARIO's seen needs a range such as 2.9..2.12, not {text[:40]!r}")
    _check_pins(facts)
    return facts


def _check_pins(facts: Facts) -> None:
    if facts.leaks_again and not re.fullmatch(_RELEASE, facts.leaks_again):
        raise UsageError("SCENARIO's leaks_again needs a release, such as 2.3.0")
    if facts.releases and not ("leaky" in facts.releases and all(facts.releases.values())):
        raise UsageError('SCENARIO\'s releases needs pins, as in {"leaky": ["tensordict==0.6.2"]}')
    for own in facts.releases.values() or [()]:
        names = [parse_pin(text).name for text in (*own, *facts.shared_pins)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"SCENARIO pins {twice[0]} twice for one variant")
    if len({parse_pin(own[0]).name for own in facts.releases.values()}) > 1:
        raise UsageError("the lists in SCENARIO's releases must begin with the same package")


def _check(value: Any, shape: Any, key: str) -> None:
    if isinstance(shape, tuple):
        if value not in shape:
            raise unknown(f"value of SCENARIO's {key},", str(value), shape)
    elif isinstance(shape, list):
        _check(value, list | tuple, key)
        for item in value:
            _check(item, shape[0], key)
    elif isinstance(shape, dict):
        _check(value, dict, key)
        ((key_shape, value_shape),) = shape.items()
        for name, item in value.items():
            _check(name, key_shape, key)
            _check(item, value_shape, key)
    elif not isinstance(value, shape):
        wanted = shape.__name__ if isinstance(shape, type) else shape
        raise UsageError(f"SCENARIO's {key} has {value!r} where it needs {wanted}")


DEFAULT_STEPS = 400
MAX_STEPS = 10_000_000


class Settings(TypedDict):
    size: str
    steps: int
    seed: int
    values: dict[str, Any]  # what the variant finds in `run.settings`
    given: dict[str, Any]  # those of the values that came from --set
    capped: dict[str, int]  # what the size asked for, where this backend's cap lowered it


def declared_settings(facts: Facts, size: str) -> dict[str, Any]:
    """The source size lists only what differs from the small one."""
    return {"steps": DEFAULT_STEPS, **facts.sizes.get("small", {}), **facts.sizes.get(size, {})}


def resolve_settings(
    facts: Facts, backend: str, size: str, steps: int | None, seed: int, given: Mapping[str, str]
) -> Settings:
    """A cap lowers what the size declares, never what the user gave."""
    values = declared_settings(facts, size)
    chosen = {
        name: _like(values[name], name, text) for name, text in given.items() if name in values
    }
    if steps is not None:
        chosen["steps"] = steps
    caps = facts.caps.get(backend, {})
    capped = {}
    for name, cap in caps.items():
        if name not in values:
            raise unknown("setting in SCENARIO's caps,", name, values)
        if isinstance(values[name], str):
            raise UsageError(f"SCENARIO caps {name}, which is not a number")
        if name not in chosen and values[name] > cap:
            capped[name], values[name] = values[name], cap
    values |= chosen
    for name, most in (("steps", MAX_STEPS), ("ranks", MAX_RANKS)):
        value = values.get(name, 1)
        if not isinstance(value, int) or not 1 <= value <= most:
            raise UsageError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}")
    chosen.pop("steps", None)
    return Settings(
        size=size, steps=values.pop("steps"), seed=seed, values=values, given=chosen, capped=capped
    )


def _like(declared: object, name: str, text: str) -> Any:
    """Read `text` as the type of the declared value."""
    try:
        if isinstance(declared, bool):
            return {"true": True, "false": False}[text.lower()]
        if isinstance(declared, int):
            return int(text)
        if isinstance(declared, float) and math.isfinite(float(text)):
            return float(text)
        if isinstance(declared, str):
            return text
    except (KeyError, ValueError):
        pass
    raise UsageError(f"--set {name} needs a value like {declared!r}, not {text!r}")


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
