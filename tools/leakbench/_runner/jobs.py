"""What a worker is asked to do, within which limits, and how many at a time."""

import os
from collections.abc import Sequence

from .._base.units import GIB
from .._meters.capacity import memory_limit
from .._records.environment import usable_cores
from .._worker.protocol import Job, PassName
from .options import Options
from .plan import Plan
from .pool import worker_environ

MOST_JOBS = 4
TIMEOUTS = {"small": 120, "source": 900}
SMALL_MEMORY_CAP = 4 * GIB


def default_jobs(plans: Sequence[Plan], options: Options) -> int:
    """Accelerators are not shared, and the source sizes take much of a machine's memory."""
    if options.jobs:
        return options.jobs
    on_host = {"cpu", "xla"} if os.environ.get("PJRT_DEVICE", "CPU") == "CPU" else {"cpu"}
    if options.size == "source" or any(plan.backend not in on_host for plan in plans):
        return 1
    return max(1, min(usable_cores(), MOST_JOBS, memory_limit() // (2 * GIB)))


def make_job(plan: Plan, options: Options, variant: str, name: PassName) -> Job:
    tuned = plan.is_plain_torch and name != "fresh"
    half = memory_limit() // 2
    default_cap = min(half, SMALL_MEMORY_CAP) if options.size == "small" else half
    return Job(
        pass_name=name,
        path=str(plan.scenario.path),
        variant=variant,
        function="workload" if plan.scenario.has_workload else variant,
        framework=plan.framework,
        backend=plan.backend,
        settings=plan.settings,
        environ=None if tuned and options.fork else worker_environ(tuned=tuned),
        packages=plan.installed[variant].folder if variant in plan.installed else "",
        read_heap=True,
        collect_at=0,
        # Scenarios share a probe, so it answers for none of them.
        needs=[] if name == "probe" else plan.scenario.facts.needed_names,
        own_sync=plan.scenario.facts.own_sync,
        growth=0,
        meter="",
        tensorboard=options.tensorboard,
        count=list(options.count),
        detector="",
        timeout=options.timeout or TIMEOUTS[options.size],
        memory_cap=options.memory_cap or default_cap,
    )
