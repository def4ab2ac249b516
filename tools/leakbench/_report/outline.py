"""The one outline of a report: what it says, in which order. Markdown and HTML each lay it out."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from .._base.text import plain
from .._records.record import Record, measured_commit, scenario_path
from .blocks import Bullets, Code, Folded, Heading, Paragraph
from .comparison import MOST_EXPLAINED, peak_blocks
from .findings import CELL_LEGEND, LEGEND, Overview, baselines, finding, overall_finding
from .groups import Case, Group
from .history import Step, step_title
from .peak import alive_table
from .remarks import Remark, Topic, fix_topic, record_remarks
from .tables import OPTIONAL, TITLES, Table, environment_table, lines_table
from .text import clip


class Script(NamedTuple):
    note: str  # what it is, or why there is none
    code: str = ""


# Exporting is a layer above reports, so the command passes this in.
ScriptFinder = Callable[[Record], Script | None]


def repeat_commands(case: Case) -> list[str]:
    """A line for a shell for each group, without doubles."""
    releases = {
        (group.record["backend"], group.torch) for group in case.groups if group.torch != "unknown"
    }
    counts = Counter(backend for backend, _ in releases)
    commits = {group.record["environment"].get("project_commit") for group in case.groups}
    lines = (
        _command(group, counts[group.record["backend"]] > 1, name_commit=len(commits) > 1)
        for group in case.groups
    )
    return list(dict.fromkeys(lines))


def _command(group: Group, name_torch: bool, name_commit: bool) -> str:
    record = group.record
    if record["origin"] == "run":
        arguments = _run_arguments(group, name_torch)
        commit = measured_commit(record)
        if name_commit and commit.hash and not commit.is_edited:
            arguments += ["--commits", str(commit)]
        return _shell_line(record, ["leakbench", "run", *arguments])
    if record["origin"] == "test":
        return _shell_line(record, ["pytest", "--leakbench", _as_file(record["scenario"])])
    name = re.sub(r"_rank\d+$", "", record["scenario"])
    if record["origin"] == "watch" and (record["file"] or name != "loop"):  # a notebook's has none
        target = [_as_file(record["file"])] if record["file"] else ["-m", name]
        line = _shell_line(record, ["leakbench", "watch", *target])
        launcher = ", under torchrun" if "rank" in record["settings"]["values"] else ""
        return f"{line}  # with the script's own arguments, which are never recorded{launcher}"
    where = f" in {record['file']}" if record["file"] else ""
    return plain(f"# Run the code that calls leakbench.{record['origin']}(){where} again.")


def _run_arguments(group: Group, name_torch: bool) -> list[str]:
    record, settings = group.record, group.record["settings"]
    arguments = [
        _as_file(scenario_path(record) or record["scenario"]),
        "--backend",
        record["backend"],
    ]
    if wheel := record["environment"].get("torch_wheel"):
        arguments += ["--torch", _as_file(str(wheel).partition(" ")[0])]
    elif name_torch and group.torch != "unknown":
        arguments += ["--torch", group.torch.partition("+")[0]]
    if chosen := record["environment"].get("chosen_package"):
        arguments += ["--package", str(chosen)]
    arguments += ["--size", settings["size"], "--steps", str(settings["steps"])]
    arguments += ["--seed", str(settings["seed"])]
    for name, value in sorted(settings["given"].items()):
        arguments += ["--set", f"{name}={value}"]
    if len(group.records) > 1:
        arguments += ["--repeat", str(len(group.records))]
    if any(variant["lines"] for variant in record["variants"].values()):
        arguments.append("--lines")
    return arguments


def _as_file(name: str) -> str:
    return f"./{name}" if name.startswith("-") else name


def _shell_line(record: Record, words: Sequence[str]) -> str:
    """With the variables that changed the result, quoted so that a record cannot add a command."""
    allocator, device = (record["environment"].get(key) for key in ("allocator", "device"))
    variables = dict(allocator) if isinstance(allocator, dict) else {}
    if record["backend"] == "xla" and device not in (None, "CPU"):
        variables["PJRT_DEVICE"] = device
    assignments = [
        f"{name}={shlex.quote(plain(value))}"
        for name, value in variables.items()
        if re.fullmatch(r"[A-Z_][A-Z0-9_]*", name)
    ]
    return " ".join([*assignments, shlex.join(map(plain, words))])


class Part(Enum):
    """What a report that is too long gives up, in this order. A scenario's row always stays."""

    EARLIER = "earlier commits"
    LINES = "tables by line"
    REMARKS = "notes and trends"
    SCRIPT = "the script"
    FIGURES = "further figures"
    DIFFS = "diffs"
    DETAILS = "each scenario's details"
    ENVIRONMENT = "the environment"


_VITAL = (Topic.REASON, Topic.HOLDER, Topic.LINE, Topic.CALLER, Topic.HOLDS, Topic.GC)


@dataclass(frozen=True)
class Measurements:
    """A scenario's figures, and what is said of each of its groups of runs."""

    case: Case
    groups: Sequence[tuple[Group, Sequence[Remark], Sequence[Folded]]]
    has_figures: bool


@dataclass(frozen=True)
class CaseSection:
    case: Case
    blocks: Sequence["Block"]
    is_alone: bool


