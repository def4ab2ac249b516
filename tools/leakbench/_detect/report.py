"""A job's report as plain data, which one process can hand to another, and its layout."""

from typing import TypedDict

from .._base.text import plain
from .._report.remarks import Topic
from .advice import scenario_for

Row = tuple[str, str]  # the name of its topic, and its text


class Report(TypedDict):
    verdict: str  # in the headline's words
    span: str  # the steps that were judged
    growth: str
    rows: list[Row]
    evidence: str  # that a scenario with the same cure has
    backend: str
    lines: str  # the table of memory by line


def headline(report: Report, process: str = "") -> str:
    """Return a report's first line. `process` names the one that it is about, in a larger job."""
    seen = f"{report['verdict']} after {report['span']}"
    seen += f" in {plain(process)}" if process else ""
    return f"{seen}: {report['growth']}" if report["growth"] else seen


def format_report(report: Report, process: str = "", saved_at: str = "") -> str:
    rows = report["rows"]
    topics = [topic for topic, _ in rows]
    last = min(
        (
            topics.index(topic.name)
            for topic in (Topic.NOTE, Topic.HARMLESS)
            if topic.name in topics
        ),
        default=len(rows),
    )
    if report["evidence"] and (scenario := scenario_for(report["evidence"], report["backend"])):
        like = f"`leakbench run {scenario.name}` shows the pattern beside its fix"
        rows = [*rows[:last], (Topic.LIKE.name, like), *rows[last:]]
    rows = [*rows, (Topic.RECORD.name, saved_at)] if saved_at else rows
    lines = [f"  {Topic[topic].label:<6}  {plain(text)}" for topic, text in rows]
    table = ["", report["lines"]] if report["lines"] else []
    return "\n".join([headline(report, process), *lines, *table])
