"""Find what holds the memory that a test keeps at every run, and the line that keeps it."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

import pytest

from .._base.harmless import collect
from .._base.units import Unit
from .._holders import Holder, Observer, Searcher, SourceLine, tracing
from .._holders.explanation import explains
from .._holders.holder import most_gain
from .._holders.losses import QuickMeter
from .._holders.raw import class_namespace, mro_of
from .._judge.limits import TENTH

RUN = Unit("run", "runs")
_FEWEST_COMPARED = 6
_MOST_TRACED_RUNS = 80


@dataclass(frozen=True)
class Cause:
    holders: list[Holder]
    kept_at: tuple[SourceLine, ...]  # of memory that no holder explains
    is_bounded: bool = False  # the holders state a capacity, and are all of the growth


def find_cause(
    item: pytest.Function, run: Callable[[], object], meter: str, rate: int, runs: int
) -> Cause:
    """Search the whole process before and after some runs, and then trace a few more.

    After many `runs` a holder is so large that it is sampled, and only many more show its gain.
    """
    compared = max(_FEWEST_COMPARED, runs // 4)
    searcher = Searcher()

    def roots() -> dict[str, object]:
        return {name: each.cached_result[0] for name, each in _fixtures(item) if each.cached_result}

    collect()
    searcher.mark(roots(), whole_process=True)
    for _ in range(compared):
        run()
    collect()
    holders = [
        replace(holder, unit=RUN)
        for holder in searcher.compare(roots(), compared)
        if holder.is_steady and most_gain(holder) >= TENTH * TENTH * rate
    ]
    bounded = [holder for holder in holders if holder.bound]
    if len(bounded) == len(holders) and sum(map(most_gain, bounded)) >= (1 - TENTH) * rate:
        return Cause(bounded, (), is_bounded=True)
    holders = [holder for holder in holders if not holder.bound]
    is_named = explains(holders, rate)
    searcher.narrow(roots(), holders)
    observer = Observer(searcher, roots, entrances=_files_of(item))
    quick = QuickMeter.of(meter, rate, every=0, python_share=None)
    _trace(observer.trace(holders if is_named else [], quick, is_named=is_named), run)
    holders = [*(replace(holder, unit=RUN) for holder in observer.lost), *holders]
    return Cause(list(map(observer.completed, holders)), observer.unheld_lines)


def _trace(procedure: Any, run: Callable[[], object]) -> None:
    with closing(procedure), suppress(StopIteration):
        for number in range(_MOST_TRACED_RUNS):
            with tracing.paused():
                collect(1)
                procedure.send(1 if number else None)
            run()


def _fixtures(item: pytest.Function) -> list[tuple[str, Any]]:
    return [(name, named[-1]) for name, named in item._fixtureinfo.name2fixturedefs.items()]


def _files_of(item: pytest.Function) -> frozenset[str]:
    """Return the files of a test, its class and its fixtures, but for pytest's and unittest's."""
    functions = [item.function, *(each.func for _, each in _fixtures(item))]
    for cls in mro_of(item.cls) if item.cls else ():
        functions += class_namespace(cls).values()
    own = [
        function.__code__.co_filename
        for function in functions
        if hasattr(function, "__code__")
        and not str(function.__module__).startswith(("_pytest.", "unittest."))
    ]
    return frozenset([str(item.path), *own])
