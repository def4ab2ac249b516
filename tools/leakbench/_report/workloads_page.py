"""results/workloads.md: each workload's peak under each release of torch, and why it changed."""

from collections.abc import Sequence

from .._base.versions import numbers
from .._records.record import Record, figure_text
from .blocks import Paragraph
from .comparison import peak_blocks
from .groups import split
from .history import steps_along
from .markdown import to_markdown
from .text import linked_table, markdown_text

_INTRODUCTION = """\
# The workloads' peaks under each torch

{generated}

Each cell is the peak of the heap in use, above the baseline, in a run of that healthy workload on
the CPU ({system}, {cpu}, Python {python}). For ranks it is the sum of theirs. A figure in bold
has changed [beyond noise](../docs/verdicts.md#a-change-between-two-records); the cause is below.
The builds were {builds}. To make the records again:

```sh
leakbench run --tag workload --no-resident -o results/workloads {flags}
```"""


def workloads_page(records: Sequence[Record], generated: str) -> str:
    steps = [
        step for step in steps_along(records) if any(change.is_of_peak for change in step.changes)
    ]
    changed = {(step.pair.after["scenario"], _release(step.pair.after)) for step in steps}
    in_order = sorted(records, key=lambda record: (record["scenario"], numbers(_release(record))))
    rows = []
    notes = []
    for own in split(in_order, lambda record: record["scenario"]):
        name = own[0]["scenario"]
        row = {"Workload": f"[`{name}`](../scenarios/{name}.py)"}
        for record in own:
            peak = figure_text(record["variants"]["healthy"], "peak_bytes")
            row[_release(record)] = f"**{peak}**" if (name, _release(record)) in changed else peak
            if record["status"] != "clean":
                notes.append(f"- `{name}` on {_release(record)}: {_why_not_clean(record)}")
        rows.append(row)
    builds = dict.fromkeys(record["environment"]["torch"] for record in in_order)
    flags = " ".join(f"--torch {release}" for release in dict.fromkeys(map(_release, in_order)))
    facts = {**in_order[0]["environment"], "builds": ", ".join(builds)}
    blocks = [_INTRODUCTION.format(generated=generated, flags=flags, **facts), linked_table(rows)]
    blocks += ["\n".join(notes), "## What changed"]
    for step in steps:
        before = step.pair.before
        after = step.pair.after
        (change,) = (change for change in step.changes if change.what == "peak")
        gradually = ", little by little" if step.is_gradual else ""
        blocks += [
            f"### `{after['scenario']}`, {_release(before)} to {_release(after)}",
            f"The peak goes from {change.before} to {change.after}{gradually}.",
            to_markdown(
                block
                for block in peak_blocks(step.pair)
                if not (isinstance(block, Paragraph) and block.label)  # the heading names it
            ),
        ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _release(record: Record) -> str:
    return str(record["environment"]["torch"]).partition("+")[0]


def _why_not_clean(record: Record) -> str:
    if record["status"] != "unexpected_leak":
        return markdown_text(f"{record['status']}: {record['reason']}")
    growth = figure_text(record["variants"]["healthy"], "growth_bytes_per_step")
    return f"it leaks there, {growth} a step. The scenario's file says why."
