"""The one way from scenarios to records, with progress on stderr."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from .._base.errors import unknown
from .._base.text import plain, say
from .._records.environment import machine_environment
from .._records.privacy import scrub_records
from .._records.project import project_commit
from .._records.record import Record
from .._records.store import save_record
from .._report.text import progress_line
from .._scenario.catalogue import Scenario
from .._scenario.facts import declared_settings, resolve_settings
from .._worker.protocol import Job, Outcome, PassName
from .assemble import (
    Passes,
    decide,
    exact_peaks,
    may_be_garbage,
    measured_record,
    terms_of,
    unmeasured_record,
)
from .plan import Options, Plan, find_python, framework_on, how_to_install, with_packages
from .pool import Pool, default_jobs, make_job, open_pool, worker_environ

# Told what is running, its step and its steps; the step is None once it has ended.
OnProgress = Callable[[str, int | None, int], None]


def make_plans(scenarios: Sequence[Scenario], options: Options) -> list[Plan]:
    """A plan for each record. Raises UsageError before anything has started."""
    known = {
        name for scenario in scenarios for name in declared_settings(scenario.facts, options.size)
    }
    for name in options.settings:
        if name not in known:
            raise unknown("setting", name, known)
    projects = {
        scenario.path: project_commit(scenario.path)
        for scenario in scenarios
        if not scenario.built_in
    }
    return [
        Plan(
            scenario,
            backend,
            options.python or find_python(backend, framework_on(scenario, backend)),
            resolve_settings(
                scenario.facts, backend, options.size, options.steps, options.seed, options.settings
            ),
            project=projects.get(scenario.path),
        )
        for backend in options.backends
        for scenario in scenarios
        for _ in range(options.repeat)
    ]


@dataclass(frozen=True)
class Workers:
    """Supervisors that have imported torch, and what was learned of each backend."""

    pool: Pool
    executor: ThreadPoolExecutor
    probes: dict[tuple[str, str, str], Future[Outcome]]


@contextlib.contextmanager
def open_workers(plans: Sequence[Plan], options: Options) -> Iterator[Workers]:
    with open_pool(worker_environ(tuned=True), default_jobs(plans, options)) as (pool, executor):
        yield Workers(pool, executor, probes={})


def run_plans(
    plans: Sequence[Plan],
    options: Options,
    on_progress: OnProgress | None = None,
    workers: Workers | None = None,
) -> Generator[Record, None, None]:
    """Yield each record as soon as it is whole.

    Closing the generator stops every worker, but for `workers` that the caller keeps for more.
    """
    with contextlib.ExitStack() as stack:
        plans = stack.enter_context(with_packages(plans, options.index))
        workers = workers or stack.enter_context(open_workers(plans, options))
        runner = _Runner(workers.pool, options, on_progress or (lambda *_: None))
        executor = workers.executor
        probes = workers.probes
        work = []
        for plan in plans:
            key = (plan.python, plan.backend, plan.framework)
            if key not in probes:
                probes[key] = executor.submit(runner.run_pass, plan, "", "probe")
            variants = {
                name: executor.submit(runner.run_variant, plan, name, probes[key])
                for name in plan.scenario.variants
            }
            work.append((plan, probes[key], variants))
        for _ in as_completed([future for *_, futures in work for future in futures.values()]):
            for item in [
                item for item in work if all(future.done() for future in item[2].values())
            ]:
                work.remove(item)
                plan, probe, variants = item
                passes = {name: future.result() for name, future in variants.items()}
                yield from scrub_records([_record(plan, options, probe.result(), passes)])


def _found(probe: Outcome) -> dict[str, Any]:
    """The worker's part of the environment. Empty if the probe failed."""
    return probe.get("value") or {}


