"""`leakbench list`"""

import json
from dataclasses import asdict

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..._base.text import plain
from ..._scenario.catalogue import select_scenarios
from .. import flags


def command(
    names: flags.Names = None,
    tags: flags.Tags = None,
    kinds: flags.Kinds = None,
    as_json: flags.Json = False,
) -> None:
    """List the scenarios and controls. With --json, their settings and sources too.

    Example: leakbench list --tag core
    """
    scenarios = select_scenarios(names or (), tags or (), kinds or (), everything=not names)
    if as_json:
        entries = [
            {"name": it.name, "summary": it.summary, "variants": it.variants, **asdict(it.facts)}
            for it in scenarios
        ]
        print(json.dumps(entries, indent=1))
        return
    table = Table(box=None, pad_edge=False)
    table.add_column("name", no_wrap=True, style="bold")
    for title in ("kind, backends", "what happens"):
        table.add_column(title, no_wrap=title != "what happens")
    for it in scenarios:
        kind = "control" if it.is_control else it.facts.kind
        about = f"{kind}\n{' '.join(it.facts.backends)}"
        table.add_row(Text(plain(it.name)), Text(about), Text(plain(it.summary)))
    console = Console()
    console.print(table)
    all_tags = sorted({tag for it in scenarios for tag in it.facts.tags})
    if all_tags:
        console.print(Text(plain(f"Tags: {', '.join(all_tags)}")))
