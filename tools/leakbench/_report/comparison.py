"""What changed between pairs of records: the figures, the lines behind them, and the setting."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from .._base.units import counted
from .._records.changes import ALARMS, Pair
from .._records.record import Record, backend_label, is_measured
from .blocks import Bullets, Paragraph
from .peak import explain_peaks
from .tables import Table, environment_facts
from .text import clip

MOST_EXPLAINED = 20  # records; with more, the text would not fit into a comment


def series_name(record: Record) -> str:
    return f"{record['scenario']} on {backend_label(record)}"


def comparison_blocks(pairs: Sequence[Pair]) -> list[Paragraph | Table | Bullets]:
    explained = [pair for pair in pairs if any(change.is_of_peak for change in pair.changes)]
    explained.sort(key=lambda pair: all(change.finding not in ALARMS for change in pair.changes))
    unmeasured = [
        f"{series_name(record)}, {side}: {record['status']}: {clip(record['reason'] or '')}"
        for pair in pairs
        for side, record in (("before", pair.before), ("after", pair.after))
        if record["status"] == "failed" or (not is_measured(record) and pair.changes)
    ]
    return [
        changes_table(pairs),
        Bullets(unmeasured),
        *(block for pair in explained[:MOST_EXPLAINED] for block in peak_blocks(pair)),
        differences_table(pairs),
    ]


def peak_blocks(pair: Pair) -> Iterator[Paragraph | Table]:
    for variant, table, note in explain_peaks(pair):
        subject = ", ".join(filter(None, [series_name(pair.after), variant]))
        if table.rows:
            yield Paragraph("", f"Alive at the peak of {subject}")
            yield table
        if note:
            yield Paragraph(note if table.rows else f"{subject}: {note}", style="aside")


def changes_table(pairs: Sequence[Pair]) -> Table | Paragraph:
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
        compared = sum(is_measured(pair.after) for pair in pairs)
        if not compared:
            return Paragraph("Nothing was measured on either side.")
        return Paragraph(f"No change beyond noise in {counted(compared, 'record')}.")
    rows.sort(key=lambda row: row[-1] not in ALARMS)
    header = ("scenario", "backend", "variant", "what", "before", "after", "change", "finding")
    return Table(header, rows, right=(4, 5, 6))


def _where(pair: Pair, pairs: Sequence[Pair]) -> str:
    """The backend, with what tells this record from others of its scenario and backend."""
    name, environment = series_name(pair.after), pair.after["environment"]
    alike = [pair.after["environment"] for pair in pairs if series_name(pair.after) == name]
    telling = [
        f"{key} {environment.get(key)}"
        for key in ("torch", "cpu", "gpu")
        if any(other.get(key) != environment.get(key) for other in alike)
    ]
    return ", ".join([backend_label(pair.after), *telling])


def differences_table(pairs: Sequence[Pair]) -> Table | Paragraph:
    found: dict[tuple[str, str, str], list[Record]] = defaultdict(list)
    for pair in pairs:
        before, after = _circumstances(pair.before), _circumstances(pair.after)
        started = all(record["environment"].get("python") for record in (pair.before, pair.after))
        for key in {**before, **after}:
            # Where no worker started, nobody looked: torch has not gone.
            if before.get(key) != after.get(key) and (started or (key in before and key in after)):
                found[key, before.get(key, "none"), after.get(key, "none")].append(pair.after)
    if not found:
        return Paragraph("The environment and the settings are the same.")
    rows = [[*difference, _whose(records, pairs)] for difference, records in found.items()]
    return Table(("what differs", "before", "after", "in"), rows)


def _circumstances(record: Record) -> dict[str, str]:
    settings = record["settings"]
    facts = {"scenario version": record["scenario_version"], "size": settings["size"]}
    facts |= {"steps": settings["steps"], "seed": settings["seed"]}
    facts |= {f"setting {name}": value for name, value in settings["values"].items()}
    if record["file"] and "scenario_hash" in record:  # the catalogue's are part of the commit
        facts["scenario file"] = record["scenario_hash"][:8]
    return environment_facts(record) | {key: str(value) for key, value in facts.items()}


def _whose(records: Sequence[Record], pairs: Sequence[Pair]) -> str:
    if len(records) == len(pairs):
        return "all"
    backends = sorted({backend_label(record) for record in records})
    if len(records) == sum(backend_label(pair.after) in backends for pair in pairs):
        return f"all on {', '.join(backends)}"
    names = list(dict.fromkeys(map(series_name, records)))
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if names[4:] else "")
