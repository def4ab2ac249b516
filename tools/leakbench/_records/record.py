"""A record, and the series that it belongs to. docs/records.md describes each field."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict

from .._base.units import format_bytes
from .._judge.ledger import Ending, Ledger
from .._judge.scenario import Status
from .._meters.trace import Trace
from .._scenario.facts import Settings

FORMAT = 1
NO_COMMIT = "This record has no commit."  # how the note about other code begins

GROWTH = "growth_bytes_per_step"
_JUDGED_FIGURES = {"retention": "kept_bytes", "duplication": "peak_bytes", "peak": "peak_bytes"}

# A figure is a number with its meter in `meters`, or None with its reason in `skipped`.
FIGURES = (
    "peak_bytes",
    "growth_bytes_per_step",
    "kept_bytes",
    "collectable_bytes",
    "trimmed_bytes",
    "closed_bytes",
    "resident_peak_bytes",
    "resident_growth_bytes_per_step",
    "resident_kept_bytes",
    "device_peak_bytes",
    "device_reserved_peak_bytes",
)


class LineRecord(TypedDict):
    file: str
    number: int
    text: str


class _HolderExtras(TypedDict, total=False):
    # The line that keeps the memory; then, if that is a library's, the calls that led there.
    kept_at: list[LineRecord]


class HolderRecord(_HolderExtras):
    path: str
    bytes_per_step: float | None
    gain: str
    evidence: str


class OutsideRecord(TypedDict):
    """Growth before, between or after the steps that were judged."""

    when: str
    bytes: int
    holder: HolderRecord | None


class HoldingRecord(TypedDict):
    path: str
    bytes: int
    device: str


class MadeAt(LineRecord):
    """Where tensors were made. In the backward pass the line is that of the forward operator."""

    function: str
    operator: str
    phase: str  # backward, optimizer, or forward for all else


class PeakLine(MadeAt):
    bytes: int


class AtPeak(TypedDict):
    reached_in: MadeAt  # the last operator to make a tensor before the peak
    tensor_bytes: int  # of all lines, the smallest of which are not listed
    lines: list[PeakLine]  # largest first


class _VariantExtras(TypedDict, total=False):
    at_peak: AtPeak
    rank_peak_bytes: list[int]  # which add up to `peak_bytes`
    holdings: list[HoldingRecord]  # what held the memory when it ran out, largest first
    harmless: list[HolderRecord]  # they grew too, and are no leak
    kept_at: list[LineRecord]  # of the memory that no holder explains
    rule: str  # the judge's, that gave the verdict
    ledger: Ledger  # from which, with the traces and the ending, that verdict follows
    next: str  # what the user can do to get a verdict
    outside: list[OutsideRecord]


class _RecordExtras(TypedDict, total=False):
    ending: Ending  # of a watched job
    scenario_hash: str  # of the file that was run
    path: str  # of a user's file, from the top of its repository or else the working folder
    # By variant, the versions of what it pins. For a job, of the libraries that its lines are in.
    packages: dict[str, dict[str, str]]
    upstream_fix: str


class Count(TypedDict):
    baseline: int
    end: int


class VariantRecord(_VariantExtras):
    verdict: str | None  # leak, clean or inconclusive; None when it did not run
    reason: str
    steps: int
    peak_bytes: int | None
    growth_bytes_per_step: float | None
    kept_bytes: int | None
    collectable_bytes: int | None
    trimmed_bytes: int | None
    closed_bytes: int | None
    resident_peak_bytes: int | None
    resident_growth_bytes_per_step: float | None
    resident_kept_bytes: int | None
    device_peak_bytes: int | None
    device_reserved_peak_bytes: int | None
    meters: dict[str, str]
    skipped: dict[str, str]
    smallest_leak_bytes_per_step: float | None
    growing: dict[str, float]
    counts: dict[str, Count]
    baseline: dict[str, int]
    holders: list[HolderRecord] | None  # None when there was no search, empty for native memory
    lines: list[dict[str, Any]]
    results: list[float | None]
    traces: dict[str, Trace]


class RecordHead(TypedDict):
    """What a record is chosen by."""

    format: int
    origin: str  # run, check, watch or test
    created: str
    scenario: str
    file: str | None  # the user's own scenario file or script; None for the catalogue's
    backend: str
    status: Status
    environment: dict[str, Any]


class Record(RecordHead, _RecordExtras):
    scenario_version: int
    kind: str
    expected: Status | None
    reason: str | None
    summary: str
    fix: str
    diff: str
    source: str
    settings: Settings
    baseline: str
    notes: list[str]
    variants: dict[str, VariantRecord]


def unmeasured_variant(reason: str) -> VariantRecord:
    """A variant with every figure skipped, to be filled in with `set_figure`."""
    variant: Any = {"verdict": None, "reason": "", "steps": 0, **dict.fromkeys(FIGURES)}
    variant |= {"meters": {}, "skipped": dict.fromkeys(FIGURES, reason)}
    variant |= {"smallest_leak_bytes_per_step": None, "growing": {}, "counts": {}, "baseline": {}}
    variant |= {"holders": None, "lines": [], "results": [], "traces": {}}
    return variant  # type: ignore[no-any-return]


def set_figure(variant: VariantRecord, figure: str, value: float, meter: str) -> None:
    variant[figure] = round(value, 1)  # type: ignore[literal-required]
    variant["meters"][figure] = meter
    variant["skipped"].pop(figure, None)


def get_figure(variant: VariantRecord, figure: str) -> float | None:
    return variant[figure]  # type: ignore[literal-required, no-any-return]


def figure_text(variant: VariantRecord, figure: str) -> str:
    value = get_figure(variant, figure)
    return "skipped" if value is None else format_bytes(value, signed="per_step" in figure)


def is_as_expected(record: Record) -> bool:
    """Whether this record lets the command exit with 0."""
    if record["status"] == "failed":
        return False
    return record["status"] == "skipped" or record["expected"] in (None, record["status"])


def backend_label(record: Record) -> str:
    """XLA on the CPU and on a TPU are separate series."""
    device = record["environment"].get("device")
    if record["backend"] == "xla" and device:
        return f"xla:{str(device).lower()}"
    return record["backend"]


def is_measured(record: RecordHead) -> bool:
    return record["status"] not in ("skipped", "failed")


def judged_figure(kind: str, variants: Mapping[str, Mapping[str, Any]]) -> str:
    """The figure that a kind of scenario is judged on."""
    # Each rank also keeps freed activations and compiler scratch. That is no copy of anything,
    # is the same in both variants, and can outweigh the data.
    if kind == "duplication" and all(
        variant["trimmed_bytes"] is not None for variant in variants.values()
    ):
        return "trimmed_bytes"
    return _JUDGED_FIGURES.get(kind, GROWTH)


class Series(NamedTuple):
    """One subject on one backend and kind of machine. torch and the commit change along it."""

    scenario: str
    origin: str
    file: str  # empty for the catalogue's scenarios
    backend: str
    system: str
    cpu: str
    device: str  # this and the GPU are empty where the backend did not start
    gpu: str

    @property
    def without_device(self) -> "Series":
        """The series of a record that was skipped, or failed early, on this machine."""
        return self._replace(device="", gpu="")


def series_of(record: RecordHead) -> Series:
    subject = record["scenario"], record["origin"], record["file"], record["backend"]
    hardware = (record["environment"].get(key) for key in Series._fields[4:])
    return Series(*(str(part or "") for part in (*subject, *hardware)))


def same_series(one: Record, other: Record) -> bool:
    """A record whose backend did not start belongs to any series of that backend and machine."""
    first, second = series_of(one), series_of(other)
    return first in (second, second.without_device) or second == first.without_device


def releases_of(record: RecordHead) -> str:
    """What --torch and --package vary within one run."""
    keys = ("torch", "torch_wheel", "chosen_package")
    return " ".join(str(record["environment"].get(key) or "") for key in keys)


def work_of(record: Record) -> str:
    """Equal for records of a series whose figures can be held against each other."""
    return json.dumps([record["scenario_version"], record["settings"]], sort_keys=True)


def same_work(one: Record, other: Record) -> bool:
    return work_of(one) == work_of(other)


class Commit(NamedTuple):
    hash: str  # empty where none is known
    is_edited: bool

    def __str__(self) -> str:
        return f"{self.hash[:8]} edited" if self.is_edited else self.hash[:8]


def commits_of(record: RecordHead) -> list[Commit]:
    """That of the repository of a user's file, if there is one, and then leakbench's own."""
    environment = record["environment"]
    return [
        Commit(str(environment.get(f"{whose}commit") or ""), bool(environment.get(f"{whose}dirty")))
        for whose in (("project_", "") if environment.get("project_commit") else ("",))
    ]


def measured_commit(record: RecordHead) -> Commit:
    """Return the commit of the code that was measured. leakbench's is that only for its own."""
    is_ours = record["origin"] == "run" and record["file"] is None
    if is_ours or record["environment"].get("project_commit"):
        return commits_of(record)[0]
    return Commit("", False)


def scenario_path(record: Record) -> str:
    """Return the path of a user's scenario, or only its name in a record that lacks the path."""
    name = record["file"] or ""
    path = record.get("path", name)
    return path if path.rpartition("/")[2] == name else name


def other_code_note(record: Record) -> str:
    """Return the note that what ran was not the project's commit. Empty if there is none."""
    return next((note for note in record["notes"] if note.startswith(NO_COMMIT)), "")
