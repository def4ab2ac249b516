"""A report in GitHub's Markdown, short enough for an issue."""

import html
from collections.abc import Collection, Sequence

from .._base.text import plain
from . import findings, overview
from .escape import markdown_code, markdown_span, markdown_table, markdown_text, without_references
from .groups import Case
from .repeat import Script, repeat_commands
from .tables import case_tables, environment_table, lines_table
from .text import Remark, clip

ISSUE_LIMIT = 65_536  # characters, in the body of an issue or a comment
LONGEST_DIFF = 8_000

# What a report that is too long gives up, in this order. It never gives up a scenario's row.
_EARLIER, _LINES, _REMARKS = "earlier commits", "tables by line", "notes and trends"
_SCRIPT, _FIGURES, _DIFFS = "the script", "further figures", "diffs"
_DETAILS, _ENVIRONMENT = "each scenario's details", "the environment"
_EXPENDABLE = (_EARLIER, _LINES, _REMARKS, _SCRIPT, _FIGURES, _DIFFS, _DETAILS, _ENVIRONMENT)
_VITAL_REMARKS = ("Reason", "Holder", "Kept at", "Called at", "Held", "gc.collect()")


def markdown_report(cases: Sequence[Case], script: Script | None = None) -> str:
    """The fullest report that fits; where not even the rows do, the rows all the same."""
    current = [case.current() for case in cases]
    without: list[str] = []
    blocks = _blocks(cases, current, script, without)
    for part in _EXPENDABLE:
        if len("\n\n".join([*blocks, _footer(without)])) < ISSUE_LIMIT:
            break
        shorter = _blocks(current, current, script, [*without, part])
        if shorter != blocks:
            blocks, without = shorter, [*without, part]
    return "\n\n".join([*blocks, _footer(without)]) + "\n"


def _footer(without: Sequence[str]) -> str:
    left_out = f" Left out to fit an issue: {', '.join(without)}. `--format html` has them."
    return f"Measured by leakbench. {findings.LEGEND}{left_out if without else ''}"


def _blocks(
    cases: Sequence[Case], current: Sequence[Case], script: Script | None, without: Collection[str]
) -> list[str]:
    blocks = [f"**{markdown_text(findings.overall_finding(current))}**"]
    if len(cases) == 1 and _FIGURES not in without:
        blocks += _details(cases[0], without)
    else:
        blocks += _overview(current)
        for case, newest in zip(cases, current, strict=True) if _DETAILS not in without else ():
            said = [markdown_text(findings.finding(newest))] if _REMARKS not in without else []
            ran = [it for it in case.groups if it.record["status"] != "skipped"]
            if ran:  # the overview says why the others did not
                blocks += _folded(case.name, [*said, *_details(Case(case.name, ran), without)])
    if script and not script.code:
        blocks.append(markdown_text(script.note))
    elif script and _SCRIPT not in without:
        blocks += _folded(script.note, [markdown_code(script.code, "python")])
    if _ENVIRONMENT not in without:
        baselines = map(markdown_text, findings.baselines(cases))
        blocks += _folded("Environment", [markdown_table(*environment_table(cases)), *baselines])
    return blocks


def _overview(cases: Sequence[Case]) -> list[str]:
    view = overview.Overview(cases)

    def cell(case: Case, backend: str) -> str:
        outcomes, more = view.cell(case, backend)
        texts = [": ".join(filter(None, (it.name, it.group.status, it.details))) for it in outcomes]
        return "; ".join(texts + [f"and {more} older"] * bool(more)) or "not run"

    made_by = view.provenance()
    blocks = [markdown_table(*made_by), overview.LEGEND] if made_by.rows else []
    for title, section in view.sections():
        rows = [[case.name, *(cell(case, it) for it in view.backends)] for case in section]
        blocks += [f"**{title}**", markdown_table(["scenario", *view.backends], rows)]
    if (skips := view.skips()).rows:
        blocks += _folded("Why some were skipped", [markdown_table(*skips)])
    return blocks


def _details(case: Case, without: Collection[str]) -> list[str]:
    record = case.lead.record
    blocks = [markdown_text(clip(record["summary"]))]
    if _FIGURES not in without:
        blocks += [markdown_table(*table) for table in case_tables(case)]
    for group in case.groups:
        said = findings.remarks(group)
        if _REMARKS in without:
            said = [it for it in said if it.label.startswith(_VITAL_REMARKS)]
        if len(case.groups) > 1 and (said or not group.figures):
            status = "" if group.figures else f", {group.status}"  # it has no row to say so
            blocks.append(markdown_text(f"On {clip(case.label(group))}{status}:"))
        blocks.append("\n".join(map(_bullet, said)))
        for name, variant in group.measured.items():
            if variant["lines"] and _LINES not in without:
                table = markdown_table(*lines_table(variant["lines"]))
                blocks += _folded(f"The lines of {name} that use most", [table])
    if record["fix"]:
        label = "Fix" if "fixed" in record["variants"] else "Advice"
        blocks.append(f"**{label}:** {markdown_text(clip(record['fix']))}")
    if record["diff"] and _DIFFS not in without:
        blocks.append(markdown_code(clip(record["diff"], LONGEST_DIFF), "diff"))
    if record["source"] and _REMARKS not in without:
        blocks.append(f"**Source:** {markdown_text(clip(record['source']))}")
    if "upstream_fix" in record and _REMARKS not in without:
        blocks.append(f"**Upstream fix:** {markdown_text(clip(record['upstream_fix']))}")
    blocks += ["**To repeat it:**", markdown_code("\n".join(repeat_commands(case)), "sh")]
    return [block for block in blocks if block]


def _bullet(it: Remark) -> str:
    parts = markdown_text(it.place), it.code and markdown_span(it.code), markdown_text(it.text)
    return f"- **{it.label}:** {': '.join(filter(None, parts))}"


def _folded(title: str, blocks: Sequence[str]) -> list[str]:
    summary = without_references(html.escape(plain(clip(title)), quote=False))  # no Markdown here
    return [f"<details><summary>{summary}</summary>", *blocks, "</details>"]
