"""An asv plugin: environments that fit this machine, and the noise of resident figures.

asv flags any figure that rises by a tenth, unless its intervals overlap. One run gives no
interval, and resident memory differs by more than that between runs of the same code. So those
figures get their meter's noise as an interval while they are compared. Nothing stored changes.
"""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

Rows = Iterator[tuple[Any, ...]]


def setup() -> None:
    # Here, since asv also imports this module in its environments, which do not have asv.
    from asv import environment
    from asv.commands import compare

    import leakbench._tracking.environments  # noqa: F401

    environment.get_environments = _each_once(environment.get_environments)
    if hasattr(compare, "unroll_result"):  # asv has no hook for this
        compare.unroll_result = _with_noise(compare.unroll_result)
    else:
        print("leakbench: this asv may flag the noise of resident figures", file=sys.stderr)
    # asv shows a skip as n/a, without its reason.
    if "run" in sys.argv and _may_select_a_released_leak(sys.argv):
        print(
            "leakbench: a leak in a released package is n/a until its releases are installed, "
            "which `leakbench run --tag released` does",
            file=sys.stderr,
        )


def _each_once(find: Callable[..., Iterator[Any]]) -> Callable[..., Iterator[Any]]:
    """Drop the doubles: asv lists the interpreter of --python=same for each entry of its matrix."""

    def find_each_once(*arguments: Any, **keywords: Any) -> Iterator[Any]:
        yield from {found.name: found for found in find(*arguments, **keywords)}.values()

    return find_each_once


def _may_select_a_released_leak(command: list[str]) -> bool:
    from leakbench._scenario.catalogue import RELEASED, catalogue
    from leakbench._tracking.benchmarks import selection

    cells = [f"scenarios.{each.name}.track_" for each in catalogue() if RELEASED in each.facts.tags]
    return any(re.search(pattern, cell) for pattern in selection(command) or [""] for cell in cells)


def _with_noise(unroll: Callable[..., Rows]) -> Callable[..., Rows]:
    def unroll_with_noise(*arguments: Any) -> Rows:
        for name, value, stats, samples in unroll(*arguments):
            if value and value > 0 and not stats and _is_resident(name):
                stats = _interval(value)
            yield name, value, stats, samples

    return unroll_with_noise


def _interval(value: float) -> dict[str, float]:
    from leakbench._judge.limits import RESIDENT_DRIFT

    # Two such intervals overlap while the higher figure is within the noise of the lower.
    half = value * RESIDENT_DRIFT.relative / (2 + RESIDENT_DRIFT.relative)
    low, high = value - half, value + half
    return {"ci_99_a": low, "ci_99_b": high, "q_25": low, "q_75": high}


def _is_resident(cell: str) -> bool:
    match = re.match(r"scenarios\.(\w+)\.track_(?:peak|growth|kept)\(", cell)
    return match is not None and match[1] in _resident_scenarios()


@functools.cache
def _resident_scenarios() -> set[str]:
    from leakbench._runner.plan import Options
    from leakbench._runner.run import make_plans
    from leakbench._scenario.catalogue import catalogue

    plans = make_plans(catalogue(), Options())
    return {plan.scenario.name for plan in plans if plan.on_resident}
