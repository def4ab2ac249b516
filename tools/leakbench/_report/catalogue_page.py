"""The generated pages: docs/catalogue.md and the tables in results/. Run this to write them."""

import re
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from .._base.files import write_atomically
from .._base.versions import numbers
from .._records.reader import RecordReader
from .._records.record import Record
from .._scenario.catalogue import CHECKOUT, Scenario, Section, catalogue, find_scenario, in_sections
from .._scenario.expected import released
from .._scenario.facts import Facts
from .findings import figures_text
from .groups import Case, Group, make_cases
from .text import linked_table, markdown_text, package_texts
from .workloads_page import workloads_page

INTRODUCTION = """\
# The catalogue

<!-- Generated from scenarios/ by `python -m leakbench._report.catalogue_page`. -->

{leaks} leaks, each beside its fix, {controls} controls that only look like leaks, and {workloads}
healthy workloads. A name leads to its file, which explains the cause and names its source.
`leakbench run NAME` reproduces it, and `leakbench list NAME` says why it leaves out a backend."""

ON_CUDA = """\
Beside `cuda`, a row says where the file has run: on a **GPU**, or on the tests' **mock** of one,
which has torch's real allocators and runs no kernel."""

RELEASES = """\
For the bugs in torch, see [which release has which](../results/torch.md). Leaks in other packages
have [a table of figures](../results/released.md) too, and so have
[the workloads' peaks](../results/workloads.md)."""

# What the user sees, and the words that lead from there to each section.
SIGNPOSTS = {
    "`torch.cuda.memory_allocated()` grows": {
        Section.TENSORS: "every step",
        Section.HOOKS: "every step, with hooks or custom Functions",
        Section.TENSORS_AT_TIMES: "every epoch, shape or model",
    },
    "`memory_reserved()` grows, and allocated memory does not": {Section.RESERVED: "reserved"},
    "`nvidia-smi` grows, and torch's figures do not": {Section.DRIVER: "outside torch"},
    "Host memory grows. Without a GPU, see the first row too": {
        Section.HOST: "every step",
        Section.HOST_AT_TIMES: "every epoch, shape or request",
        Section.PINNED: "pinned",
    },
    "Too many open files, or threads": {Section.HANDLES: "files and threads"},
    "Memory is level, but too high": {Section.LEVEL: "peaks and copies"},
    "It happens only on XLA, or in Jittor": {Section.ELSEWHERE: "XLA and Jittor"},
    "It began with an upgrade, or a library may be at fault": {
        Section.RELEASED: "released packages"
    },
    "It levels off, or comes back down": {Section.CONTROLS: "no leak"},
    "Nothing is wrong yet, and you want to keep it so": {Section.WORKLOADS: "tracked workloads"},
}
_WITH_RHYTHM = (Section.TENSORS_AT_TIMES, Section.HOST_AT_TIMES, Section.RESERVED, Section.DRIVER)


def render_page(scenarios: Sequence[Scenario]) -> str:
    sections = in_sections(scenarios)
    controls = len(sections.get(Section.CONTROLS, ()))
    workloads = len(sections.get(Section.WORKLOADS, ()))
    leaks = len(scenarios) - controls - workloads
    blocks = [
        INTRODUCTION.format(leaks=leaks, controls=controls, workloads=workloads),
        _signposts(sections),
        RELEASES,
        ON_CUDA,
    ]
    for section, members in sections.items():
        rows = [_row(scenario, section, scenarios) for scenario in members]
        blocks += [f"## {section.value}", linked_table(rows)]
    return "\n\n".join(blocks) + "\n"


def backends_text(scenario: Scenario) -> str:
    """Such as `cpu, cuda (mock); never run on xla`."""
    facts = scenario.facts
    # Of a user's file, nobody has said that it ran on a GPU.
    marks = {"cuda": " (GPU)"} if scenario.built_in else {}
    marks |= dict.fromkeys(facts.mocked, " (mock)")
    never = [name for name in facts.untried if name not in facts.mocked]
    tried = ", ".join(name + marks.get(name, "") for name in facts.backends if name not in never)
    untried = f"never run on {', '.join(never)}" if never else ""
    return "; ".join(part for part in (tried, untried) if part)


def sightings_text(facts: Facts, status: str) -> str:
    """Where the scenario had that status, such as `torch 2.9.0, cpu; torch 2.9.1, cpu`."""
    return "; ".join(
        _conditions(sighting) for sighting in facts.seen if sighting["status"] == status
    )


def _conditions(sighting: Mapping[str, str]) -> str:
    speak_for_themselves = ("backend", "libc", "libc_name", "system")
    conditions = [
        value if key in speak_for_themselves else f"{key} {value}"
        for key, value in sighting.items()
        if key != "status"
    ]
    return ", ".join(conditions) or "anywhere"


def _signposts(sections: Collection[Section]) -> str:
    rows = []
    for sight, labels in SIGNPOSTS.items():
        links = [
            f"[{label}](#{_anchor(section)})"
            for section, label in labels.items()
            if section in sections
        ]
        if links:
            rows.append({"What you see": sight, "Go to": " · ".join(links)})
    return linked_table(rows)