def _fitted(plan: Plan, probe: Outcome) -> Plan:
    """A TPU takes one rank a chip, unless the user has chosen a number."""
    chips, settings = _found(probe).get("chips"), plan.settings
    if not chips or plan.in_one_process or "ranks" in settings["given"]:
        return plan
    return replace(plan, settings={**settings, "values": settings["values"] | {"ranks": chips}})


def _has_exact_heap(probe: Outcome) -> bool:
    """Whether the heap is read whole, from an allocator that counts a freed block as free."""
    found = _found(probe)
    return found.get("malloc") not in (None, "macOS") and not found["heap_meter_blind"]


def _record(plan: Plan, options: Options, probe: Outcome, passes: dict[str, Passes]) -> Record:
    environment = machine_environment() | _found(probe)
    plan, framework = _fitted(plan, probe), plan.framework
    if plan.unsupported and "value" in probe:
        return unmeasured_record(plan, environment, "skipped", plan.unsupported)
    if plan.not_run and "value" in probe:
        return unmeasured_record(plan, environment, *plan.not_run)
    if absent := next((done.absent for done in passes.values() if done.absent), None):
        reason = f"it needs {absent}, which this environment does not have"
        return unmeasured_record(plan, environment, "skipped", reason)
    if "value" in probe:
        return measured_record(plan, environment, passes)
    if "error" in probe:
        return unmeasured_record(plan, environment, "failed", probe["error"])
    reason = probe["unavailable"] + (
        "" if options.python else how_to_install(plan.backend, framework)
    )
    # Only a backend is asked for by name. Another framework is always optional.
    required = plan.backend not in options.optional and framework == "torch"
    return unmeasured_record(plan, environment, "failed" if required else "skipped", reason)


