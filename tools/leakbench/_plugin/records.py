"""Make a test's record, in the format of the suite's own, so that its peak can be tracked."""

from typing import Any

from .._judge.decision import Verdict
from .._judge.scenario import judge_status
from .._records.build import new_record
from .._records.privacy import scrub_records
from .._records.record import GROWTH, Record, set_figure, unmeasured_variant
from .._scenario.facts import Settings
from .finding import Finding, gain_text


def record_of(finding: Finding, environment: dict[str, Any]) -> Record:
    verdict = finding["verdict"]
    variant = unmeasured_variant(finding["reason"] or "it is not measured for a test")
    variant["verdict"] = verdict
    variant["reason"] = finding["reason"]
    variant["steps"] = finding["runs"]
    variant["holders"] = finding["holders"]
    if finding["kept_at"]:
        variant["kept_at"] = finding["kept_at"]
    if finding["peak"]:
        set_figure(variant, "peak_bytes", *finding["peak"])
    if verdict == "leak" and finding["bytes_per_run"]:
        set_figure(variant, GROWTH, finding["bytes_per_run"], finding["meter"])
        variant["growing"] = {finding["meter"]: finding["bytes_per_run"]}
    record = new_record(
        origin="test",
        scenario=finding["test"],
        kind="growth" if verdict == "leak" else "peak",
        backend=finding["backend"],
        status=judge_status({"observed": Verdict(verdict)}),
        reason=finding["reason"] or None,
        summary=gain_text(finding) if verdict == "leak" else "",
        settings=Settings(size="", steps=1, seed=0, values={"step": "run"}, given={}, capped={}),
        environment=environment,
        baseline="the process after the test's first run",
        variants={"observed": variant},
    )
    return scrub_records([record])[0]
