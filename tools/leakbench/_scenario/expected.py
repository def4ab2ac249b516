"""Which releases a scenario's variants run on, and which status it should have there."""

from collections.abc import Mapping
from typing import Any, Literal

from .._base.versions import Pin, numbers, parse_pin
from .catalogue import Scenario
from .facts import Facts

Pins = dict[str, tuple[Pin, ...]]  # by variant


def released(facts: Facts, variant: str) -> Pin | None:
    """The release that the scenario is about, as that variant has it."""
    own = facts.releases.get(variant) or facts.releases.get("leaky") or facts.shared_pins
    return parse_pin(own[0]) if own else None


def pins_of(scenario: Scenario, chosen: Pin | None = None) -> Pins:
    """A `chosen` release takes the leaking one's place. A fixed release stays, to compare with."""
    facts = scenario.facts
    shared = tuple(map(parse_pin, facts.shared_pins))
    releases = {name: tuple(map(parse_pin, texts)) for name, texts in facts.releases.items()}
    pins = {}
    for variant in scenario.variants:
        own, replacement = releases.get(variant, releases.get("leaky", ())), chosen
        if chosen and own and chosen.name == own[0].name:
            # What else a release pins is for that release alone.
            known = (pinned for pinned in releases.values() if chosen.is_met_by(pinned[0].version))
            own = own if variant == "fixed" and variant in releases else next(known, (chosen,))
            replacement = None
        found = {pin.name: pin for pin in (*own, *shared)}
        found |= {replacement.name: replacement} if replacement else {}
        pins[variant] = tuple(found.values())
    return {variant: own for variant, own in pins.items() if own}


def expected_status(
    scenario: Scenario, backend: str, environment: Mapping[str, Any], chosen: Pin | None = None
) -> Literal["reproduced", "clean"] | None:
    """None where nobody knows. `environment` is a record's; `chosen` is from --package."""
    facts = scenario.facts
    if backend in facts.untried:
        return None
    leaking = released(facts, "leaky")
    if chosen and leaking and chosen.name == leaking.name and not chosen.is_met_by(leaking.version):
        return _of_another_release(facts, chosen)
    if not facts.seen:
        return "clean" if scenario.is_control else "reproduced"
    here = _conditions(backend, environment)
    for sighting in facts.seen:
        if all(
            _matches(here.get(key), wanted) for key, wanted in sighting.items() if key != "status"
        ):
            return "reproduced" if sighting["status"] == "reproduced" else "clean"
    return None


def _of_another_release(facts: Facts, chosen: Pin) -> Literal["reproduced", "clean"] | None:
    if facts.leaks_again and numbers(chosen.version) >= numbers(facts.leaks_again):
        return "reproduced"
    fixed = released(facts, "fixed") if "fixed" in facts.releases else None
    return "clean" if fixed and numbers(chosen.version) >= numbers(fixed.version) else None


def _matches(found: str | None, wanted: str) -> bool:
    """`2.9..2.12` takes in 2.12.1 and the nightlies of both, and `2.13..` all that is to come."""
    first, is_range, last = wanted.partition("..")
    if not (is_range and found):
        return found == wanted
    low, high = numbers(first), numbers(last)
    return low <= numbers(found) and numbers(found)[: len(high)] <= high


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
