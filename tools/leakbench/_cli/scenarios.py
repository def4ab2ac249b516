"""The commands that read a scenario's file: `list` and `export`."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Annotated

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Option

from .._base.errors import unknown
from .._base.text import plain, say
from .._base.versions import pins_text
from .._records.privacy import scrub
from .._report.catalogue_page import backends_text, sightings_text
from .._report.formats import check_destination, deliver
from .._runner.run import make_plans
from .._scenario.catalogue import Scenario, catalogue, find_scenario, in_sections, select_scenarios
from .._scenario.expected import pins_of
from .._scenario.facts import BACKENDS
from . import flags


def list_command(
    names: flags.Names = None,
    tags: flags.Tags = None,
    kinds: flags.Kinds = None,
    as_json: flags.Json = False,
) -> None:
    """List the scenarios by what you see. Name one for its cause, fix and backends.

    Example: leakbench list --tag core
    """
    scenarios = select_scenarios(names or (), tags or (), kinds or (), everything=not names)
    if as_json:
        entries = [
            {
                "name": scenario.name,
                "summary": scenario.summary,
                "variants": scenario.variants,
                **asdict(scenario.facts),
            }
            for scenario in scenarios
        ]
        print(json.dumps(entries, indent=1))
    elif names:
        _print_blocks((scenario.name, _details(scenario)) for scenario in scenarios)
    else:
        _print_blocks(
            (section.value, [(scenario.name, scenario.facts.symptom) for scenario in members])
            for section, members in in_sections(scenarios).items()
        )
        all_tags = ", ".join(sorted({tag for scenario in scenarios for tag in scenario.facts.tags}))
        Console().print(Text(f"\nTags: {all_tags}\nFor a cause and its fix: leakbench list NAME"))


def _details(scenario: Scenario) -> list[tuple[str, str]]:
    facts = scenario.facts
    rows = {
        "when": facts.symptom,
        "cause": scenario.summary,
        "advice" if scenario.is_control else "fix": facts.fix,
        "kind": f"{facts.kind} (healthy)" if scenario.is_control else facts.kind,
        "backends": backends_text(scenario),
        **{f"not on {backend}": why for backend, why in facts.unsupported.items()},
        "leaks with": sightings_text(facts, "reproduced"),
        "not with": sightings_text(facts, "clean"),
        **{f"{name} on": pins_text(pins) for name, pins in pins_of(scenario).items()},
        "pattern": facts.pattern,
        "seen in": ", ".join(
            other.name for other in catalogue() if other.facts.pattern == scenario.name
        ),
        "tags": ", ".join(facts.tags),
        "source": facts.source,
        "upstream fix": facts.upstream_fix,
        "file": str(scenario.path),
    }
    return [(label, text) for label, text in rows.items() if text]


def _print_blocks(blocks: Iterable[tuple[str, Sequence[tuple[str, str]]]]) -> None:
    """Each a heading over two columns, which line up from block to block."""
    console, blocks = Console(), list(blocks)
    width = max(len(label) for _, rows in blocks for label, _ in rows)
    for index, (heading, rows) in enumerate(blocks):
        table = Table(box=None, show_header=False)
        table.add_column(min_width=width, no_wrap=True)
        table.add_column(overflow="fold")
        for row in rows:
            table.add_row(*(Text(plain(cell)) for cell in row))
        console.print(Text(f"\n{plain(heading)}" if index else plain(heading), style="bold"), table)


Backend = Annotated[
    str | None,
    Option(
        "--backend", metavar="BACKEND", help="cpu, cuda or xla.  [default: cpu, if it runs there]"
    ),
]


def export_command(
    name: flags.Name,
    output: flags.OutputFile = None,
    backend: Backend = None,
    size: flags.Size = "small",
    steps: flags.Steps = None,
    seed: flags.Seed = 0,
    sets: flags.Sets = None,
) -> None:
    """Write a scenario as a script that needs no leakbench.

    The script exits 1 while the leak is there, 0 when it is gone, and 125 when it cannot measure,
    so `git bisect run` can use it.

    Example: leakbench export hidden_state -o repro.py
    """
    from .._export.script import export_script, neighbours

    scenario = find_scenario(name)
    backend = backend or next(name for name in BACKENDS if name in scenario.facts.backends)
    if backend not in BACKENDS:
        raise unknown("backend", backend, BACKENDS)
    check_destination(output, [scenario.path])
    (plan,) = make_plans([scenario], flags.make_options([backend], None, size, steps, seed, sets))
    deliver(export_script(plan), output)
    if files := neighbours(plan):
        say(f"The scenario imports {', '.join(files)} from its folder: send that along.")
    # Changing the user's code could change what it does, so it is copied as it is.
    own = "" if scenario.built_in else scenario.path.read_text("utf-8", "replace")
    for line in [*own.splitlines(), *(sets or ())]:
        if scrub(line) != line:
            say(f"Before you share it, look at what is private in: {scrub(line).strip()[:200]}")
            break
