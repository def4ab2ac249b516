"""The catalogue's scenario that leaks the way a user's loop does."""

import functools
from typing import NamedTuple

from .._base.errors import UsageError
from .._scenario.catalogue import catalogue


class Match(NamedTuple):
    scenario: str
    fix: str


@functools.cache
def match(evidence: str, backend: str) -> Match | None:
    """A scenario claims a kind of evidence only where its fix suits all that have it."""
    try:
        fitting = [it for it in catalogue() if it.facts.evidence == evidence]
    except UsageError:
        return None
    here = [it for it in fitting if backend in it.facts.backends or "cpu" in it.facts.backends]
    here.sort(key=lambda it: backend not in it.facts.backends)
    return Match(here[0].name, here[0].facts.fix) if here else None
