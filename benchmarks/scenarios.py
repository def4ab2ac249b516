"""One class of benchmarks for each scenario: `scenarios.NAME.track_peak(backend, variant)`."""

import math

from leakbench._base.children import die_with_parent
from leakbench._records.record import Record, get_figure, is_as_expected
from leakbench._report.text import status_text
from leakbench._scenario.catalogue import Scenario, catalogue, find_scenario
from leakbench._tracking.noise import tracked_value
from leakbench._tracking.request import AsvRequest, class_name

from ._records import record_of

_SKIPPED = math.nan  # asv's n/a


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


die_with_parent()
_files = AsvRequest.from_environ().files.values()
for _scenario in (*catalogue(), *map(find_scenario, _files)):
    globals()[class_name(_scenario.name)] = _benchmarks_of(_scenario)
