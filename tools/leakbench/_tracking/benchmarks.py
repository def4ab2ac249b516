"""asv's benchmarks, in our suite or in a user's: one class for each scenario, which reads records.

asv runs each cell, a benchmark with one set of parameters, in a process of its own. The first to
miss its record has all that asv was asked for measured, in one call.
"""

import argparse
import hashlib
import importlib.util
import itertools
import math
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .._base.children import die_with_parent
from .._base.errors import UsageError
from .._base.files import make_ignored_folder
from .._base.git import repository_of
from .._base.ranks import run_name_of
from .._records.changes import tracked_value
from .._records.record import Record, get_figure, is_as_expected
from .._records.store import HOME, RUNS
from .._report.text import status_text
from .._scenario.catalogue import CHECKOUT, Scenario, read_folder, read_scenario
from .measure import Request, files_of, measure_with_installed, saved_record

# A night sets these: the folder of its records, and the user's files among its scenarios.
RECORDS_VARIABLE, FILES_VARIABLE = "LEAKBENCH_NIGHT_RECORDS", "LEAKBENCH_NIGHT_FILES"
_SKIPPED = math.nan  # asv's n/a


def add_asv_benchmarks(namespace: dict[str, Any], *paths: str | os.PathLike[str]) -> None:
    """Give a module of an asv suite the peak, growth, kept and status benchmarks of scenarios.

    `namespace` is that module's `globals()`. Each path is a scenario file or a folder of them,
    relative to the module. In a folder, files whose names begin with `_` are left out.
    """
    if not isinstance(namespace, dict) or "__file__" not in namespace:
        raise UsageError('give globals() first: add_asv_benchmarks(globals(), "../memory")')
    scenarios: dict[str, Scenario] = {}
    for path in paths:
        place = Path(namespace["__file__"]).parent / path
        for scenario in read_folder(place) if place.is_dir() else [read_scenario(place)]:
            if scenarios.setdefault(scenario.name, scenario).path != scenario.path:
                raise UsageError(f"two scenarios are named {scenario.name}: rename one file")
    # asv leaves the suite's own package out of a benchmark's name.
    module = _Module(namespace["__name__"].partition(".")[2], list(scenarios.values()))
    namespace.update(
        {
            class_name(scenario.name): _benchmarks_of(scenario, module)
            for scenario in module.scenarios
        }
    )
    if "asv_runner" in sys.modules:
        die_with_parent()  # a killed asv would leave this process running


def class_name(scenario: str) -> str:
    """asv splits a benchmark's name at dots and dashes, and hides one with a leading underscore."""
    name = re.sub(r"\W", lambda match: f"_{ord(match[0]):x}_", scenario, flags=re.ASCII)
    return f"file{name}" if name.startswith("_") else name


def backends_of_environment(*, has_xla: bool) -> list[str]:
    """Our XLA environment has an older torch, so it leaves the other backends alone."""
    return ["xla"] if has_xla else ["cpu", "cuda"]


@dataclass(frozen=True)
class _Pass:
    """asv's work on one commit in one environment."""

    folder: Path
    patterns: Sequence[str]  # for the cells that it is sure to run


def _start_pass() -> _Pass:
    """In a child of asv, which tells benchmarks neither its run's name nor what it will run."""
    import psutil

    asv = psutil.Process(os.getppid())
    root = Path(os.environ.get("ASV_CONF_DIR") or asv.cwd())
    make_ignored_folder(root / HOME)
    run, commit = run_name_of(asv), os.environ.get("ASV_COMMIT", "")[:8] or "tree"
    # asv takes the newest commit first. Its folder's name sorts last, so `report` shows that one.
    folder = root / RUNS / f"{run}-newest"
    if folder.exists() and not any(folder.glob(f"{commit}-*")):
        folder = root / RUNS / f"{run}-{commit}"
    # Under --python=same, asv takes that interpreter once for each entry of its matrix. These
    # passes get one folder, and so one measurement.
    environment = os.fsencode(f"{sys.executable} {os.environ.get('ASV_ENV_NAME')}")
    name = f"{commit}-{hashlib.sha256(environment).hexdigest()[:8]}"
    return _Pass(folder / name, selection(asv.cmdline()))


