"""Run each test in pytest's place: once for its outcome, and then again to see what it keeps."""

import fnmatch
import gc
from functools import partial

import pytest

from .._base.unpatched import time
from .._detect.checking import random_state_kept
from .._detect.monitor import log_failure
from .._detect.result import process_environment
from .._judge.runs import FEWEST_RUNS, USUAL_RUNS, keeps_at_most_runs, kept_by_each
from .._meters.table import METERS, Resource
from .._records.build import holder_record, line_records
from .._records.privacy import scrubber
from .cause import find_cause
from .finding import Finding, cause_of, explanation_rows, gain_text, unjudged
from .measuring import RunMeters, older_objects_frozen
from .repeats import RepeatError, body_left_out, run_again, run_keeping_fixtures, tear_down

_PATIENCE_SECONDS = 1  # for a quick test, whose cache may take a thousand runs to fill
_TOO_SLOW = "it is too slow"
_SLOW_RUNS = 10  # the most time for a slow test, in runs of the slowest that is repeated


class Protocol:
    def __init__(self, config: pytest.Config) -> None:
        self._allowed: list[str] = config.getini("leakbench_allow")
        self._slow_seconds = _seconds(config.getini("leakbench_slow"))
        self._meters = RunMeters()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        before = self._meters.read()
        reports = run_keeping_fixtures(item)
        if len(reports) == 3 and all(report.passed for report in reports):
            call = reports[1]
            finding = self._judge(item, call.duration, self._meters.left_since(before))
            self._apply(item, finding, call)
        if failure := tear_down(item, nextitem):
            reports[-1] = failure
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _judge(self, item: pytest.Item, seconds: float, left_bytes: int) -> Finding:
        finding = unjudged(_id_of(item), left_bytes, self._meters.job.backend)
        if item.get_closest_marker("runs_once"):
            finding["reason"] = "it is marked runs_once"
        elif not isinstance(item, pytest.Function):
            finding["reason"] = "it is no test function"
        elif seconds > _SLOW_RUNS * self._slow_seconds:
            finding["reason"] = _TOO_SLOW
        else:
            try:
                with random_state_kept():
                    self._repeat(item, finding, was_slow=seconds > self._slow_seconds)
            except RepeatError as error:
                finding["reason"] = f"it cannot be repeated: {scrubber()(str(error), True)}"
        return finding

    def _repeat(self, item: pytest.Function, finding: Finding, *, was_slow: bool) -> None:
        """Fill in a finding from more runs. A first run may be slow only for its imports."""
        run = partial(run_again, item)
        started = time.perf_counter()
        with older_objects_frozen():
            try:
                finding["peak"] = self._meters.peak_of(run)
            except RepeatError:
                run()  # the test may only have minded the hook on torch's operators
            if was_slow and time.perf_counter() - started > self._slow_seconds:
                finding["reason"] = _TOO_SLOW
                return
            runs, gains = self._meters.gains(run, self._is_enough)
            finding["runs"] = runs
            if not gains:
                blind = " ".join(self._meters.job.blind)
                finding["verdict"] = "inconclusive" if blind else "clean"
                finding["reason"] = blind
                return
            if runs < FEWEST_RUNS:
                finding["reason"] = "it is too slow, and kept memory at each of its few runs"
                return
            gains = {name: each for name, each in gains.items() if keeps_at_most_runs(each)}
            if not gains:
                finding["reason"] = "some of its runs keep memory, and others give it back"
                return
            meter = max(gains, key=lambda name: (_is_on_a_device(name), kept_by_each(gains[name])))
            rate = kept_by_each(gains[meter])
            with body_left_out(item):
                _, without = self._meters.gains(run, lambda runs, _: runs >= FEWEST_RUNS)
        finding["meter"] = meter
        finding["bytes_per_run"] = rate
        finding["verdict"] = "leak"
        self._explain(item, finding, rate)
        is_the_fixtures = meter in without and 2 * kept_by_each(without[meter]) > rate
        if is_the_fixtures and not finding["kept_at"] and not _has_line(finding):
            finding["verdict"] = "inconclusive"
            finding["reason"] = "pytest or a plugin keeps memory at each run, without the test too"

    def _is_enough(self, runs: int, seconds: float) -> bool:
        is_patient = runs >= USUAL_RUNS and seconds >= _PATIENCE_SECONDS
        return is_patient or seconds >= _SLOW_RUNS * self._slow_seconds

    def _explain(self, item: pytest.Function, finding: Finding, rate: int) -> None:
        """Add a leak's holders and line. If that fails, the verdict stands."""
        try:
            cause = find_cause(
                item, partial(run_again, item), finding["meter"], rate, finding["runs"]
            )
        except RepeatError:
            return
        except Exception:
            return log_failure()
        finally:
            gc.collect(1)
        if cause.is_bounded:
            finding["verdict"] = "clean"
        else:
            finding["holders"] = list(map(holder_record, cause.holders))
            finding["kept_at"] = line_records(cause.kept_at)

    def _apply(self, item: pytest.Item, finding: Finding, call: pytest.TestReport) -> None:
        """Put a finding on the test's report, and fail that if the leak is not allowed."""
        marker = item.get_closest_marker("leaks")
        names = [finding["test"], cause_of(finding)]
        finding["is_allowed"] = bool(marker) or any(
            name == pattern or fnmatch.fnmatchcase(name, pattern)
            for name in names
            for pattern in self._allowed
        )
        if finding["verdict"] == "leak" and not finding["is_allowed"]:
            rows = [f"leak: {gain_text(finding)}", *explanation_rows(finding)]
            call.outcome = "failed"
            call.longrepr = "\n".join(scrubber()(row, True) for row in rows)
        elif finding["verdict"] == "clean" and marker and marker.kwargs.get("strict"):
            call.outcome = "failed"
            call.longrepr = "This test is marked as one that leaks, and it no longer does."
        vars(call)["leakbench"] = finding, process_environment(finding["backend"])


def _id_of(item: pytest.Item) -> str:
    """Return a test's id. pytest leaves the file out for some tests that `--pyargs` has found."""
    module = getattr(item, "module", None)
    lacks_file = module and item.nodeid.startswith("::")
    return f"{module.__name__}{item.nodeid}" if module and lacks_file else item.nodeid


def _has_line(finding: Finding) -> bool:
    return any("kept_at" in holder for holder in finding["holders"] or ())


def _is_on_a_device(meter: str) -> bool:
    return METERS[meter].uses_up is not Resource.MEMORY


def _seconds(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise pytest.UsageError(f"leakbench_slow needs a number of seconds, not {text!r}") from None