Block = (
    Heading | Paragraph | Bullets | Code | Table | Folded | Overview | Measurements | CaseSection
)


def outline(
    cases: Sequence[Case],
    script: Script | None,
    without: Collection[Part] = (),
    lead: Sequence[Block] = (),
) -> list[Block]:
    """Return a report's blocks. `lead` comes first: a night's alarms, or what changed where."""
    current = [case.current() for case in cases]
    cases = current if Part.EARLIER in without else cases
    blocks: list[Block] = [*lead, Paragraph(overall_finding(current), style="finding")]
    if len(cases) == 1 and Part.FIGURES not in without:
        blocks.append(CaseSection(cases[0], _details(cases[0], without), is_alone=True))
    else:
        blocks += _overview(current)
        for case, newest in zip(cases, current, strict=True) if Part.DETAILS not in without else ():
            said = [] if Part.REMARKS in without else [Paragraph(finding(newest))]
            # The overview says why the others did not run.
            if ran := [group for group in case.groups if group.record["status"] != "skipped"]:
                shown = Case(case.name, ran)
                blocks.append(
                    CaseSection(shown, [*said, *_details(shown, without)], is_alone=False)
                )
    if script and not script.code:
        blocks.append(Paragraph(script.note, style="aside"))
    elif script and Part.SCRIPT not in without:
        blocks.append(Folded(script.note, [Code(script.code, "python")]))
    if Part.ENVIRONMENT not in without:
        notes = [Paragraph(text, style="aside") for text in baselines(cases)]
        blocks.append(Folded("Environment", [environment_table(cases), *notes]))
    left_out = ", ".join(part.value for part in without)
    left_out = left_out and f" Left out to fit an issue: {left_out}. --format html has them."
    return [*blocks, Paragraph(f"Measured by leakbench. {LEGEND}{left_out}", style="aside")]


def step_blocks(steps: Sequence[Step]) -> list[Block]:
    """Say at which versions something changed, with the lines behind each change of a peak."""
    # Where a leak comes or goes with a release, the report's finding says so already.
    steps = [
        step
        for step in steps
        if measured_commit(step.pair.before) != measured_commit(step.pair.after)
        or any(change.is_of_peak and change.variant == "healthy" for change in step.changes)
    ]
    blocks: list[Block] = []
    for step in steps[-MOST_EXPLAINED:]:
        blocks += [Paragraph(step_title(step), style="finding"), *peak_blocks(step.pair)]
    if earlier := steps[:-MOST_EXPLAINED]:
        blocks.append(Paragraph(f"{len(earlier)} more changes are in `leakbench history`."))
    return blocks


def _overview(cases: Sequence[Case]) -> list[Block]:
    overview = Overview(cases)
    made_by, skips = overview.provenance(), overview.skips()
    blocks: list[Block] = [made_by, Paragraph(CELL_LEGEND, style="aside")] if made_by.rows else []
    return [*blocks, overview, *([Folded("Why some were skipped", [skips])] if skips.rows else [])]


def _details(case: Case, without: Collection[Part]) -> list[Block]:
    record = case.lead.record
    groups = [
        (group, _remarks(group, without), _line_tables(group, without)) for group in case.groups
    ]
    blocks: list[Block] = [Paragraph(clip(record["summary"]))]
    blocks.append(Measurements(case, groups, has_figures=Part.FIGURES not in without))
    if record["fix"]:
        blocks.append(Paragraph(clip(record["fix"]), fix_topic(record).title))
    if record["diff"] and Part.DIFFS not in without:
        blocks.append(Code(record["diff"], "diff"))
    if Part.REMARKS not in without:
        links = {"Source": record["source"], "Upstream fix": record.get("upstream_fix")}
        blocks += [Paragraph(clip(link), label, "aside") for label, link in links.items() if link]
    return [*blocks, Paragraph("", "To repeat it"), Code("\n".join(repeat_commands(case)), "sh")]


def _remarks(group: Group, without: Collection[Part]) -> list[Remark]:
    reasons = [
        Remark(Topic.REASON, record["reason"]) for record in group.records if record["reason"]
    ]
    skips = [  # why a cell of the table says "skipped"
        Remark(Topic.SKIPPED, f"{title}: {variant['skipped'][figure]}")
        for variant in group.measured.values()
        for figure, title in TITLES.items()
        if figure in variant["skipped"] and figure not in OPTIONAL
    ]
    remarks = [
        *dict.fromkeys(reasons),
        *(remark for remark in record_remarks(group.record) if remark not in reasons),
        *dict.fromkeys(skips),
    ]
    return [
        Remark(remark.topic, *map(clip, remark[1:]))
        for remark in remarks
        if Part.REMARKS not in without or remark.topic in _VITAL
    ]


def _line_tables(group: Group, without: Collection[Part]) -> list[Folded]:
    if Part.LINES in without:
        return []
    alive = [
        Folded(f"What is alive at the peak of {name}", [alive_table(variant["at_peak"], peak)])
        for name, variant in group.measured.items()
        if group.record["kind"] == "peak"
        and "at_peak" in variant
        and (peak := variant["peak_bytes"])
    ]
    return alive + [
        Folded(f"The lines of {name} that use most", [lines_table(variant["lines"])])
        for name, variant in group.measured.items()
        if variant["lines"]
    ]
