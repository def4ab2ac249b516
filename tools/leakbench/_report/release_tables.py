"""results/torch.md and results/released.md, from the records. Running this module writes them."""

import sys
from collections.abc import Sequence
from pathlib import Path

from .._base.files import write_atomically
from .._base.wheels import numbers
from .._records.index import RecordReader
from .._scenario.catalogue import CHECKOUT, find_scenario
from .escape import linked_table, markdown_text
from .findings import figures_text
from .groups import Case, Group, make_cases
from .text import package_texts

_GENERATED = "<!-- Generated from {}/ by `python -m leakbench._report.release_tables`. -->"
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
    releases = sorted({_release(it) for case in cases for it in case.groups}, key=numbers)
    rows, notes = [], []
    for case in cases:
        by_release = {_release(it): it for it in case.groups}
        row = _about(case) | dict.fromkeys(releases, "not run")
        for release, group in by_release.items():
            row[release] = _CELLS.get(group.record["status"], group.record["status"])
            if group.record["status"] not in _CELLS:
                notes.append(
                    f"- `{case.name}` on {release}: {markdown_text(group.record['reason'])}"
                )
        leaking = [it for it in case.groups if it.record["status"] == "reproduced"]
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
    found = {}
    for name, render in (("torch", torch_page), ("released", released_page)):
        reader = RecordReader()
        records = reader.load([results / name])
        if reader.problems:
            raise reader.first_problem("")
        found[results / f"{name}.md"] = render(make_cases(records))
    return found


if __name__ == "__main__":
    if CHECKOUT is None:
        sys.exit("The tables are written into a checkout, and this is an installed copy.")
    for path, text in pages(CHECKOUT / "results").items():
        write_atomically(path, text)
