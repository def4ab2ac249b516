"""The catalogue under asv: `scenarios.NAME.track_peak(backend, variant)` and three more."""

import os

from leakbench import add_asv_benchmarks
from leakbench._tracking.benchmarks import FILES_VARIABLE

add_asv_benchmarks(globals(), "../scenarios")
add_asv_benchmarks(globals(), *os.environ.get(FILES_VARIABLE, "").splitlines())  # a night's
