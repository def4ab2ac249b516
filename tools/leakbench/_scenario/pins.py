"""Which releases of which packages each of a scenario's variants runs on."""

from .._base.pins import Pin, parse_pin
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
            known = (it for it in releases.values() if chosen.is_met_by(it[0].version))
            own = own if variant == "fixed" and variant in releases else next(known, (chosen,))
            replacement = None
        found = {pin.name: pin for pin in (*own, *shared)}
        found |= {replacement.name: replacement} if replacement else {}
        pins[variant] = tuple(found.values())
    return {variant: it for variant, it in pins.items() if it}
