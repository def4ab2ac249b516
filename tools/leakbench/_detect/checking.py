"""`check` and `assert_no_leak`: call a function until its memory can be judged, within a budget."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import numbers
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .._base.errors import UsageError
from .._base.harmless import collect, collector_runs
from .._base.unpatched import time
from .._holders import roots_of, tracing
from .._judge.decision import Decision, Verdict
from .._judge.limits import (
    CLEAN_STEPS,
    EPOCHS_TO_JUDGE,
    FEWEST_CLEAN_STEPS,
    HELD_BYTES,
    LEAK_STEPS,
    PATIENCE_BYTES,
    PATIENCE_SECONDS,
    PATIENCE_STEPS,
    PATIENCE_WALL_SECONDS,
    SLOW_SECONDS,
    SLOW_STEPS,
    TENTH,
)
from .._meters.table import METERS, Resource, by_resource
from .._meters.trace import Pace
from .endings import is_out_of_memory
from .monitor import LoopOptions, Monitor
from .options import (
    DEFAULT_ALLOW,
    Classes,
    Folder,
    Paths,
    allowed_bytes,
    holder_paths,
    open_scalar_log,
)
from .result import Result
from .sampler import JobMeters, Sampler

# The rest is for the user, who has to live on in this process. 600 steps that keep a descriptor
# each must fit into the usual limit of 1,024.
_SHARES = {Resource.DESCRIPTORS: (0.75, "three quarters")}
_HALF = (0.5, "half")
_UNWATCHED_SECONDS = 0.002  # of steps in a row, between two looks at the budget


class StepBudget:
    def __init__(self, max_steps: int, max_seconds: float) -> None:
        self._max_steps, self._max_seconds = max_steps, max_seconds
        self._started = time.perf_counter()
        self._allowed: dict[Resource, float] = {}
        self._resources = (0.0, "")
        self._gained = 0.0
        self._cpu_seconds = self._wall_seconds = 0.0  # of the user's steps

    def time(self, step: Callable[[], object], spare_steps: int, skip: Callable[[], bool]) -> None:
        """Run a step, and up to `spare_steps` more for as long as `skip` counts the last one."""
        started = time.perf_counter()
        cpu_started = time.process_time()
        deadline = min(started + _UNWATCHED_SECONDS, self._started + self._max_seconds)
        step()
        while spare_steps and time.perf_counter() < deadline and skip():
            spare_steps -= 1
            step()
        seconds = time.perf_counter() - started
        self._wall_seconds += seconds
        self._cpu_seconds += min(time.process_time() - cpu_started, seconds)  # on any cores

    def steps_to_a_mark(self, steps: int, least: int) -> int:
        """Return how many steps lie between this one and the next at which the check may end."""
        marks = CLEAN_STEPS, LEAK_STEPS, PATIENCE_STEPS, 2 * PATIENCE_STEPS, least, self._max_steps
        return min((mark - steps - 1 for mark in marks if mark > steps), default=0)

    def update(self, sampler: Sampler) -> None:
        """Call after each reading."""
        used = []
        gains = {meter: sampler.rise(meter) for meter in sampler.latest}
        taken = by_resource(gains)
        for name, amount in taken.items():
            share, words = _SHARES.get(name, _HALF)
            # Another GPU may be the one that fills by now.
            is_due = name not in self._allowed or name is Resource.GPU
            if is_due and (left := sampler.meters.headroom.left(name, gains)) is not None:
                self._allowed[name] = share * (left + amount)
            if name in self._allowed:
                used.append(
                    (amount / self._allowed[name], f"it stopped at {words} of {name.value}")
                )
        self._resources = max(used, default=(0.0, ""))
        self._gained = max(taken.values(), default=0)

    @property
    def is_tight(self) -> bool:
        """Whether the meters should be read at every step, for safety."""
        return self._resources[0] > 0.25

    def patience_used(self, steps: int) -> float:
        return max(
            steps / PATIENCE_STEPS,
            self._cpu_seconds / PATIENCE_SECONDS,
            self._wall_seconds / PATIENCE_WALL_SECONDS,
            self._gained / PATIENCE_BYTES,
            2 * self._resources[0],
        )

    def steps_in_time(self, steps: int) -> float:
        """How many fit into `max_seconds`. The first is not timed, as it sets things up."""
        return self._max_seconds * (steps - 1) / self._wall_seconds if steps > 1 else math.inf

    def is_short_of_time(self, steps: int) -> bool:
        is_up = time.perf_counter() - self._started >= self._max_seconds
        return is_up or self.slow_share(steps) >= 1

    def slow_share(self, steps: int) -> float:
        """What is gone of the shorter time for steps that are too slow for the usual number."""
        if self.steps_in_time(steps) >= LEAK_STEPS:
            return 0
        return min(self._wall_seconds / SLOW_SECONDS, steps / SLOW_STEPS)

    def used(self, steps: int) -> tuple[float, str]:
        """The share that is gone of whatever is scarcest, and what to say when all of it is."""
        seconds = time.perf_counter() - self._started
        return max(
            (steps / self._max_steps, "max_steps was reached"),
            (seconds / self._max_seconds, "max_seconds was reached"),
            self._resources,
        )

    def advice(self, steps: int, needed: int) -> str:
        """Which argument to raise, and to what, for `needed` steps."""
        seconds = (time.perf_counter() - self._started) / steps * needed
        changes = [f"max_steps={needed}"] if needed > self._max_steps else []
        changes += [f"max_seconds={1.25 * seconds + 1:.0f}"] if seconds > self._max_seconds else []
        return f"For {needed:,} steps, pass {' and '.join(changes)}." if changes else ""


if TYPE_CHECKING:
    from .._records.scalars import ScalarLog

Step = Callable[[], object]

_PACE = Pace(share=0.03, overdraft=math.inf)
# Once this much of the budget is gone, the search takes its first snapshot, while it still can.
_NEARLY = 0.6
# Enough for four epochs of 5,000 steps: the first holds the warm-up, and a leak takes three rises.
_DEFAULT_MAX_STEPS = 25_000


def check(
    step: Step,
    *,
    allow: float | str = DEFAULT_ALLOW,
    max_steps: int | None = None,
    max_seconds: float = 45,
    min_steps: int = 0,
    epoch: int = 0,
    ignore: Paths = (),
    lines: bool = False,
    tensorboard: Folder | None = None,
    count: Classes = (),
) -> Result:
    """Call `step()` until it is clear whether it leaks, and name what holds the memory.

    Growth of up to `allow` bytes a step is reported, but is no leak, and nor is that of a holder
    whose path is in `ignore`. There is no verdict before `min_steps`, or four epochs of `epoch`
    steps. It stops at `max_steps` or `max_seconds`, or when half of the free memory is gone, and
    says what the steps so far have shown. `lines` adds each source line's memory, from one more
    call. `tensorboard` is a folder for the meters, and for the live instances of tensors and of
    the classes in `count`.
    """
    _check_arguments(step, max_steps, max_seconds, min_steps, epoch)
    least = max(min_steps, round(EPOCHS_TO_JUDGE * epoch))
    if max_steps and max_steps < least:
        raise UsageError(f"max_steps is below the {least} steps that min_steps or epoch needs")
    allow = allowed_bytes(allow)
    function = _function_of(step)
    if lines and function is None:
        raise UsageError("lines=True needs a step that is written in Python")
    ignore = holder_paths(ignore)
    scalar_log = open_scalar_log(tensorboard, count, share=0.25)
    if allow < DEFAULT_ALLOW and collector_runs():
        collect()  # or earlier garbage, freed halfway, would hide so small a leak
    meters = JobMeters(exact=allow < DEFAULT_ALLOW)
    roots = functools.partial(roots_of, step)
    options = LoopOptions(allow, ignore=ignore, least_steps=least, is_check=True)
    monitor = Monitor(meters, _PACE, roots, options)
    try:
        with random_state_kept():
            budget = StepBudget(max_steps or max(_DEFAULT_MAX_STEPS, 2 * least), max_seconds)
            result = _run(step, monitor, budget, least, scalar_log)
            monitor.search.traced.stop()
            if scalar_log:
                scalar_log.log(monitor.steps, monitor.sampler.latest, last=True)
            if lines:
                from .lines import with_lines

                result = with_lines(result, step, function, cuda=meters.backend == "cuda")
    finally:
        monitor.search.traced.stop()
    name = getattr(function, "__name__", "step").strip("<>")
    return replace(result, name=name)


def assert_no_leak(step: Step, **options: Any) -> Result:
    """Raise AssertionError unless `check(step, **options)` is clean: no verdict is no pass."""
    __tracebackhide__ = True  # pytest then shows the user's line
    result = check(step, **options)
    if result.verdict is not Verdict.CLEAN:
        raise AssertionError(str(result))
    return result


def _run(
    step: Step, monitor: Monitor, budget: StepBudget, least: int, scalar_log: ScalarLog | None
) -> Result:
    def decide(*, is_over: bool) -> Decision:
        if not is_over:
            return monitor.decide()
        decision = monitor.decide("finished")
        # A creep may be a small leak, and only more steps can show that.
        if budget.is_short_of_time(monitor.steps) and not _creeps(decision):
            return monitor.decide("finished", level_steps=FEWEST_CLEAN_STEPS)
        return decision

    _refuse_lazy(step())
    has_had_verdict = is_settled = False
    marks = False, 0, 0, 0
    meters = monitor.sampler.meters
    is_exact = meters.exact
    while True:
        with tracing.paused():
            # Slow steps are few, so a reading that lags by a dozen of them would hide a small leak.
            meters.exact = is_exact or budget.slow_share(monitor.steps) > 0
            was_read = monitor.step() or (
                budget.is_tight and monitor.sampler.sample(monitor.steps, force=True)
            )
            if was_read:
                budget.update(monitor.sampler)
                if scalar_log:
                    scalar_log.log(monitor.steps, monitor.sampler.latest)
            used, stopped = budget.used(monitor.steps)
            patience = min(int(budget.patience_used(monitor.steps)), 2)
            slow = budget.slow_share(monitor.steps) if monitor.steps >= least else 0
            hurry = used >= _NEARLY or slow >= _NEARLY / 2
            needed = sum(monitor.steps >= steps for steps in (CLEAN_STEPS, LEAK_STEPS, least))
            passed, marks = marks, (hurry, int(slow), patience, needed)
            is_over = max(used, slow) >= 1
            looked = None
            if used >= 1 or monitor.is_due:
                # A leak that has been explained only waits for the meter to show an end.
                looked = monitor.look(search=not is_settled, hurry=hurry)
                if is_settled and not _is_settled(monitor, looked):
                    looked = monitor.look(hurry=hurry)
                is_settled = _is_settled(monitor, looked)
            if looked or marks != passed or monitor.has_new_line:
                monitor.has_new_line = False
                decision = looked if looked and not is_over else decide(is_over=is_over)
                has_had_verdict |= decision.verdict is not Verdict.INCONCLUSIVE
                if slow >= 1 and _cannot_be_decided(monitor, decision, budget):
                    used, stopped = 1, "the steps are too slow for max_seconds"
                if used >= 1 or _is_enough(monitor, decision, budget):
                    decision = decide(is_over=True)
                    advice = _advice(monitor, decision, budget)
                    return monitor.result(decision, stopped if used >= 1 else "", next=advice)
        # Most of a check's steps are too quick to be read one by one.
        spare_steps = 0 if slow or budget.is_tight else budget.steps_to_a_mark(monitor.steps, least)
        try:
            budget.time(step, spare_steps, monitor.skip)
        except Exception as error:
            # Data and schedules run out. Steps beyond a verdict were our wish, not the user's.
            if not has_had_verdict or is_out_of_memory(error):
                raise
            note = f"Step {monitor.steps + 1:,} raised {type(error).__name__}, so it was the last."
            return monitor.result(decide(is_over=True), "the step raised", [note])


def _is_settled(monitor: Monitor, decision: Decision) -> bool:
    """Return True for a leak that is explained, and that is all of its meter's steady rise."""
    seen = decision.findings
    growth = seen.totals.growth
    if decision.verdict is not Verdict.LEAK or growth.trend != "growing" or not growth.is_steady:
        return False
    is_alone = not any(
        each.is_harmless and each.peak > TENTH * growth.gained for each in seen.holders
    )
    return is_alone and monitor.is_explained(decision)