def _anchor(section: Section) -> str:
    return re.sub(r"[^\w -]", "", section.value.lower()).replace(" ", "-")


def _row(scenario: Scenario, section: Section, scenarios: Sequence[Scenario]) -> dict[str, str]:
    facts = scenario.facts
    remark = " (a bug in torch)" if "torch-bug" in facts.tags else ""
    real = [f"`{other.name}`" for other in scenarios if other.facts.pattern == scenario.name]
    remark += f" (seen in {', '.join(real)})" if real else ""
    remark += f" (the pattern of `{facts.pattern}`)" if facts.pattern else ""
    fix_title = "Advice" if section is Section.CONTROLS else "Fix"
    leaking, fixed = (released(facts, variant) for variant in ("leaky", "fixed"))
    releases = {
        "Leaks in": f"`{leaking}`",
        "Fixed in": fixed.version if fixed != leaking and fixed else "",
    }
    return {
        **({"With every": markdown_text(facts.every)} if section in _WITH_RHYTHM else {}),
        "When": markdown_text(facts.symptom or scenario.summary),
        "Scenario": f"[`{scenario.name}`](../scenarios/{scenario.name}.py){remark}",
        **({} if section is Section.WORKLOADS else {fix_title: markdown_text(facts.fix)}),
        **(releases if section is Section.RELEASED else {"Backends": backends_text(scenario)}),
    }


_GENERATED = "<!-- Generated from {}/ by `python -m leakbench._report.catalogue_page`. -->"
_TORCH = """\
# Which torch has which leak

{generated}

Each cell is a run of that scenario on the CPU ({system}, Python {python}), and the last column has
leaky against fixed on the newest release that leaks. To make the records again:

```sh
leakbench run --tag by-release --backend cpu --no-resident -o results/torch {flags}
```"""
_RELEASED = """\
# Leaks in released packages

{generated}

Each row is a public report, run on the CPU with torch {torch} and Python {python}. Its figures are
the leaking release against the fixed one or, where no release has a fix, against the workaround.
To make the records again:

```sh
leakbench run --tag released -o results/released
```"""
_CELLS = {"reproduced": "**leaks**", "clean": "no", "unexpected_leak": "**leaks**, the fix too"}


def torch_page(cases: Sequence[Case]) -> str:
    releases = sorted({_release(group) for case in cases for group in case.groups}, key=numbers)
    rows, notes = [], []
    for case in cases:
        by_release = {_release(group): group for group in case.groups}
        row = _about(case) | dict.fromkeys(releases, "not run")
        for release, group in by_release.items():
            row[release] = _CELLS.get(group.record["status"], group.record["status"])
            if group.record["status"] not in _CELLS:
                notes.append(
                    f"- `{case.name}` on {release}: {markdown_text(group.record['reason'])}"
                )
        leaking = [group for group in case.groups if group.record["status"] == "reproduced"]
        rows.append(row | {"How much": _figures(leaking[-1]) if leaking else ""})
    flags = " ".join(f"--torch {release}" for release in releases)
    environment = cases[0].lead.record["environment"]
    introduction = _TORCH.format(generated=_GENERATED.format("torch"), flags=flags, **environment)
    return "\n\n".join(filter(None, [introduction, linked_table(rows), "\n".join(notes)])) + "\n"


def released_page(cases: Sequence[Case]) -> str:
    rows = []
    for case in cases:
        group, record = case.lead, case.lead.record
        links = [f"[report]({record['source']})"]
        links += [f"[fix]({record['upstream_fix']})"] if "upstream_fix" in record else []
        subject = markdown_text(package_texts(record)[0])
        rows.append(
            _about(case)
            | {"Release": subject, "Upstream": ", ".join(links), "Status": group.status}
            | {"How much": _figures(group)}
        )
    environment = cases[0].lead.record["environment"]
    introduction = _RELEASED.format(generated=_GENERATED.format("released"), **environment)
    return f"{introduction}\n\n{linked_table(rows)}\n"


def _release(group: Group) -> str:
    return group.torch.partition("+")[0]


def _about(case: Case) -> dict[str, str]:
    symptom = find_scenario(case.name).facts.symptom
    return {
        "Scenario": f"[`{case.name}`](../scenarios/{case.name}.py)",
        "When": markdown_text(symptom),
    }


def _figures(group: Group) -> str:
    return markdown_text(figures_text(group, brief=True))


def pages(results: Path) -> dict[Path, str]:
    def records_in(name: str) -> list[Record]:
        reader = RecordReader()
        records = reader.load([results / name])
        if reader.problems:
            raise reader.first_problem("")
        return records

    return {
        results / "torch.md": torch_page(make_cases(records_in("torch"))),
        results / "released.md": released_page(make_cases(records_in("released"))),
        results / "workloads.md": workloads_page(
            records_in("workloads"), _GENERATED.format("workloads")
        ),
    }


if __name__ == "__main__":
    if CHECKOUT is None:
        sys.exit("These pages are written into a checkout, and this is an installed copy.")
    write_atomically(CHECKOUT / "docs" / "catalogue.md", render_page(catalogue()))
    for path, text in pages(CHECKOUT / "results").items():
        write_atomically(path, text)
