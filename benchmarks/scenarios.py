"""The catalogue under asv: `scenarios.NAME.track_peak(backend, variant)` and three more."""

from leakbench import add_asv_benchmarks
from leakbench._tracking.request import AsvRequest

add_asv_benchmarks(globals(), "../scenarios")
add_asv_benchmarks(globals(), *AsvRequest.from_environ().files.values())  # those of a nightly
