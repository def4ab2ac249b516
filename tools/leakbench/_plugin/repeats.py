"""Run a test again, so that pytest and its other plugins keep nothing of that run."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

# These would count a repeat as a test of its own, or start a debugger for it.
_SILENCED = ("pytest_runtest_logreport", "pytest_exception_interact", "pytest_warning_recorded")


class RepeatError(Exception):
    """A test that had passed did not pass again. The message says how."""


def run_keeping_fixtures(item: pytest.Item) -> list[pytest.TestReport]:
    """Run a test without logging it, and leave the fixtures of its class and module set up."""
    return runtestprotocol(item, log=False, nextitem=item.parent)  # type: ignore[arg-type]


def run_again(item: pytest.Function) -> None:
    """Run a test with new fixtures of its own, or raise RepeatError."""
    if vars(item).pop("_instance", None) is not None:  # a method gets a new object too
        item._obj = None
    lengths = [(each, len(each)) for each in _growing_lists(item)]
    with _silenced(item.config) as reports, warnings.catch_warnings(record=True):
        reports += run_keeping_fixtures(item)
    for each, length in lengths:
        del each[length:]
    if failed := [report for report in reports if report.failed]:
        crash = getattr(failed[0].longrepr, "reprcrash", None)
        message = str(crash.message if crash else "it failed").partition("\n")[0]
        raise RepeatError(message)
    if any(report.skipped and not hasattr(report, "context") for report in reports):
        raise RepeatError("it was skipped")


def _growing_lists(item: pytest.Function) -> list[list[Any]]:
    """Return the lists to which pytest adds about 900 B at each run.

    A fixture that is not set up yet is left out, since a repeat may be the first to ask for it.
    """
    fixtures = [each for named in item._fixtureinfo.name2fixturedefs.values() for each in named]
    finalizers = [each._finalizers for each in fixtures if each.cached_result is not None]
    wider = [each for each, _ in item.session._setupstate.stack.values()]
    return [item._report_sections, item.user_properties, *finalizers, *wider]


@contextmanager
def _silenced(config: pytest.Config) -> Iterator[list[pytest.TestReport]]:
    """Keep some hooks from being called, and yield a list of the subtests' reports meanwhile."""
    manager: Any = config.pluginmanager
    call_hook = manager._inner_hookexec
    reports: list[pytest.TestReport] = []

    def call_unless_silenced(name: str, methods: Any, arguments: Any, first_result: bool) -> Any:
        if name == "pytest_runtest_logreport":
            reports.append(arguments["report"])
        return [] if name in _SILENCED else call_hook(name, methods, arguments, first_result)

    manager._inner_hookexec = call_unless_silenced
    try:
        yield reports
    finally:
        manager._inner_hookexec = call_hook


@contextmanager
def body_left_out(item: pytest.Function) -> Iterator[None]:
    """Have a test only set its fixtures up and tear them down."""
    item.runtest = lambda: None  # type: ignore[method-assign]
    try:
        yield
    finally:
        del item.runtest


def tear_down(item: pytest.Item, nextitem: pytest.Item | None) -> pytest.TestReport | None:
    """End the wider fixtures that the next test does not share. Return a report if one fails."""
    session = item.session
    following = None if session.shouldfail or session.shouldstop else nextitem
    capture: Any = item.config.pluginmanager.getplugin("capturemanager")

    def end_fixtures() -> None:
        if capture:
            with capture.item_capture("teardown", item):
                session._setupstate.teardown_exact(following)
        else:
            session._setupstate.teardown_exact(following)

    reraised = (pytest.exit.Exception, KeyboardInterrupt)
    call = pytest.CallInfo.from_call(end_fixtures, "teardown", reraise=reraised)
    return pytest.TestReport.from_item_and_call(item, call) if call.excinfo else None