def selection(command: Sequence[str]) -> Sequence[str]:
    """Nothing is sure under `find` and `profile`, or where asv goes by the results that it has."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--bench", "-b", action="append")
    parser.add_argument("-k", action="store_true")
    parser.add_argument("-e", "-n", "-p", "-q", "-v", action="store_true")  # as in `-eb NAME`
    flags, rest = parser.parse_known_args(command)
    skips = flags.k or any(word.startswith("--skip") for word in rest)
    return (flags.bench or [""]) if {"run", "continuous"} & set(rest) and not skips else []


@dataclass(frozen=True)
class _Module:
    name: str
    scenarios: Sequence[Scenario]

    def record(self, current: _Pass, scenario: Scenario, backend: str) -> Record | None:
        """None if the backend is another environment's, or the commit has no such scenario."""
        if night := os.environ.get(RECORDS_VARIABLE):
            return saved_record(scenario.name, backend, Path(night))
        folder = current.folder / self.name
        if backend not in _backends_here(scenario):
            return None
        if record := saved_record(scenario.name, backend, folder):
            return record
        # The cells of a pass share a working folder, which asv removes after the last one.
        exit_code = Path(f"{self.name}.{class_name(scenario.name)}.{backend}")
        if not exit_code.exists():
            others = self._unmeasured(current.patterns, backend, folder)
            exit_code.write_text(str(_measure([scenario, *others], backend, folder, current)))
        record = saved_record(scenario.name, backend, folder)
        if record is None and (code := int(exit_code.read_text())):
            raise SystemExit(f"{scenario.name} on {backend}: leakbench exited with {code}")
        return record

    def _unmeasured(self, patterns: Sequence[str], backend: str, folder: Path) -> list[Scenario]:
        return [
            scenario
            for scenario in self.scenarios
            if backend in _backends_here(scenario)
            and any(
                re.search(pattern, cell)
                for pattern, cell in itertools.product(patterns, self._cells(scenario, backend))
            )
            and not saved_record(scenario.name, backend, folder)
        ]

    def _cells(self, scenario: Scenario, backend: str) -> Iterator[str]:
        """By the names that asv's `--bench` is matched against."""
        track = f"{self.name}.{class_name(scenario.name)}.track_"
        yield f"{track}status({backend!r})"
        for figure, variant in itertools.product(("peak", "growth", "kept"), scenario.variants):
            yield f"{track}{figure}({backend!r}, {variant!r})"


def _backends_here(scenario: Scenario) -> set[str]:
    backends = backends_of_environment(has_xla=importlib.util.find_spec("torch_xla") is not None)
    if not scenario.built_in:  # a user's suite has one environment for all
        backends += backends_of_environment(has_xla=False)
    return set(backends) & set(scenario.facts.backends)


def _measure(scenarios: Sequence[Scenario], backend: str, folder: Path, current: _Pass) -> int:
    die_with_parent()
    names = list(dict.fromkeys(scenario.name for scenario in scenarios))
    request = Request(str(folder), names, [backend], optional=["cuda"], files=files_of(scenarios))
    named = {word for pattern in current.patterns for word in re.findall(r"\w+", pattern)}
    request = replace(request, asked_for=[name for name in names if class_name(name) in named])
    # A file may read others by relative paths, as it does under `leakbench run`.
    path = scenarios[0].path
    root = repository_of(path) or CHECKOUT or path.parent
    return measure_with_installed(sys.executable, request, cwd=root)


class _Benchmarks:
    _scenario: Scenario
    _module: _Module
    timeout = 24 * 3600  # of a whole backend; leakbench stops a variant that hangs

    def setup_cache(self) -> _Pass:
        """asv calls this once for each pass, and gives the result to every cell."""
        return _start_pass()

    def _figure(self, current: _Pass, figure: str, backend: str, variant: str) -> float:
        record = self._module.record(current, self._scenario, backend)
        # Another version's figure would be filed under this one's.
        if record is None or record["scenario_version"] != self._scenario.facts.version:
            return _SKIPPED
        if variant not in record["variants"]:
            return _SKIPPED
        if get_figure(record["variants"][variant], figure) is None and record["status"] == "failed":
            raise SystemExit(_complaint(record))
        value = tracked_value(record, variant, figure)
        return _SKIPPED if value is None else value

    def _status(self, current: _Pass, backend: str) -> float:
        record = self._module.record(current, self._scenario, backend)
        if record is None or record["status"] == "skipped":
            return _SKIPPED
        if not is_as_expected(record):
            raise SystemExit(_complaint(record))
        return sum(variant["verdict"] == "leak" for variant in record["variants"].values())


def _complaint(record: Record) -> str:
    return f"{record['scenario']} on {record['backend']}: {status_text(record)}: {record['reason']}"


def _benchmarks_of(scenario: Scenario, module: _Module) -> type:
    class Benchmarks(_Benchmarks):
        _scenario, _module = scenario, module
        version = str(scenario.facts.version)  # asv's own would hash this file, not the scenario
        params = (list(scenario.facts.backends), list(scenario.variants))
        param_names = ("backend", "variant")
        unit = "bytes"

        def track_peak(self, current: _Pass, backend: str, variant: str) -> float:
            return self._figure(current, "peak_bytes", backend, variant)

        def track_growth(self, current: _Pass, backend: str, variant: str) -> float:
            return self._figure(current, "growth_bytes_per_step", backend, variant)

        def track_kept(self, current: _Pass, backend: str, variant: str) -> float:
            return self._figure(current, "kept_bytes", backend, variant)

        def track_status(self, current: _Pass, backend: str) -> float:
            """Fails on an unexpected status, so that the figures need not."""
            return self._status(current, backend)

        vars(track_status).update(params=params[:1], param_names=param_names[:1], unit="leaks")

    Benchmarks.__name__ = class_name(scenario.name)
    return Benchmarks
