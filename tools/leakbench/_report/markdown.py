"""A report in GitHub's Markdown, short enough for an issue."""

import html
from collections.abc import Collection, Sequence

from .._base.text import plain
from .escape import markdown_code, markdown_span, markdown_table, markdown_text, without_references
from .findings import LEGEND, Remark, finding, overall_finding, remarks
from .groups import Case
from .repeat import repeat_commands
from .tables import Table, case_table, clip, environment_table, lines_table, overview_table

ISSUE_LIMIT = 65_536  # characters, in the body of an issue or a comment
LONGEST_DIFF = 8_000

# What a report that is too long gives up, in this order. It never gives up a row.
_LINES, _REMARKS, _FIGURES = "tables by line", "notes and trends", "further figures"
_DIFFS, _DETAILS, _ENVIRONMENT = "diffs", "each scenario's details", "the environment"
_EXPENDABLE = (_LINES, _REMARKS, _FIGURES, _DIFFS, _DETAILS, _ENVIRONMENT)
_VITAL_REMARKS = ("Reason", "Holder", "gc.collect()")


def markdown_report(cases: Sequence[Case]) -> str:
    """The fullest report that fits; where not even the rows do, the rows all the same."""
    for count in range(len(_EXPENDABLE) + 1):
        report = _report(cases, _EXPENDABLE[:count])
        if len(report) <= ISSUE_LIMIT:
            break
    return report


def _report(cases: Sequence[Case], without: Sequence[str]) -> str:
    blocks = [f"**{markdown_text(overall_finding(cases))}**"]
    if len(cases) == 1 and _FIGURES not in without:
        blocks += _details(cases[0], without)
    else:
        blocks.append(_table(overview_table(cases)))
        for case in cases if _DETAILS not in without else ():
            said = [markdown_text(finding(case))] if _REMARKS not in without else []
            blocks += _folded(case.name, [*said, *_details(case, without)])
    if _ENVIRONMENT not in without:
        blocks += _folded("Environment", [_table(environment_table(cases)), *_baselines(cases)])
    footer = f"Measured by leakbench. {LEGEND}"
    if without:
        footer += f" Left out to fit an issue: {', '.join(without)}. `--format html` has them."
    return "\n\n".join([*blocks, footer]) + "\n"


def _details(case: Case, without: Collection[str]) -> list[str]:
    record = case.lead.record
    blocks = [markdown_text(clip(record["summary"]))]
    if _FIGURES not in without:
        blocks.append(_table(case_table(case)))
    for group in case.groups:
        said = remarks(group)
        if _REMARKS in without:
            said = [it for it in said if it.label.startswith(_VITAL_REMARKS)]
        if said and len(case.groups) > 1:
            blocks.append(markdown_text(f"On {clip(case.label(group))}:"))
        blocks.append(_bullets(said))
        for name, variant in group.measured.items():
            if variant["lines"] and _LINES not in without:
                table = _table(lines_table(variant["lines"]))
                blocks += _folded(f"The lines of {name} that use most", [table])
    if record["fix"]:
        label = "Fix" if "fixed" in record["variants"] else "Advice"
        blocks.append(f"**{label}:** {markdown_text(clip(record['fix']))}")
    if record["diff"] and _DIFFS not in without:
        blocks.append(markdown_code(clip(record["diff"], LONGEST_DIFF), "diff"))
    if record["source"] and _REMARKS not in without:
        blocks.append(f"**Source:** {markdown_text(clip(record['source']))}")
    blocks += ["**To repeat it:**", markdown_code("\n".join(repeat_commands(case)), "sh")]
    return [block for block in blocks if block]


def _bullets(said: Sequence[Remark]) -> str:
    return "\n".join(
        f"- **{label}:** {markdown_span(code) + ': ' if code else ''}{markdown_text(text)}"
        for label, text, code in said
    )


def _baselines(cases: Sequence[Case]) -> list[str]:
    found = (it.record["baseline"] for case in cases for it in case.groups if it.measured)
    return [markdown_text(f"Baseline: {clip(text)}.") for text in dict.fromkeys(found) if text]


def _table(table: Table) -> str:
    return markdown_table(table.header, table.rows, table.right)


def _folded(title: str, blocks: Sequence[str]) -> list[str]:
    summary = without_references(html.escape(plain(clip(title)), quote=False))  # no Markdown here
    return [f"<details><summary>{summary}</summary>", *blocks, "</details>"]
