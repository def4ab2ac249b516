"""Changes between records, as Markdown."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from .._base.units import counted
from .._records.changes import ALARMS, Pair
from .._records.record import Record, backend_label
from .escape import markdown_table, markdown_text
from .tables import environment_facts


def series_name(record: Record) -> str:
    return f"{record['scenario']} on {backend_label(record)}"


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {markdown_text(line)}" for line in lines)


def comparison_blocks(pairs: Sequence[Pair]) -> list[str]:
    return [_changes(pairs), _differences(pairs)]


def _changes(pairs: Sequence[Pair]) -> str:
    rows = [
        [
            pair.after["scenario"],
            _where(pair, pairs),
            change.variant,
            f"{change.what} ({change.meter})" if change.meter else change.what,
            change.before,
            change.after,
            "" if change.ratio is None else f"{change.ratio - 1:+.0%}",
            change.finding,
        ]
        for pair in pairs
        for change in pair.changes
    ]
    if not rows:
        return f"No change beyond noise in {counted(len(pairs), 'record')}."
    rows.sort(key=lambda row: row[-1] not in ALARMS)
    header = ("scenario", "backend", "variant", "what", "before", "after", "change", "finding")
    return markdown_table(header, rows, right=(4, 5, 6))


def _where(pair: Pair, pairs: Sequence[Pair]) -> str:
    """The backend, with what tells this record from others of its scenario and backend."""
    name, environment = series_name(pair.after), pair.after["environment"]
    alike = [it.after["environment"] for it in pairs if series_name(it.after) == name]
    telling = [
        f"{key} {environment.get(key)}"
        for key in ("torch", "cpu", "gpu")
        if any(it.get(key) != environment.get(key) for it in alike)
    ]
    return ", ".join([backend_label(pair.after), *telling])


def _differences(pairs: Sequence[Pair]) -> str:
    found: dict[tuple[str, str, str], list[Record]] = defaultdict(list)
    for pair in pairs:
        before, after = _circumstances(pair.before), _circumstances(pair.after)
        started = all(it["environment"].get("python") for it in (pair.before, pair.after))
        for key in {**before, **after}:
            # Where no worker started, nobody looked: torch has not gone.
            if before.get(key) != after.get(key) and (started or (key in before and key in after)):
                found[key, before.get(key, "none"), after.get(key, "none")].append(pair.after)
    if not found:
        return "The environment and the settings are the same."
    rows = [[*difference, _whose(records, pairs)] for difference, records in found.items()]
    return markdown_table(("what differs", "before", "after", "in"), rows)


def _circumstances(record: Record) -> dict[str, str]:
    settings = record["settings"]
    facts = {"scenario version": record["scenario_version"], "size": settings["size"]}
    facts |= {"steps": settings["steps"], "seed": settings["seed"]}
    facts |= {f"setting {name}": value for name, value in settings["values"].items()}
    return environment_facts(record) | {key: str(value) for key, value in facts.items()}


def _whose(records: Sequence[Record], pairs: Sequence[Pair]) -> str:
    if len(records) == len(pairs):
        return "all"
    backends = sorted({backend_label(record) for record in records})
    if len(records) == sum(backend_label(pair.after) in backends for pair in pairs):
        return f"all on {', '.join(backends)}"
    names = list(dict.fromkeys(map(series_name, records)))
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if names[4:] else "")
