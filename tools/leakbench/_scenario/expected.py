"""Which status a scenario should have in an environment."""

from collections.abc import Mapping
from typing import Any, Literal

from .catalogue import Scenario


def expected_status(
    scenario: Scenario, backend: str, environment: Mapping[str, Any]
) -> Literal["reproduced", "clean"] | None:
    """None where nobody knows. `environment` is a record's."""
    facts = scenario.facts
    if backend in facts.untried:
        return None
    if not facts.seen:
        return "clean" if scenario.is_control else "reproduced"
    here = _conditions(backend, environment)
    for sighting in facts.seen:
        if all(here.get(key) == value for key, value in sighting.items() if key != "status"):
            return "reproduced" if sighting["status"] == "reproduced" else "clean"
    return None


def _conditions(backend: str, environment: Mapping[str, Any]) -> dict[str, Any]:
    """The environment under the names that the entries of `seen` use."""
    default_allocator = not (environment["allocator"] or environment.get("heap_meter_blind"))
    release, _, build = (environment["torch"] or "").partition("+")
    return {
        **environment,
        "backend": backend,
        "libc_name": (environment["libc"] or "").partition(" ")[0],
        "torch": release,
        "build": build,
        "allocator": "default" if default_allocator else "other",
    }
