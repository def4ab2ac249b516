"""A holder: the path to something that grows, and what it gains."""

import re
from dataclasses import dataclass, field, replace

from .._base.units import format_bytes
from .usage import Usage

_SIZE = re.compile(r"\+[\d.]+ \w*B(?P<period> a step| in (?P<steps>[\d,]+) steps)")


@dataclass(frozen=True)
class Bound:
    """A container that can take only so many items, each of which stands alone."""

    capacity: int
    items: int  # at the later snapshot
    items_per_step: float


@dataclass(frozen=True)
class SourceLine:
    file: str
    number: int
    text: str


@dataclass(frozen=True)
class Holding:
    """What one path holds at one moment."""

    path: str
    bytes: int
    device: str


@dataclass(frozen=True)
class Holder:
    path: str
    # Only bytes that were seen, so a lower bound; None where there were none to see.
    bytes_per_step: float | None
    gain: str
    evidence: str
    bound: Bound | None = None
    # The statement that keeps the memory; then, if that is a library's, the user's call.
    kept_at: tuple[SourceLine, ...] = ()
    # With what the search cannot weigh, at a generous guess. It is compared, and never shown.
    most_bytes_per_step: float = field(default=0, repr=False, compare=False)

    def __str__(self) -> str:
        return self.path

    def scaled(self, factor: float) -> "Holder":
        """With its bytes multiplied. What was counted stays as it was counted."""
        if self.bytes_per_step is None:
            return self
        size = self.bytes_per_step * factor

        def resized(match: re.Match[str]) -> str:
            steps = int((match["steps"] or "1").replace(",", ""))
            return format_bytes(size * steps, signed=True) + match["period"]

        gain = _SIZE.sub(resized, self.gain, count=1)
        most = self.most_bytes_per_step * factor
        return replace(self, bytes_per_step=size, gain=gain, most_bytes_per_step=most)

    def describe(self) -> str:
        return f"{self.path}: {self.gain}"


def describe_gain(gain: Usage, steps: int, *, items: int) -> str:
    """Such as `+14 nodes, +2.7 MiB a step`. `items` are those of the outermost container."""
    counts = [(gain.nodes, "node")] if gain.nodes > 0 else [(gain.tensors, "tensor")]
    counts += [(gain.threads, "thread"), (gain.descriptors, "descriptor")]
    if all(count <= 0 for count, _ in counts):
        counts = [(items, "item") if items > 0 else (gain.objects, "object")]
    # What comes less often than every other step is given as it was seen, not as a fraction.
    is_rare = 0 < 2 * max(count for count, _ in counts) < steps
    per = 1 if is_rare else steps
    parts = [_counted(count / per, noun) for count, noun in counts if count > 0]
    if gain.bytes >= per or not parts:
        parts.append(format_bytes(gain.bytes / per, signed=True))
    return f"{', '.join(parts)} {f'in {steps:,} steps' if is_rare else 'a step'}"


def _counted(rate: float, noun: str) -> str:
    number = f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
    return f"+{number} {noun}{'' if number == '1' else 's'}"
