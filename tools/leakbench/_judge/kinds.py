"""The figure that each kind of scenario is judged on."""

from collections.abc import Mapping
from typing import Any

GROWTH = "growth_bytes_per_step"
_FIGURES = {"retention": "kept_bytes", "duplication": "peak_bytes", "peak": "peak_bytes"}


def judged_figure(kind: str, variants: Mapping[str, Mapping[str, Any]]) -> str:
    # Each rank also keeps freed activations and compiler scratch. That is no copy of anything,
    # is the same in both variants, and can outweigh the data.
    if kind == "duplication" and all(it["trimmed_bytes"] is not None for it in variants.values()):
        return "trimmed_bytes"
    return _FIGURES.get(kind, GROWTH)