def _is_enough(monitor: Monitor, decision: Decision, budget: StepBudget) -> bool:
    patience = budget.patience_used(monitor.steps)
    seen = decision.findings
    if patience < 1:
        return False
    if decision.verdict is Verdict.INCONCLUSIVE:
        is_tested = any(holder.state == "tested" for holder in seen.holders)
        return is_tested and bool(budget.advice(monitor.steps, decision.steps_needed))
    if decision.verdict is Verdict.LEAK:
        # A cache that slows may yet stop.
        return patience >= 2 or (
            monitor.is_explained(decision) and not seen.shown.growth.is_slowing
        )
    # Something that has happened once, or only of late, is given time to happen again.
    return seen.is_quiet or patience >= 2


def _creeps(decision: Decision) -> bool:
    """Return True if a trace that counts as flat has risen of late, or by more than is allowed."""
    seen = decision.findings
    return any(
        (growth.per_step or 0) > seen.ledger["limits"][meter][0]
        or growth.last_rise > seen.ledger["steps"] / 2
        for meter, growth in seen.totals.growths.items()
        if growth.is_flat and METERS[meter].is_in_use
    )


def _cannot_be_decided(monitor: Monitor, decision: Decision, budget: StepBudget) -> bool:
    """Return True if growth is too small, or has no holder, for the time left to give a verdict."""
    seen = decision.findings
    if not (decision.has_growth and decision.steps_needed and monitor.is_explained(decision)):
        return False
    gain = seen.shown.bytes_per_step * budget.steps_in_time(monitor.steps)
    return gain < HELD_BYTES or not any(holder.state == "gaining" for holder in seen.holders)


