"""`leakbench score`"""

import contextlib
import json
from dataclasses import asdict
from typing import Annotated

from typer import Option

from ..._base.errors import UsageError
from ..._base.text import say
from ..._runner.packages import with_packages
from ..._scenario.catalogue import select_scenarios
from .. import flags

Detectors = Annotated[
    list[str] | None,
    Option(
        "--detector",
        metavar="NAME|FILE.py:FUNCTION",
        help="leakbench, psleak, memray, tracemalloc, gc_census, peak_rss, or a function of your "
        "own. Repeatable.  [default: the six]",
    ),
]


def command(
    names: flags.Names = None,
    tags: flags.Tags = None,
    detector_names: Detectors = None,
    jobs: flags.Jobs = None,
    timeout: flags.Timeout = None,
    memory_cap: flags.MemoryCap = None,
    as_json: flags.Json = False,
) -> int:
    """Score leak detectors on the CPU growth scenarios and the controls, by default on all.

    A detector's whole work on one variant counts as one step for --timeout.

    Example: leakbench score hidden_state --detector leakbench --detector peak_rss
    """
    from ..._score.run import BUILT_IN, find_detector, run_detector, scorable
    from ..._score.table import score_table

    detectors = [find_detector(name) for name in dict.fromkeys(detector_names or BUILT_IN)]
    if detector_names and (missing := [it.missing for it in detectors if it.missing]):
        raise UsageError(missing[0])
    options = flags.make_options(jobs=jobs, timeout=timeout, memory_cap=memory_cap)
    plans = scorable(select_scenarios(names or (), tags or (), everything=not names))
    if not plans:
        raise UsageError("none of these is a growth scenario or a control that runs on the CPU")
    scores, broken = [], False
    with with_packages(plans, options.index) as plans:
        if left_out := [plan.not_run[1] for plan in plans if plan.not_run]:
            more = f", and {len(left_out) - 1} more" if left_out[1:] else ""
            first = next(plan.scenario.name for plan in plans if plan.not_run)
            say(f"Left out {first}{more}: {left_out[0]}")
        if not (plans := [plan for plan in plans if not plan.not_run]):
            return 1
        for detector in (it for it in detectors if not it.missing):
            say(f"scoring {detector.name}")
            with contextlib.closing(run_detector(detector, plans, options)) as given:
                own = list(given)
            scores += own
            broken |= all(score.error for score in own)
    if as_json:
        print(json.dumps([asdict(it) | {"names_holder": it.names_holder} for it in scores]))
    else:
        print(score_table(detectors, scores))
    return 1 if broken else 0
