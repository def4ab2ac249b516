"""docs/catalogue.md, from the scenario files. Running this module writes it."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from .._base.files import write_atomically
from .._scenario.catalogue import CHECKOUT, Scenario, catalogue
from .._scenario.facts import BACKENDS
from .escape import markdown_text

INTRODUCTION = """\
# The catalogue

<!-- Generated from scenarios/ by `python -m leakbench._report.catalogue_page`. -->

{leaks} leaks, each beside its fix, and {controls} controls that only look like leaks.
Find your symptom in the tables, then follow the name to its cause and fix.
`leakbench run NAME` reproduces one, and `leakbench run --tag TAG` all that have a tag.

A backend is listed where the scenario is written for it; the README says which backends have run on
real hardware. Where the outcome depends on the release or the allocator, **Seen** says where it was
measured. Anywhere else a run reports what it finds, and expects nothing."""


@dataclass(frozen=True)
class Group:
    heading: str
    has: Callable[[Scenario], bool]


def _tagged(*tags: str) -> Callable[[Scenario], bool]:
    return lambda scenario: not set(tags).isdisjoint(scenario.facts.tags)


# A scenario goes to the first that has it. The page shows them from the last to the first, so it
# opens with the commonest leaks.
GROUPS = (
    Group("It looks like a leak, but levels off or comes back down", lambda it: it.is_control),
    Group(
        "Memory grows on XLA, or in another framework",
        lambda it: (*it.facts.backends,) == ("xla",) or it.facts.framework != "torch",
    ),
    Group("Nothing grows, but the peak is too high", lambda it: it.facts.kind == "peak"),
    Group("Memory multiplies with the processes", lambda it: it.facts.kind == "duplication"),
    Group(
        "The tensors are freed, but the process stays large or grows",
        lambda it: it.facts.kind == "retention" or it.facts.resident,
    ),
    Group("Threads or open files pile up", _tagged("threads", "descriptors")),
    Group("Memory grows, and no variable accounts for it", _tagged("cycle", "native", "torch-bug")),
    Group(
        "Memory grows where hooks, data, logs or caches are kept",
        lambda it: "autograd" not in it.facts.tags,
    ),
    Group("Memory grows, though you keep only a loss, a state or the weights", lambda it: True),
)

# Text in backticks is already Markdown, and an address is made a link.
_CODE_OR_ADDRESS = re.compile(r"(`[^`]+`|https://[^\s,;]*[^\s,;.])")
_GITHUB_THREAD = re.compile(r"https://github\.com/([^/]+/[^/]+)/(?:issues|pull)/(\d+)")


def group_of(scenario: Scenario) -> Group:
    return next(group for group in GROUPS if group.has(scenario))


def render_page(scenarios: Sequence[Scenario]) -> str:
    ordered = sorted(scenarios, key=lambda it: ("core" not in it.facts.tags, it.name))
    controls = sum(it.is_control for it in ordered)
    tables: list[str] = []
    entries: list[str] = []
    for group in reversed(GROUPS):
        if members := [it for it in ordered if group_of(it) is group]:
            tables += [f"### {group.heading}", _table(members)]
            entries += map(_entry, members)
    introduction = INTRODUCTION.format(leaks=len(ordered) - controls, controls=controls)
    blocks = [introduction, "## By symptom", *tables, "## Causes and fixes", *entries]
    return "\n\n".join(blocks) + "\n"


def _table(scenarios: Sequence[Scenario]) -> str:
    rows = ["| Symptom | Scenario |", "|---|---|"]
    for it in scenarios:
        symptom = markdown_text(it.facts.symptom or it.summary)
        bug = " (a bug in torch)" if "torch-bug" in it.facts.tags else ""
        rows.append(f"| {symptom} | [`{it.name}`](#{it.name.lower()}){bug} |")
    return "\n".join(rows)


def _entry(scenario: Scenario) -> str:
    facts = scenario.facts
    elsewhere = [
        f" Not on {backend}: {_markdown(facts.unsupported[backend])}."
        for backend in BACKENDS
        if backend in facts.unsupported
    ]
    fields = {
        "Symptom": markdown_text(facts.symptom),
        "Cause": _markdown(scenario.summary),
        "Advice" if scenario.is_control else "Fix": _markdown(facts.fix),
        "Holder": f"`{facts.holder}`" if facts.holder else "",
        "Backends": f"{', '.join(facts.backends)}.{''.join(elsewhere)}",
        "Seen": "; ".join(map(_sighting, facts.seen)),
        "Source": _markdown(facts.source),
    }
    tags = ", ".join(f"`{tag}`" for tag in facts.tags)
    file = f"{scenario.name}.py"
    lines = [f"### {scenario.name}", ""]
    lines += [f"- **{label}:** {text}" for label, text in fields.items() if text]
    lines += [f"- **File:** [{file}](../scenarios/{file}), of kind {facts.kind}"]
    return "\n".join(lines) + (f", tagged {tags}" if tags else "")


def _sighting(sighting: Mapping[str, str]) -> str:
    """Such as `leaks with torch 2.9.0, backend cpu`."""
    conditions = [
        value if key in ("libc", "libc_name", "system") else f"{key} {value}"
        for key, value in sighting.items()
        if key != "status"
    ]
    outcome = "leaks" if sighting["status"] == "reproduced" else "does not leak"
    return _markdown(f"{outcome} with {', '.join(conditions)}" if conditions else outcome)


def _markdown(text: str) -> str:
    parts = _CODE_OR_ADDRESS.split(" ".join(text.split()))
    for index, part in enumerate(parts):
        if index % 2 == 0:
            parts[index] = part.replace(part.strip(), markdown_text(part))
        elif thread := _GITHUB_THREAD.fullmatch(part):
            parts[index] = f"[{thread[1]}#{thread[2]}]({part})"
        elif not part.startswith("`"):
            parts[index] = f"<{part}>"
    return "".join(parts)


if __name__ == "__main__":
    if CHECKOUT is None:
        sys.exit("The catalogue page is written into a checkout, and this is an installed copy.")
    write_atomically(CHECKOUT / "docs" / "catalogue.md", render_page(catalogue()))
