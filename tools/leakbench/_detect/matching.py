"""The catalogue's scenarios that leak the way a holder does."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING, NamedTuple

from .._base.errors import UsageError
from .._scenario.catalogue import catalogue

if TYPE_CHECKING:
    from .._holders import Holder

_MOST = 3
# These say what piles up and not why, so a scenario's fix may have nothing to do with it.
_VAGUE = ("tensors", "python-objects", "unrooted", "cache")
_FILLER = {"grad", "fn", "self", "unrooted", "model"}


class Match(NamedTuple):
    scenario: str
    fix: str
    evidence: str
    holder: str
    backends: tuple[str, ...]
    is_core: bool


@functools.cache
def _known() -> list[Match]:
    try:
        scenarios = catalogue()
    except UsageError:
        return []
    return [
        Match(
            it.name,
            facts.fix,
            facts.evidence,
            facts.holder or "",
            (*facts.backends,),
            "core" in facts.tags,
        )
        for it in scenarios
        if (facts := it.facts).evidence
        and facts.fix
        and facts.kind == "growth"
        and facts.framework == "torch"
    ]


def _words(path: str) -> set[str]:
    return set(re.findall(r"[a-z]{2,}", path.lower())) - _FILLER


def matches(holder: Holder, backend: str) -> list[Match]:
    """Those with the same evidence, core ones first. A like-named holder singles one out."""
    fitting = [
        it
        for it in _known()
        if it.evidence == holder.evidence and ("cpu" in it.backends or backend in it.backends)
    ]
    fitting.sort(key=lambda it: not it.is_core)
    alike = [it for it in fitting if set() < _words(it.holder) <= _words(holder.path)]
    if holder.evidence in _VAGUE:
        # Only a private name is a library's, and so the same thing in both programs.
        return [it for it in alike if it.holder.startswith("_")][:1]
    return alike[:1] or fitting[:_MOST]
