"""docs/catalogue.md, from the scenario files. Running this module writes it."""

import re
import sys
from collections.abc import Collection, Mapping, Sequence

from .._base.files import write_atomically
from .._scenario.catalogue import CHECKOUT, Scenario, catalogue
from .._scenario.facts import Facts
from .._scenario.pins import released
from .._scenario.sections import Section, in_sections
from .escape import linked_table, markdown_text

INTRODUCTION = """\
# The catalogue

<!-- Generated from scenarios/ by `python -m leakbench._report.catalogue_page`. -->

{leaks} leaks, each beside its fix, and {controls} controls that only look like leaks. A name leads
to its file, which explains the cause and names its source. `leakbench run NAME` reproduces it, and
`leakbench list NAME` says why it leaves out a backend."""

ON_CUDA = """\
Beside `cuda`, a row says where the file has run: on a **GPU**, or on the tests' **mock** of one,
which has torch's real allocators and runs no kernel."""

RELEASES = """\
For the bugs in torch, see [which release has which](../results/torch.md). Leaks in other packages
have [a table of figures](../results/released.md) too."""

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
}
_WITH_RHYTHM = (Section.TENSORS_AT_TIMES, Section.HOST_AT_TIMES, Section.RESERVED, Section.DRIVER)


def render_page(scenarios: Sequence[Scenario]) -> str:
    sections = in_sections(scenarios)
    controls = sum(it.is_control for it in scenarios)
    blocks = [
        INTRODUCTION.format(leaks=len(scenarios) - controls, controls=controls),
        _signposts(sections),
        RELEASES,
        ON_CUDA,
    ]
    for section, members in sections.items():
        rows = [_row(it, section, scenarios) for it in members]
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
    return "; ".join(_conditions(it) for it in facts.seen if it["status"] == status)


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
        links = [f"[{label}](#{_anchor(it)})" for it, label in labels.items() if it in sections]
        if links:
            rows.append({"What you see": sight, "Go to": " · ".join(links)})
    return linked_table(rows)


def _anchor(section: Section) -> str:
    return re.sub(r"[^\w -]", "", section.value.lower()).replace(" ", "-")


def _row(scenario: Scenario, section: Section, scenarios: Sequence[Scenario]) -> dict[str, str]:
    facts = scenario.facts
    remark = " (a bug in torch)" if "torch-bug" in facts.tags else ""
    real = [f"`{it.name}`" for it in scenarios if it.facts.pattern == scenario.name]
    remark += f" (seen in {', '.join(real)})" if real else ""
    remark += f" (the pattern of `{facts.pattern}`)" if facts.pattern else ""
    leaking, fixed = (released(facts, variant) for variant in ("leaky", "fixed"))
    releases = {
        "Leaks in": f"`{leaking}`",
        "Fixed in": fixed.version if fixed != leaking and fixed else "",
    }
    return {
        **({"With every": markdown_text(facts.every)} if section in _WITH_RHYTHM else {}),
        "When": markdown_text(facts.symptom or scenario.summary),
        "Scenario": f"[`{scenario.name}`](../scenarios/{scenario.name}.py){remark}",
        "Advice" if section is Section.CONTROLS else "Fix": markdown_text(facts.fix),
        **(releases if section is Section.RELEASED else {"Backends": backends_text(scenario)}),
    }


if __name__ == "__main__":
    if CHECKOUT is None:
        sys.exit("The catalogue page is written into a checkout, and this is an installed copy.")
    write_atomically(CHECKOUT / "docs" / "catalogue.md", render_page(catalogue()))
