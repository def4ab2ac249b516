"""A scenario's status, from its variants' verdicts."""

from collections.abc import Mapping
from typing import Literal

from .verdict import Verdict

Status = Literal["reproduced", "clean", "unexpected_leak", "inconclusive", "skipped", "failed"]


def judge_status(verdicts: Mapping[str, Verdict]) -> Status:
    if any(verdict is Verdict.LEAK for name, verdict in verdicts.items() if name != "leaky"):
        return "unexpected_leak"
    if Verdict.INCONCLUSIVE in verdicts.values():
        return "inconclusive"
    return "reproduced" if verdicts.get("leaky") is Verdict.LEAK else "clean"
