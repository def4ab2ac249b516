"""What a night found, and whether anyone needs to look."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from .._records.changes import ALARMS, Pair
from .._records.privacy import scrub
from .._records.record import Record, backend_label, is_as_expected, is_measured
from .._report.comparison import bullets, comparison_blocks, series_name
from .._report.escape import markdown_table, markdown_text
from .._report.text import status_text


@dataclass
class Summary:
    title: str
    records: list[Record] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # of asv itself
    notes: list[str] = field(default_factory=list)

    @property
    def alarms(self) -> Counter[str]:
        found = [it.finding for pair in self.pairs for it in pair.changes if it.finding in ALARMS]
        wrong = [
            "failure" if record["status"] == "failed" else "unexpected status"
            for record in self.records
            if not is_as_expected(record)
        ]
        return Counter([*found, *wrong, *("failure" for _ in self.failures)])

    def markdown(self) -> str:
        alarms = ", ".join(f"{name} ({count})" for name, count in self.alarms.items())
        blocks = [
            f"# {markdown_text(self.title)}",
            f"**Alarm: {alarms}.**" if alarms else "No alarm.",
            _overview(self.records),
            bullets(map(scrub, [*_reasons(self.records), *self.failures])),
            *self._comparison(),
        ]
        if self.notes:
            blocks += ["## Notes", bullets(map(scrub, self.notes))]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def _comparison(self) -> list[str]:
        pairs = [pair for pair in self.pairs if is_measured(pair.before)]
        paired = {id(pair.after) for pair in pairs}
        first = [series_name(it) for it in self.records if is_measured(it) and id(it) not in paired]
        if not pairs:
            return ["No earlier night is comparable with this one."] if first else []
        days = ", ".join(sorted({pair.before["created"][:10] for pair in pairs}))
        return [
            f"## Since the last comparable night ({markdown_text(days)})",
            *comparison_blocks(pairs),
            markdown_text(f"No comparable night yet for {', '.join(first)}.") if first else "",
        ]


def _overview(records: Sequence[Record]) -> str:
    statuses: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for record in records:
        torch = str(record["environment"].get("torch") or "")
        statuses[backend_label(record), torch][record["status"]] += 1
    rows = [
        [*where, ", ".join(f"{count} {status}" for status, count in counts.items())]
        for where, counts in sorted(statuses.items())
    ]
    return markdown_table(("backend", "torch", "statuses"), rows)


def _reasons(records: Sequence[Record]) -> list[str]:
    """A line for each cause, as one absent backend or broken build stops many scenarios."""
    causes = defaultdict(list)
    for record in records:
        if not (is_measured(record) and is_as_expected(record)):
            cause = ": ".join(filter(None, (status_text(record), record["reason"])))
            causes[backend_label(record), cause].append(record["scenario"])
    return [
        f"{', '.join(names) if len(names) < 4 else f'{len(names)} scenarios'} on {backend}: {cause}"
        for (backend, cause), names in causes.items()
    ]
