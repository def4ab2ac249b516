from datetime import datetime, timedelta, timezone

import pytest

from leakbench._records.environment import machine_environment
from leakbench._records.record import set_figure
from leakbench._records.store import save_record
from leakbench._runner.assemble import unmeasured_record
from leakbench._runner.plan import Options
from leakbench._runner.run import make_plans
from leakbench._scenario.catalogue import find_scenario

MIB = 2**20


@pytest.fixture(scope="session")
def made_up():
    """Makes records with chosen figures, for tests of what reads records."""
    (plan,) = make_plans([find_scenario("hidden_state")], Options())
    start = datetime(2026, 1, 1, 3, tzinfo=timezone.utc)

    def make(folder=None, day=0, status="reproduced", peak=2 * MIB, meter="heap", **changes):
        environment = machine_environment() | {"commit": f"{day + 1:04x}" * 10, "dirty": False}
        if status not in ("failed", "skipped"):
            environment |= {"python": "3.11.7", "torch": "2.13.0", "device": "CPU"}
        record = unmeasured_record(plan, environment, status, None)
        record["created"] = f"{start + timedelta(days=day):%Y-%m-%dT%H:%M:%S}.000Z"
        record["settings"] = dict(record["settings"])
        for name, variant in record["variants"].items() if environment["torch"] else ():
            leaks = name == "leaky" and status == "reproduced"
            variant |= {"verdict": "leak" if leaks else "clean", "steps": 120}
            variant["growing"] = {meter: 4096.0} if leaks else {}
            set_figure(variant, "peak_bytes", peak if name == "fixed" else 9 * MIB, meter)
            set_figure(variant, "kept_bytes", 8 * MIB if leaks else 0, meter)
            set_figure(variant, "growth_bytes_per_step", 4096 if leaks else 0, meter)
        for key, value in changes.items():
            (record if key in record else record["environment"])[key] = value
        return save_record(record, folder) if folder else record

    return make
