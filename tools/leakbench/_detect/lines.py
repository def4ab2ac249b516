"""The line table of a user's function: from a call of our own, or one of the program's."""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._lines import LineMemory, profile_lines, why_no_lines
from .result import Result
from .sampler import JobMeters


def profile_call(call: Callable[[], object], function: Any, *, cuda: bool) -> list[LineMemory]:
    """Every line that `call` runs in the file of `function`, which may be a generator."""
    code = getattr(function, "gi_code", None) or function.__code__
    return profile_lines(call, [code.co_filename], cuda=cuda)


def with_lines(result: Result, step: Callable[[], object], function: Any, *, cuda: bool) -> Result:
    if blind := why_no_lines():
        return replace(result, notes=[*result.notes, f"There is no line table: {blind}."])
    return replace(result, lines=profile_call(step, function, cuda=cuda))


# The second call's table replaces the first's, which may hold a library's one-time buffers.
_CALLS = 2


class OneCall:
    """For `--lines FUNCTION`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._rows: list[LineMemory] = []
        self._why_not = "the program took too few steps"
        self._is_armed = False

    def arm(self, meters: JobMeters) -> None:
        """Put a stand-in in the function's place, until the calls have been profiled."""
        if self._is_armed:
            return
        self._is_armed = True
        *parents, attribute = self._name.split(".")
        owner: Any = sys.modules["__main__"]
        if parents and not hasattr(owner, parents[0]):
            owner = sys.modules.get(parents.pop(0))
        for parent in parents:
            owner = inspect.getattr_static(owner, parent, None)
        function = getattr(owner, "__dict__", {}).get(attribute)
        if blind := why_no_lines():
            self._why_not = blind
            return
        if not inspect.isfunction(function) or inspect.isgeneratorfunction(function):
            self._why_not = "the program has no plain function or method of that name"
            return
        self._why_not = "it was not called by that name after the first steps"

        with meters.exclude_own_memory():  # the profiler sets itself up once
            profile_call(lambda: None, function, cuda=False)
        calls_left = _CALLS

        @functools.wraps(function)
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            nonlocal calls_left
            if vars(owner).get(attribute) is not stand_in:  # a reference that the program took
                return function(*args, **kwargs)
            setattr(owner, attribute, function)
            returned = []
            self._rows = profile_call(
                lambda: returned.append(function(*args, **kwargs)),
                inspect.unwrap(function),
                cuda=meters.backend == "cuda",
            )
            calls_left -= 1
            if calls_left:
                setattr(owner, attribute, stand_in)
            return returned.pop()

        setattr(owner, attribute, stand_in)

    def add_to(self, result: Result) -> Result:
        if self._rows:
            return replace(result, lines=self._rows)
        note = f"There is no line table for {self._name}: {self._why_not}."
        return replace(result, notes=[*result.notes, note])