def _advice(monitor: Monitor, decision: Decision, budget: StepBudget) -> str:
    """Return the judge's advice, with the arguments that give it the steps."""
    if not decision.next or not (decision.steps_needed or decision.findings.has_growth):
        return ""
    steps = monitor.steps
    needed = decision.steps_needed if steps < decision.steps_needed else 2 * steps
    arguments = budget.advice(steps, needed)
    is_only_steps = decision.steps_needed and not any(
        each.state == "tested" for each in decision.findings.holders
    )
    return arguments if is_only_steps else f"{decision.next} {arguments}".strip()


@contextlib.contextmanager
def random_state_kept() -> Iterator[None]:
    """The number of steps in a check varies, so the global generators are put back."""
    with contextlib.ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        if numpy_random := sys.modules.get("numpy.random"):
            undo.callback(numpy_random.set_state, numpy_random.get_state(legacy=False))
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_initialized():
                undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        xla = sys.modules.get("torch_xla.core.xla_model")
        if xla and sys.modules["_XLAC"]._xla_runtime_is_initialized():
            undo.callback(xla.set_rng_state, xla.get_rng_state())
        yield


def _check_arguments(
    step: object, max_steps: object, max_seconds: object, min_steps: object, epoch: object
) -> None:
    if not callable(step):
        raise UsageError(
            f"check needs a function that runs one step, not a {type(step).__name__}: "
            "pass step, not step()"
        )
    for name, steps, least in (
        ("max_steps", 1 if max_steps is None else max_steps, 1),
        ("min_steps", min_steps, 0),
        ("epoch", epoch, 0),
    ):
        if not isinstance(steps, numbers.Integral) or int(steps) < least:
            raise UsageError(f"{name} needs a whole number, {least} or more, not {steps!r}")
    if not isinstance(max_seconds, numbers.Real) or not float(max_seconds) > 0:
        raise UsageError(f"max_seconds needs a number above 0, not {max_seconds!r}")


def _refuse_lazy(returned: object) -> None:
    """Such a step runs none of its body, and would pass as clean."""
    if inspect.isgenerator(returned) or inspect.iscoroutine(returned):
        returned.close()
    elif not inspect.isasyncgen(returned):
        return
    raise UsageError(
        "the step returned a generator or coroutine, so its body never ran: "
        "pass a function that advances or awaits it, such as steps().__next__"
    )


def _function_of(step: Any) -> Any:
    """The Python function, or generator, whose lines a call of `step` runs first."""
    while isinstance(step, functools.partial):
        step = step.func
    if inspect.isgenerator(getattr(step, "__self__", None)):
        return step.__self__
    if not inspect.isroutine(step):
        step = getattr(type(step), "forward", type(step).__call__)
    step = inspect.unwrap(step)
    return step if hasattr(step, "__code__") else None
