"""A report in GitHub's Markdown, short enough for an issue."""

import html
from collections.abc import Iterable, Sequence

from .._base.text import plain
from .blocks import Bullets, Code, Folded, Heading, Paragraph
from .findings import Overview
from .groups import Case
from .outline import (
    Block,
    CaseSection,
    Measurements,
    Part,
    Script,
    outline,
)
from .remarks import Remark
from .tables import case_tables
from .text import (
    clip,
    markdown_code,
    markdown_span,
    markdown_table,
    markdown_text,
    without_references,
)

ISSUE_LIMIT = 65_536  # characters, in the body of an issue or a comment
LONGEST_DIFF = 8_000


def markdown_report(
    cases: Sequence[Case], script: Script | None = None, lead: Sequence[Block] = ()
) -> str:
    """The fullest report that fits; where not even the rows do, the rows all the same."""
    without: list[Part] = []
    *blocks, footer = _rendered(outline(cases, script, lead=lead))
    for part in Part:
        if len("\n\n".join([*blocks, footer])) < ISSUE_LIMIT:
            break
        *shorter, its_footer = _rendered(outline(cases, script, [*without, part], lead))
        if shorter != blocks:
            blocks, footer, without = shorter, its_footer, [*without, part]
    return "\n\n".join([*blocks, footer]) + "\n"


def to_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(_rendered(blocks))


def _rendered(blocks: Iterable[Block]) -> list[str]:
    return [text for block in blocks for text in _block(block) if text]


def _block(block: Block) -> list[str]:
    match block:
        case Heading(text, level):
            return [f"{'#' * level} {markdown_text(text)}"]
        case Bullets(lines):
            return ["\n".join(f"- {markdown_text(line)}" for line in lines)]
        case Paragraph(text, style="finding" | "must-act"):
            return [f"**{markdown_text(text)}**"]
        case Paragraph(text, label):
            return [f"{label and f'**{markdown_text(label)}:**'} {markdown_text(text)}".strip()]
        case Code(text, language):
            return [
                markdown_code(clip(text, LONGEST_DIFF) if language == "diff" else text, language)
            ]
        case Folded(title, blocks):
            summary = without_references(
                html.escape(plain(clip(title)), quote=False)
            )  # no Markdown
            return [f"<details><summary>{summary}</summary>", *_rendered(blocks), "</details>"]
        case CaseSection(case, blocks, is_alone):
            return _rendered(blocks if is_alone else [Folded(case.name, blocks)])
        case Measurements():
            return _measurements(block)
        case Overview():
            return _grid(block)
    return [markdown_table(*block)]


def _grid(overview: Overview) -> list[str]:
    def cell(case: Case, backend: str) -> str:
        outcomes, more = overview.cell(case, backend)
        texts = [
            ": ".join(filter(None, (part.name, part.group.status, part.details)))
            for part in outcomes
        ]
        return "; ".join([*texts, f"and {more} older"] if more else texts) or "not run"

    blocks = []
    for title, section in overview.sections():
        rows = [
            [case.name, *(cell(case, backend) for backend in overview.backends)] for case in section
        ]
        blocks += [f"**{title}**", markdown_table(["scenario", *overview.backends], rows)]
    return blocks


def _measurements(block: Measurements) -> list[str]:
    blocks = _rendered(case_tables(block.case)) if block.has_figures else []
    for group, remarks, line_tables in block.groups:
        if len(block.groups) > 1 and (remarks or not group.figures):
            status = "" if group.figures else f", {group.status}"  # it has no row to say so
            blocks.append(markdown_text(f"On {clip(block.case.label(group))}{status}:"))
        blocks += ["\n".join(map(_bullet, remarks)), *_rendered(line_tables)]
    return blocks


def _bullet(remark: Remark) -> str:
    code = remark.code and markdown_span(remark.code)
    parts = markdown_text(remark.place), code, markdown_text(remark.text)
    return f"- **{remark.title}:** {': '.join(filter(None, parts))}"
