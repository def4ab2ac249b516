"""Running detectors over variants whose truth is known, and the table of their scores."""

import importlib.util
import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._base.errors import UsageError, unknown
from .._records.environment import machine_environment
from .._report.text import markdown_table, markdown_text
from .._runner.plan import Options, Plan
from .._runner.pool import Pool, default_jobs, make_job, open_pool, worker_environ
from .._runner.run import make_plans
from .._scenario.catalogue import Scenario
from .._scenario.expected import expected_status
from .._scenario.facts import MAX_STEPS

BUILT_IN = ("leakbench", "psleak", "memray", "tracemalloc", "gc_census", "peak_rss")
# Optional packages. The docs of both ask for Python's own allocator to be turned off.
PEERS = ("psleak", "memray")


@dataclass(frozen=True)
class Detector:
    name: str
    function: str  # module:function or file.py:function
    environ: dict[str, str] = field(default_factory=dict)
    missing: str | None = None  # why it cannot run


@dataclass(frozen=True)
class Score:
    """What one detector said of one variant."""

    detector: str
    scenario: str
    variant: str
    truth: bool  # whether it leaks
    holder: str | None  # as the scenario declares it
    leaks: bool | None = None
    blamed: Sequence[str] = ()
    seconds: float | None = None
    error: str | None = None
    is_released: bool = False  # and not an imitation, or a bug in torch

    @property
    def names_holder(self) -> bool:
        if not (self.leaks and self.holder):
            return False
        whole_name = re.compile(rf"(?<!\w){re.escape(self.holder)}(?!\w)")
        return any(map(whole_name.search, self.blamed))


def find_detector(name: str) -> Detector:
    if name in PEERS:
        absent = importlib.util.find_spec(name) is None
        missing = f'{name} is not installed: pip install ".[score]"' if absent else None
        return Detector(
            name, f"{__package__}.detectors:{name}", {"PYTHONMALLOC": "malloc"}, missing
        )
    if name in BUILT_IN:
        return Detector(name, f"{__package__}.detectors:{name}")
    where, colon, function = name.rpartition(":")
    if not colon:
        raise unknown("detector", name, (*BUILT_IN, "FILE.py:FUNCTION"))
    if not where.endswith(".py"):
        return Detector(name, name)
    if not Path(where).is_file():
        raise UsageError(f"{where}: no such file")
    return Detector(f"{Path(where).name}:{function}", f"{Path(where).resolve()}:{function}")


def scorable(scenarios: Sequence[Scenario]) -> list[Plan]:
    """Those that grow, or are controls, in one CPU process. A detector takes the steps it needs."""
    plans = make_plans(scenarios, Options(steps=MAX_STEPS))
    return [
        plan
        for plan in plans
        if plan.scenario.facts.kind == "growth"
        and plan.is_plain_torch
        and plan.in_one_process
        and not plan.unsupported
    ]


def _truths(plan: Plan, expected: str | None) -> dict[str, bool]:
    """Whether each variant leaks, for those where it is known."""
    truths = {}
    for name in plan.scenario.variants:
        if name == "leaky" and expected == "reproduced":
            truths[name] = True
        # No detector is told what growth is intended, so to report it is no false alarm.
        elif (expected or name != "leaky") and not plan.scenario.facts.intended_growth:
            truths[name] = False
    return truths


def run_detector(
    detector: Detector, plans: Sequence[Plan], options: Options
) -> Generator[Score, None, None]:
    """A score for each variant whose truth is known. The plans have their packages."""

    def ask(pool: Pool, plan: Plan, variant: str, truth: bool) -> Score | None:
        holder = plan.scenario.facts.holder if truth else None
        score = Score(
            detector.name, plan.scenario.name, variant, truth, holder, is_released=bool(plan.pins)
        )
        job = make_job(plan, options, variant, "detect")
        job["detector"] = detector.function
        outcome = pool.run(plan.python, job)
        if "absent" in outcome:
            return None
        if "value" in outcome:
            return replace(score, **outcome["value"])
        return replace(score, error=outcome.get("error") or outcome["unavailable"])

    environ = worker_environ(tuned=False) | detector.environ
    with open_pool(environ, default_jobs(plans, options)) as (pool, executor):
        probe = pool.run(plans[0].python, make_job(plans[0], options, "", "probe"))
        if "value" not in probe:
            raise UsageError(probe.get("error") or probe["unavailable"])
        environment = machine_environment() | probe["value"]
        futures = []
        for plan in plans:
            truths = _truths(plan, expected_status(plan.scenario, plan.backend, environment))
            futures += [
                executor.submit(ask, pool, plan, name, truth) for name, truth in truths.items()
            ]
        yield from filter(None, (future.result() for future in futures))


_HEADER = ("Detector", "Leaks found", "False alarms", "No verdict", "Holders named", "Time")


def score_table(detectors: Sequence[Detector], scores: Sequence[Score]) -> str:
    """The leaks in released packages are counted apart."""
    patterns = [score for score in scores if not score.is_released]
    released = [score for score in scores if score.is_released]
    if not (patterns and released):
        return _table(detectors, scores)
    parts = ("Patterns and torch's own bugs", patterns), ("Leaks in released packages", released)
    return "\n\n".join(f"**{title}**\n\n{_table(detectors, own)}" for title, own in parts)


def _table(detectors: Sequence[Detector], scores: Sequence[Score]) -> str:
    rows, details = [], []
    for detector in detectors:
        own = [score for score in scores if score.detector == detector.name]
        if detector.missing:
            rows.append([detector.name, *["skipped"] * (len(_HEADER) - 1)])
        else:
            rows.append([detector.name, *_cells(own)])
        if mistakes := detector.missing or _mistakes(own):
            details.append(f"- **{markdown_text(detector.name)}**: {markdown_text(mistakes)}")
    return "\n".join([markdown_table(_HEADER, rows).rstrip(), "", *details]).rstrip()


def _share(hits: Sequence[bool]) -> str:
    return f"{sum(hits)} of {len(hits)}"


def _cells(scores: Sequence[Score]) -> list[str]:
    seconds = [score.seconds for score in scores if score.seconds is not None]
    stopped = len(scores) - len(seconds)
    time = f"{sum(seconds):.1f} s" + (f", without {stopped} that failed" if stopped else "")
    return [
        _share([score.leaks is True for score in scores if score.truth]),
        _share([score.leaks is True for score in scores if not score.truth]),
        _share([score.leaks is None for score in scores]),
        _share([score.names_holder for score in scores if score.holder]),
        time if seconds else "skipped",
    ]


def _mistakes(scores: Sequence[Score]) -> str:
    groups: dict[str, list[str]] = {}
    for score in scores:
        name = score.scenario if score.truth else f"{score.scenario} ({score.variant})"
        if score.leaks is None:
            groups.setdefault(f"no verdict ({score.error or 'inconclusive'}) on", []).append(name)
        elif score.leaks != score.truth:
            groups.setdefault("missed" if score.truth else "false alarm on", []).append(name)
    return "; ".join(f"{what} {', '.join(names)}" for what, names in sorted(groups.items()))
