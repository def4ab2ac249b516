"""What changed beyond noise between two records of one scenario."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from .._meters.table import label_of
from .drift import TRACKED, moved
from .record import GROWTH, Record, VariantRecord, figure_text, get_figure, is_measured

Meaning = Literal["regression", "improvement", "changed verdict", "no longer runs", "note"]
ALARMS = ("regression", "changed verdict", "no longer runs")


@dataclass(frozen=True)
class RecordChange:
    variant: str
    what: str
    before: str
    after: str
    finding: Meaning
    ratio: float | None = None
    meter: str = ""  # the label of the one that both figures were read on


@dataclass(frozen=True)
class Pair:
    before: Record
    after: Record

    @property
    def changes(self) -> list[RecordChange]:
        return [*self._status(), *self._variants()]

    def _status(self) -> Iterator[RecordChange]:
        before, after = self.before["status"], self.after["status"]
        if before != after:
            finding: Meaning = "note"
            if is_measured(self.before):
                finding = "changed verdict" if is_measured(self.after) else "no longer runs"
            yield RecordChange("", "status", before, after, finding)

    def _variants(self) -> Iterator[RecordChange]:
        if not (is_measured(self.before) and is_measured(self.after)):
            return
        for name, new in self.after["variants"].items():
            if (old := self.before["variants"].get(name)) is None:
                continue
            # One status can stand for two pairs of verdicts.
            if old["verdict"] != new["verdict"] and self.before["status"] == self.after["status"]:
                verdicts = str(old["verdict"]), str(new["verdict"])
                yield RecordChange(name, "verdict", *verdicts, "changed verdict")
            for figure in TRACKED:
                yield from self._figure(name, figure, old, new)

    def _figure(
        self, name: str, figure: str, old: VariantRecord, new: VariantRecord
    ) -> Iterator[RecordChange]:
        before, after = get_figure(old, figure), get_figure(new, figure)
        if before is None and after is None:
            return
        if (
            before is None
            or after is None
            or old["meters"].get(figure) != new["meters"].get(figure)
        ):
            yield RecordChange(
                name, TRACKED[figure], _metered(old, figure), _metered(new, figure), "note"
            )
        elif moved(self.before, self.after, name, figure):
            finding: Meaning = "regression" if after > before else "improvement"
            # A ratio to a rate that is scatter means nothing.
            has_ratio = before > 0 and (figure != GROWTH or bool(old["growing"]))
            yield RecordChange(
                name,
                TRACKED[figure],
                figure_text(old, figure),
                figure_text(new, figure),
                finding,
                after / before if has_ratio else None,
                meter_name(new, figure),
            )


def meter_name(variant: VariantRecord, figure: str) -> str:
    return label_of(variant["meters"].get(figure, ""))


def _metered(variant: VariantRecord, figure: str) -> str:
    text, meter = figure_text(variant, figure), meter_name(variant, figure)
    return f"{text} ({meter})" if meter else text
