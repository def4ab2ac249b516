"""`check` and `assert_no_leak`: call a function until its memory can be judged."""

from __future__ import annotations

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .._base.errors import UsageError
from .._judge.verdict import Verdict
from .budget import Budget
from .decision import DEFAULT_ALLOW, QUEUE
from .monitor import Monitor
from .options import Classes, Folder, allowed_bytes, open_board
from .pacing import Pace
from .random_state import random_state_kept
from .result import Result
from .sensors import Sensors

if TYPE_CHECKING:
    from .board import Board

Step = Callable[[], object]

_PACE = Pace(share=0.1, overdraft=math.inf)
# Once this much of the budget is gone, the search takes its first snapshot, while it still can.
_NEARLY = 0.6


def check(
    step: Step,
    *,
    allow: float | str = DEFAULT_ALLOW,
    max_steps: int = 4000,
    max_seconds: float = 45,
    lines: bool = False,
    tensorboard: Folder | None = None,
    count: Classes = (),
) -> Result:
    """Call `step()` until it is clear whether it leaks, and name what holds the memory.

    Growth of up to `allow` bytes a step is reported, but is no leak. When `max_steps` or
    `max_seconds` is reached first, or half of the free memory is gone, the verdict is
    `inconclusive`. `lines` adds each source line's memory, from one more call. `tensorboard` is a
    folder for the meters, and for the live instances of tensors and of the classes in `count`.
    """
    _check_arguments(step, max_steps, max_seconds)
    allow = allowed_bytes(allow)
    function = _function_of(step)
    if lines and function is None:
        raise UsageError("lines=True needs a step that is written in Python")
    board = open_board(tensorboard, count, share=0.25)
    sensors = Sensors(exact=allow < DEFAULT_ALLOW)
    monitor = Monitor(sensors, _PACE, functools.partial(_roots, step), allow)
    try:
        with random_state_kept():
            result = _run(step, monitor, Budget(max_steps, max_seconds), board)
            if lines:
                from .lines import with_lines

                result = with_lines(result, step, function, cuda=sensors.backend == "cuda")
    finally:
        if board:
            board.close()
    name = getattr(function, "__name__", "step").strip("<>")
    return replace(result, name=name)


def assert_no_leak(step: Step, **options: Any) -> Result:
    """Raise AssertionError unless `check(step, **options)` is clean: no verdict is no pass."""
    __tracebackhide__ = True  # pytest then shows the user's line
    result = check(step, **options)
    if result.verdict is not Verdict.CLEAN:
        raise AssertionError(str(result))
    return result


def _run(step: Step, monitor: Monitor, budget: Budget, board: Board | None) -> Result:
    _refuse_lazy(step())
    is_nearly_spent = False
    while True:
        was_read = monitor.step() or (
            budget.is_tight and monitor.sampler.sample(monitor.steps, force=True)
        )
        if was_read:
            budget.weigh(monitor.sampler)
            if board:
                board.log(monitor.steps, monitor.sampler.latest)
        used, stopped = budget.used(monitor.steps)
        is_last = used >= 1
        if is_last or monitor.look_is_due or (used >= _NEARLY and not is_nearly_spent):
            is_nearly_spent = used >= _NEARLY
            decision = monitor.look(search=is_nearly_spent or monitor.steps >= QUEUE, last=is_last)
            is_done = decision.verdict is Verdict.CLEAN or monitor.is_named()
            if is_last or (decision.settled and is_done):
                if board:
                    board.log(monitor.steps, monitor.sampler.latest, last=True)
                return monitor.result(decision, stopped)
        step()


def _roots(step: Step) -> Mapping[str, object]:
    from .._holders import roots_of

    return roots_of(step)


def _check_arguments(step: object, max_steps: object, max_seconds: object) -> None:
    if not callable(step):
        raise UsageError(
            f"check needs a function that runs one step, not a {type(step).__name__}: "
            "pass step, not step()"
        )
    if not isinstance(max_steps, numbers.Integral) or int(max_steps) < 1:
        raise UsageError(f"max_steps needs a whole number, 1 or more, not {max_steps!r}")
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
