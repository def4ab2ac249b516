"""The line table of a user's function, from a call of its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._lines import LineMemory, profile_lines, why_no_lines
from .result import Result


def profile_call(call: Callable[[], object], function: Any, *, cuda: bool) -> list[LineMemory]:
    """Every line that `call` runs in the file of `function`, which may be a generator."""
    code = getattr(function, "gi_code", None) or function.__code__
    return profile_lines(call, [code.co_filename], cuda=cuda)


def with_lines(result: Result, step: Callable[[], object], function: Any, *, cuda: bool) -> Result:
    if blind := why_no_lines():
        return replace(result, notes=[*result.notes, f"There is no line table: {blind}."])
    return replace(result, lines=profile_call(step, function, cuda=cuda))
