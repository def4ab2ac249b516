"""The one way from scenarios to records."""

import functools
import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import replace
from typing import Any, cast

from .._base.errors import unknown
from .._records.environment import machine_environment
from .._records.privacy import scrub_records
from .._records.record import Record
from .._scenario.catalogue import Scenario
from .._scenario.settings import declared_settings, resolve_settings
from .._worker.frameworks import WITHOUT_DYNAMO
from .._worker.protocol import Job, Outcome, PassName
from .assemble import measured_record, unmeasured_record
from .figures import Passes, judge_pass
from .interpreters import find_python, how_to_install
from .jobs import default_jobs, make_job
from .options import Options
from .plan import Plan
from .pool import Pool, worker_environ

# Told what is running, its step and its steps; the step is None once it has ended.
OnProgress = Callable[[str, int | None, int], None]


def make_plans(scenarios: Sequence[Scenario], options: Options) -> list[Plan]:
    """A plan for each record. Raises UsageError before anything has started."""
    known = {name for it in scenarios for name in declared_settings(it.facts, options.size)}
    for name in options.settings:
        if name not in known:
            raise unknown("setting", name, known)
    return [
        Plan(
            scenario,
            backend,
            options.python or find_python(backend, scenario.facts.framework),
            resolve_settings(
                scenario.facts, backend, options.size, options.steps, options.seed, options.settings
            ),
        )
        for backend in options.backends
        for scenario in scenarios
        for _ in range(options.repeat)
    ]


def run_plans(
    plans: Sequence[Plan], options: Options, on_progress: OnProgress = lambda *_: None
) -> Generator[Record, None, None]:
    """Yield each record as soon as it is whole. Closing the generator stops every worker."""
    runner = _Runner(options, on_progress)
    executor = ThreadPoolExecutor(default_jobs(plans, options))
    try:
        probes: dict[tuple[str, str, str], Future[Outcome]] = {}
        work = []
        for plan in plans:
            key = (plan.python, plan.backend, plan.scenario.facts.framework)
            if key not in probes:
                probes[key] = executor.submit(runner.run_pass, plan, "", "probe")
            variants = {
                name: executor.submit(runner.run_variant, plan, name, probes[key])
                for name in plan.scenario.variants
            }
            work.append((plan, probes[key], variants))
        for _ in as_completed([future for *_, it in work for future in it.values()]):
            for item in [it for it in work if all(future.done() for future in it[2].values())]:
                work.remove(item)
                plan, probe, variants = item
                passes = {name: future.result() for name, future in variants.items()}
                yield from scrub_records([_record(plan, options, probe.result(), passes)])
    finally:
        runner.pool.stop()
        executor.shutdown(cancel_futures=True)
        runner.pool.join()


def _record(plan: Plan, options: Options, probe: Outcome, passes: dict[str, Passes]) -> Record:
    environment = machine_environment() | probe.get("value", {})
    framework = plan.scenario.facts.framework
    if plan.unsupported and ("value" in probe or framework != "torch"):
        if plan.backend == "xla" and not environment["device"]:  # or it starts a series of its own
            environment["device"] = os.environ.get("PJRT_DEVICE", "CPU")
        return unmeasured_record(plan, environment, "skipped", plan.unsupported)
    if absent := next((it.absent for it in passes.values() if it.absent), None):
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
    def __init__(self, options: Options, on_progress: OnProgress) -> None:
        self.pool = Pool(worker_environ(tuned=True))
        self._options, self._on_progress = options, on_progress

    def run_variant(self, plan: Plan, variant: str, probe: Future[Outcome]) -> Passes:
        passes = Passes()
        # The CPU is always there, and waiting would leave a core idle while torch is imported.
        if plan.unsupported or not (plan.is_plain_torch or "value" in probe.result()):
            return passes

        def run(name: PassName, *, optional: str = "", **changes: Any) -> Any:
            if passes.error or passes.absent:
                return None
            outcome = self.run_pass(plan, variant, name, **changes)
            passes.absent = outcome.get("absent")
            error = outcome.get("error") or outcome.get("unavailable")
            if error and optional:
                passes.notes.append(f"{optional} of {variant} is missing: {error}.")
            else:
                passes.error = error
            return outcome.get("value")

        tuned = run("heap") if plan.on_exact_heap else None
        # A forked worker shares its pages with the supervisor, so it cannot sum a process tree.
        if tuned and "heap" in tuned["traces"] and "tree" not in tuned["traces"]:
            passes.main = tuned
            passes.heap_peak = run("peak", optional="The peak inside a step")
            if self._options.resident and not plan.scenario.may_optimize:
                environ = worker_environ(tuned=False) | {WITHOUT_DYNAMO: "1"}
                passes.fresh = run("fresh", read_heap=False, environ=environ)
            # Had the variant imported it after all, that would be in its figures.
            if self._options.resident and (not passes.fresh or passes.fresh["has_dynamo"]):
                passes.fresh = run("fresh", read_heap=False)
        else:
            passes.main = passes.fresh = run("fresh")
        if passes.main is None or plan.scenario.facts.framework != "torch":
            return passes
        # A variant that ran out has dropped its locals by the end, so these stop where it did.
        plan = replace(plan, settings={**plan.settings, "steps": passes.main["steps"]})
        growing = judge_pass(plan, passes).growing
        is_compared = variant == "leaky" and plan.scenario.facts.kind != "growth"
        if self._options.holders and plan.in_one_process and growing and not is_compared:
            found = run("holders", optional="The holder", heap_growth=growing.get("heap", 0))
            passes.holders = found and found["holders"]
            if passes.holders and not found["explained"]:
                passes.notes.append(
                    f"The holders are a small part of {variant}'s growth; the rest is native."
                )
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
            return self.pool.run(plan.python, job, report)
        finally:
            report(None)

    def _report(self, label: str, steps: int, step: int | None) -> None:
        self._on_progress(label, step, steps)
