"""A scenario's status, from its variants' verdicts and the test of its kind."""

from collections.abc import Mapping
from typing import Literal

from .._base.units import KIB, MIB
from .verdict import Verdict

Status = Literal["reproduced", "clean", "unexpected_leak", "inconclusive", "skipped", "failed"]

RATIO = 1.5
EXACT_NOISE = 64 * KIB
RESIDENT_NOISE = 8 * MIB


def exceeds(leaky: float, fixed: float, noise: float) -> bool:
    """The test for retention, duplication and peak: by the ratio and by the noise."""
    return leaky >= RATIO * fixed and leaky - max(fixed, 0) > noise


def judge_status(verdicts: Mapping[str, Verdict]) -> Status:
    if any(verdict is Verdict.LEAK for name, verdict in verdicts.items() if name != "leaky"):
        return "unexpected_leak"
    if Verdict.INCONCLUSIVE in verdicts.values():
        return "inconclusive"
    return "reproduced" if verdicts.get("leaky") is Verdict.LEAK else "clean"