class _Runner:
    def __init__(self, pool: Pool, options: Options, on_progress: OnProgress) -> None:
        self._pool = pool
        self._options, self._on_progress = options, on_progress

    def run_variant(self, plan: Plan, variant: str, probe: Future[Outcome]) -> Passes:
        passes = Passes()
        # The CPU is always there, and waiting would leave a core idle while torch is imported.
        is_there = plan.is_plain_torch or "value" in probe.result()
        if plan.unsupported or plan.not_run or not is_there:
            return passes
        if plan.backend == "xla":
            plan = _fitted(plan, probe.result())
        wanted = plan.backend == "cuda" and plan.scenario.facts.cuda_allocator
        if wanted and wanted != _found(probe.result())["cuda_allocator"]:
            return Passes(absent=f"torch's {wanted} CUDA allocator")

        def run(name: PassName, *, optional: str = "", **changes: Any) -> Any:
            if passes.error or passes.absent:
                return None
            outcome = self.run_pass(plan, variant, name, **changes)
            passes.absent = outcome.get("absent")
            if name in ("heap", "fresh"):
                passes.modules |= outcome.get("value", outcome).get("modules", {})
            error = outcome.get("error") or outcome.get("unavailable")
            if error and optional:
                passes.notes.append(f"{optional} of {variant} is missing: {error}.")
            else:
                passes.error = error
            return outcome.get("value")

        # Ranks whose growth is judged need their tree's pages too, and so a fresh process.
        is_ranks_peak = plan.has_exact_ranks and plan.scenario.facts.kind == "peak"
        tuned = run("heap") if plan.on_exact_heap or is_ranks_peak else None
        # A forked worker shares its pages with the supervisor, so it cannot sum a process tree.
        if tuned and "tree" not in tuned["traces"] and _has_exact_heap(probe.result()):
            passes.main = tuned
            passes.heap_peaks = run("peak", optional="The peak inside a step") or []
            if self._options.resident:
                passes.fresh = run("fresh", read_heap=False)
        else:
            passes.main = passes.fresh = run("fresh")
            if plan.has_exact_ranks and _has_exact_heap(probe.result()):
                passes.heap_peaks = run("peak", optional="The peak inside a step") or []
        if passes.main is None:
            return passes
        # A variant that ran out has dropped its locals by the end, so these stop where it did.
        plan = replace(plan, settings={**plan.settings, "steps": passes.main["steps"]})
        trends = decide(plan, passes).findings.totals
        if may_be_garbage(trends, passes.main):
            name: PassName = "heap" if passes.main is tuned else "fresh"
            passes.collecting = run(name, collect_at=passes.main["steps"] // 2)
        if plan.framework != "torch":
            return passes
        # XLA runs a step's operators later and all at once, so no line has memory of its own.
        if plan.backend != "xla" and (peaks := exact_peaks(plan, passes)):
            passes.at_peak = run("alive", optional="What is alive at the peak", peaks=peaks)
        is_compared = variant == "leaky" and plan.scenario.facts.kind != "growth"
        # A healthy variant's verdict may rest on its holder, which can be a queue that will fill.
        is_wanted = self._options.holders or variant != "leaky"
        if is_wanted and plan.in_one_process and trends.rising and not is_compared:
            measured = {"traces": passes.main["traces"], "terms": terms_of(plan, passes)}
            if found := run("holders", optional="The holder", measured=measured):
                passes.holders = found["holders"]
                passes.books = found["books"]
                passes.kept_at = found["kept_at"]
                passes.notes += found["notes"]
                if passes.holders and not found["is_named"]:
                    passes.notes.append(f"The holders are only a small part of {variant}'s growth.")
        if self._options.lines and plan.in_one_process and plan.backend != "xla":
            passes.lines = run("lines", optional="The line table") or []
        elif self._options.lines:
            passes.notes.append("There is no line table for ranks, or for XLA's deferred work.")
        if self._options.tensorboard and plan.in_one_process:
            run("tensorboard", optional="The TensorBoard log")
        elif self._options.tensorboard:
            passes.notes.append("There is no TensorBoard log for ranks.")
        return passes

    def run_pass(self, plan: Plan, variant: str, name: PassName, **changes: Any) -> Outcome:
        job = cast(Job, {**make_job(plan, self._options, variant, name), **changes})
        label = (
            f"{plan.scenario.name} {variant}, {name} pass"
            if variant
            else f"starting {plan.backend}"
        )
        report = functools.partial(self._report, label, plan.settings["steps"])
        report(0)
        try:
            return self._pool.run(plan.python, job, report)
        finally:
            report(None)

    def _report(self, label: str, steps: int, step: int | None) -> None:
        self._on_progress(label, step, steps)


def run_and_save(
    plans: Sequence[Plan],
    options: Options,
    folder: Path,
    *,
    bars: bool = True,
    workers: Workers | None = None,
) -> Generator[Record, None, None]:
    """Without `bars` it does not need rich, which asv's environments lack."""
    with contextlib.ExitStack() as stack:
        on_progress = on_record = None
        if bars and sys.stderr.isatty():
            on_progress, on_record = stack.enter_context(_progress_bars(len(plans)))
        records = run_plans(plans, options, on_progress, workers)
        stack.enter_context(contextlib.closing(records))
        for done, record in enumerate(records, 1):
            save_record(record, folder)
            if on_record:
                on_record()
            else:
                say(progress_line(record, done, len(plans)))
            yield record


@contextlib.contextmanager
def _progress_bars(total: int) -> Iterator[tuple[OnProgress, Callable[[], None]]]:
    """What to call as a worker makes a step, and as a record is done."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(20), MofNCompleteColumn()
    bars = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
    overall = bars.add_task("records", total=total)
    tasks: dict[int, TaskID] = {}

    def on_progress(label: str, step: int | None, steps: int) -> None:
        thread = threading.get_ident()
        if step is None:
            bars.remove_task(tasks.pop(thread))
        elif thread in tasks:
            bars.update(tasks[thread], completed=step)
        else:
            tasks[thread] = bars.add_task(plain(label), total=steps)

    with bars:
        yield on_progress, lambda: bars.advance(overall)
