"""One class of asv benchmarks for each scenario, in our suite or in a user's."""

import math
import os
import sys
from pathlib import Path
from typing import Any

from .._base.children import die_with_parent
from .._base.errors import UsageError
from .._records.drift import tracked_value
from .._records.record import Record, get_figure, is_as_expected
from .._report.text import status_text
from .._scenario.catalogue import Scenario, read_scenario
from .cells import record_of
from .request import class_name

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
        for scenario in _read_scenarios(Path(namespace["__file__"]).parent / path):
            if scenarios.setdefault(scenario.name, scenario).path != scenario.path:
                raise UsageError(f"two scenarios are named {scenario.name}: rename one file")
    namespace.update({class_name(name): _benchmarks_of(it) for name, it in scenarios.items()})
    if "asv_runner" in sys.modules:
        die_with_parent()  # a killed asv would leave this, its fork server, running


def _read_scenarios(path: Path) -> list[Scenario]:
    files = sorted(path.glob("[!_.]*.py")) if path.is_dir() else [path]
    if not files:
        raise UsageError(f"{path} holds no scenario file")
    return [read_scenario(file) for file in files]


class _Benchmarks:
    _scenario: Scenario
    timeout = 4 * 3600  # leakbench stops a variant that hangs long before this

    def setup_cache(self) -> None:
        """With this, asv runs every cell of one commit and environment in one fresh folder."""

    def _figure(self, figure: str, backend: str, variant: str) -> float:
        record = record_of(self._scenario, backend)
        # Another version's figure would be filed under this one's.
        if record is None or record["scenario_version"] != self._scenario.facts.version:
            return _SKIPPED
        if variant not in record["variants"]:
            return _SKIPPED
        if get_figure(record["variants"][variant], figure) is None and record["status"] == "failed":
            raise SystemExit(_complaint(record))
        value = tracked_value(record, variant, figure)
        return _SKIPPED if value is None else value

    def _status(self, backend: str) -> float:
        record = record_of(self._scenario, backend)
        if record is None or record["status"] == "skipped":
            return _SKIPPED
        if not is_as_expected(record):
            raise SystemExit(_complaint(record))
        return sum(variant["verdict"] == "leak" for variant in record["variants"].values())


def _complaint(record: Record) -> str:
    return f"{record['scenario']} on {record['backend']}: {status_text(record)}: {record['reason']}"


def _benchmarks_of(scenario: Scenario) -> type:
    class Benchmarks(_Benchmarks):
        _scenario = scenario
        version = str(scenario.facts.version)  # asv's own would hash this file, not the scenario
        params = (list(scenario.facts.backends), list(scenario.variants))
        param_names = ("backend", "variant")
        unit = "bytes"

        def track_peak(self, backend: str, variant: str) -> float:
            return self._figure("peak_bytes", backend, variant)

        def track_growth(self, backend: str, variant: str) -> float:
            return self._figure("growth_bytes_per_step", backend, variant)

        def track_kept(self, backend: str, variant: str) -> float:
            return self._figure("kept_bytes", backend, variant)

        def track_status(self, backend: str) -> float:
            """Fails on an unexpected status, so that the figures need not."""
            return self._status(backend)

        vars(track_status).update(params=params[:1], param_names=param_names[:1], unit="leaks")

    Benchmarks.__name__ = class_name(scenario.name)
    return Benchmarks
