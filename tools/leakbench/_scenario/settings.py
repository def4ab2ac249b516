"""The size, steps, seed and single settings that a scenario runs with."""

import math
from collections.abc import Mapping
from typing import Any, TypedDict

from .._base.errors import UsageError, unknown
from .facts import MAX_RANKS, Facts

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
