"""From a variant's readings to its figures and its verdict."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..._base.units import format_bytes
from ..._judge.method import (
    BLIND,
    Method,
    collectable,
    judge_against_fixed,
    judge_variant,
    kept_figure,
    tracked_peak,
)
from ..._judge.verdict import Verdict
from ..._worker.protocol import COUNTS


@dataclass(frozen=True)
class Setup:
    """How the scenario is run and judged."""

    backend: str
    settings: Mapping[str, Any]
    variants: tuple[str, ...]
    kind: str
    exact_heap: bool  # malloc is tuned so that a freed block counts as free at once
    resident: bool  # resident memory decides, as the heap cannot show the pattern
    own_sync: bool  # the scenario ends its own steps on the device
    intended_growth: float
    timeout: float  # seconds for one step


@dataclass
class Result:
    verdict: Verdict
    steps: int
    figures: dict[str, tuple[float | None, str]]  # each with its meter
    reason: str
    growing_counts: dict[str, float]
    blind: bool  # the heap should have been judged, and cannot be read


def result_of(setup: Setup, found: Mapping[str, Any]) -> Result:
    traces, kept, collected = found["traces"], found["kept"], found["collected"]
    method = Method(
        setup.kind, setup.backend, setup.resident, setup.exact_heap, setup.intended_growth
    )
    finding = judge_variant(method, traces)
    at_the_end, meter = kept_figure(method, finding, kept)
    figures: dict[str, tuple[float | None, str]] = {
        "growth a step": (finding.growth.per_step, finding.meter),
        "peak": tracked_peak(method, found["peaks"], found.get("heap_peak")),
        "kept at the end": (at_the_end, meter),
        "gc.collect() frees": collectable(meter, kept, collected) if collected else (None, meter),
    }
    readings = traces[meter]["values"]
    for quarter in range(4 if setup.kind == "growth" and len(readings) >= 4 else 0):
        part = readings[quarter * len(readings) // 4 : (quarter + 1) * len(readings) // 4]
        figures[f"lowest in quarter {quarter + 1}"] = min(part), meter
    counts = {name: rate for name, rate in finding.growing.items() if name in COUNTS}
    blind = "heap" not in traces and not setup.resident
    return Result(finding.verdict, found["steps"], figures, finding.reason, counts, blind)


def compare(setup: Setup, results: Mapping[str, Result]) -> None:
    """Outside the growth kind, the leaky variant is judged against the fixed one."""
    leaky = results.get("leaky")
    if leaky and setup.kind != "growth":
        figure = "kept at the end" if setup.kind == "retention" else "peak"
        figures = (it.figures[figure] for it in (leaky, results["fixed"]))
        leaky.verdict, leaky.reason = judge_against_fixed(
            *((int(n or 0), meter) for n, meter in figures)
        )
    if leaky and leaky.verdict is Verdict.CLEAN and leaky.blind:
        leaky.verdict = Verdict.INCONCLUSIVE
        leaky.reason = BLIND


def print_results(results: Mapping[str, Result]) -> None:
    def row(title: str, cells: list[str], meters: str = "") -> None:
        print(f"{title:22}{''.join(cell.rjust(14) for cell in cells)}   {meters}".rstrip())

    row("", list(results), "meter")
    row("verdict", [it.verdict.value for it in results.values()])
    row("steps", [str(it.steps) for it in results.values()])
    for title in next(iter(results.values())).figures:
        pairs = [it.figures.get(title, (None, "")) for it in results.values()]
        cells = ["skipped" if n is None else format_bytes(n, "step" in title) for n, _ in pairs]
        row(title, cells, " / ".join(dict.fromkeys(meter for _, meter in pairs)))
    for name, result in results.items():
        for meter, rate in result.growing_counts.items():
            print(f"{name}: {meter} {rate:+.3g} a step")
        if result.reason:
            print(f"{name}: {result.reason}")
