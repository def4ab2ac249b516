"""`leakbench list`"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..._base.pins import pins_text
from ..._base.text import plain
from ..._report.catalogue_page import backends_text, sightings_text
from ..._scenario.catalogue import Scenario, catalogue, select_scenarios
from ..._scenario.pins import pins_of
from ..._scenario.sections import in_sections
from .. import flags


def command(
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
            {"name": it.name, "summary": it.summary, "variants": it.variants, **asdict(it.facts)}
            for it in scenarios
        ]
        print(json.dumps(entries, indent=1))
    elif names:
        _print_blocks((it.name, _details(it)) for it in scenarios)
    else:
        _print_blocks(
            (section.value, [(it.name, it.facts.symptom) for it in members])
            for section, members in in_sections(scenarios).items()
        )
        all_tags = ", ".join(sorted({tag for it in scenarios for tag in it.facts.tags}))
        Console().print(Text(f"\nTags: {all_tags}\nFor a cause and its fix: leakbench list NAME"))


def _details(scenario: Scenario) -> list[tuple[str, str]]:
    facts = scenario.facts
    rows = {
        "when": facts.symptom,
        "cause": scenario.summary,
        "advice" if scenario.is_control else "fix": facts.fix,
        "kind": f"{facts.kind} (a control)" if scenario.is_control else facts.kind,
        "backends": backends_text(scenario),
        **{f"not on {backend}": why for backend, why in facts.unsupported.items()},
        "leaks with": sightings_text(facts, "reproduced"),
        "not with": sightings_text(facts, "clean"),
        **{f"{name} on": pins_text(pins) for name, pins in pins_of(scenario).items()},
        "pattern": facts.pattern,
        "seen in": ", ".join(it.name for it in catalogue() if it.facts.pattern == scenario.name),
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
