"""The catalogue in sections, by what the user of a leaking job sees."""

from collections.abc import Iterable
from enum import Enum

from .catalogue import RELEASED, Scenario


class Section(Enum):
    """In the order in which they are shown; the value is the heading."""

    TENSORS = "Tensors grow at every step"
    HOOKS = "Tensors grow at every step, with hooks or custom Functions"
    TENSORS_AT_TIMES = "Tensors grow now and then"
    RESERVED = "Only reserved GPU memory grows"
    DRIVER = "GPU memory grows outside torch"
    HOST = "Host memory grows at every step"
    HOST_AT_TIMES = "Host memory grows now and then"
    PINNED = "Pinned host memory grows"
    HANDLES = "Threads or open files pile up"
    LEVEL = "Nothing grows, but too much is used"
    ELSEWHERE = "On XLA only, or in another framework"
    RELEASED = "In a released package"
    CONTROLS = "It looks like a leak, and is none"


def section_of(scenario: Scenario) -> Section:
    facts = scenario.facts
    if RELEASED in facts.tags:
        return Section.RELEASED
    if facts.kind != "growth":
        return Section.LEVEL
    if scenario.is_control:
        return Section.CONTROLS
    if list(facts.backends) == ["xla"] or facts.framework != "torch":
        return Section.ELSEWHERE
    if facts.memory not in ("tensors", "host"):
        return Section[facts.memory.upper()]
    if facts.every != "step":
        return Section.HOST_AT_TIMES if facts.memory == "host" else Section.TENSORS_AT_TIMES
    if facts.memory == "host":
        return Section.HOST
    return Section.HOOKS if {"hooks", "custom-function"} & {*facts.tags} else Section.TENSORS


def in_sections(scenarios: Iterable[Scenario]) -> dict[Section, list[Scenario]]:
    """Without empty sections. The core scenarios lead theirs, and like ones stay together."""
    found: dict[Section, list[Scenario]] = {section: [] for section in Section}
    for it in sorted(scenarios, key=_place):
        found[section_of(it)].append(it)
    return {section: members for section, members in found.items() if members}


def _place(scenario: Scenario) -> tuple[bool, bool, str, list[str], str]:
    facts = scenario.facts
    is_core, is_bug = "core" in facts.tags, "torch-bug" in facts.tags
    return not is_core, is_bug, facts.every, list(facts.tags), scenario.name
