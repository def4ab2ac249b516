"""Gather the tests' findings, save their records, and say at the end what leaks and why."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from .._base.errors import UsageError
from .._base.text import plain
from .._base.units import MIB, counted, format_bytes
from .._records.environment import machine_environment
from .._records.privacy import scrubber
from .._records.project import project_commit
from .._records.store import new_run_folder, save_record
from .finding import Finding, cause_of, explanation_rows, gain_text
from .records import record_of

_TESTS_SHOWN = 5


class Summary:
    def __init__(self, config: pytest.Config) -> None:
        self._findings: dict[str, Finding] = {}
        self._environments: dict[str, dict[str, Any]] = {}
        self._config = config
        self._saved = ""

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Taken off, since pytest keeps every report to the end.
        if sent := vars(report).pop("leakbench", None):
            finding, environment = sent
            self._findings[finding["test"]] = finding
            self._environments[finding["backend"]] = environment

    def pytest_sessionfinish(self) -> None:
        if not self._findings:
            return
        given = self._config.getoption("leakbench_output")
        shared = machine_environment()
        if commit := project_commit(self._config.rootpath / "pytest.ini"):
            shared |= commit.environment()
        try:
            folder = self._config.invocation_params.dir / (given or new_run_folder())
            for finding in self._findings.values():
                environment = shared | self._environments[finding["backend"]]
                save_record(record_of(finding, environment), folder)
            self._saved = f"Records are in {given or Path(*folder.parts[-3:])}."
        except (OSError, UsageError) as error:
            self._saved = f"The records could not be saved: {error}"

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._findings:
            terminalreporter.section("leakbench")
            clean = scrubber()
            for row in (*self._leaks(), *self._leftovers(), *self._unjudged(), *self._totals()):
                terminalreporter.line(plain(clean(row, row.startswith("  "))))

    def _tests(self, verdict: str) -> dict[str, Finding]:
        return {test: each for test, each in self._findings.items() if each["verdict"] == verdict}

    def _leaks(self) -> Iterator[str]:
        """Yield one entry for each cause, the one that keeps most first."""
        by_cause: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        leaks = self._tests("leak")
        for test in sorted(leaks, key=lambda test: -(leaks[test]["bytes_per_run"] or 0)):
            paths = [holder["path"] for holder in leaks[test]["holders"] or ()]
            by_cause[cause_of(leaks[test]) or test, "".join(paths[:1])].append(test)
        for tests in by_cause.values():
            largest = leaks[tests[0]]
            kind = "allowed leak" if all(leaks[test]["is_allowed"] for test in tests) else "leak"
            yield f"{kind} in {counted(len(tests), 'test')}: up to {gain_text(largest)}"
            yield from explanation_rows(largest)
            yield from _listed([f"  test    {test}" for test in tests])
        mended = [test for test, each in self._tests("clean").items() if each["is_allowed"]]
        if mended:
            yield "Allowed to leak, and clean:"
            yield from _listed([f"  {test}" for test in mended])

    def _leftovers(self) -> Iterator[str]:
        sizes = Counter({test: each["left_bytes"] for test, each in self._findings.items()})
        if largest := [pair for pair in sizes.most_common(_TESTS_SHOWN) if pair[1] >= MIB]:
            yield "Left behind by a first run, with its imports, caches and wider fixtures:"
            yield from (f"  {format_bytes(size):>9}  {test}" for test, size in largest)

    def _unjudged(self) -> Iterator[str]:
        by_reason: defaultdict[str, list[str]] = defaultdict(list)
        for test, finding in self._tests("inconclusive").items():
            reason, _, detail = finding["reason"].partition(": ")
            by_reason[reason].append(f"  {test}{detail and ': '}{detail}")
        for reason, rows in by_reason.items():
            yield f"Not judged, since {reason}:"
            yield from _listed(rows)

    def _totals(self) -> Iterator[str]:
        clean, leaks, others = (
            len(self._tests(each)) for each in ("clean", "leak", "inconclusive")
        )
        yield f"Clean: {clean:,}. Leaking: {leaks:,}. Not judged: {others:,}."
        yield self._saved


def _listed(rows: list[str]) -> Iterator[str]:
    yield from rows[:_TESTS_SHOWN]
    if len(rows) > _TESTS_SHOWN:
        yield f"  and {len(rows) - _TESTS_SHOWN:,} more"
