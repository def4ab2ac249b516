"""Tell the pages of a preallocated buffer, as they are first touched, from new memory."""

import ctypes
import mmap
import re
from dataclasses import replace
from pathlib import Path

from .._base.harmless import suppress
from .._holders import large_buffers
from .._judge.limits import UNEXPLAINED_BYTES
from .._judge.trends import Trends
from .._meters.heap import c_function
from .._meters.process import HAS_PROC
from .sampler import Roots, Sampler

# The mappings that each meter counts, as /proc/self/maps shows them. A file's are in neither.
_MAPPINGS = {
    "unexplained": re.compile(r"^(\w+)-(\w+) rw-p \w+ 00:00 0\b", re.MULTILINE),
    "shared": re.compile(r"^(\w+)-(\w+) rw-s .* /(?:dev/zero|dev/shm/|memfd:|SYSV)", re.MULTILINE),
}
_mincore = c_function("mincore", ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
_CHUNK = 2**30


class Pages:
    def __init__(self, sampler: Sampler, roots: Roots) -> None:
        self._sampler = sampler
        self._buffers = {meter: _Buffers(sampler, roots, meter) for meter in _MAPPINGS if HAS_PROC}

    @property
    def explained(self) -> list[str]:
        """The meters whose growth is that of pages being touched."""
        return [meter for meter, buffers in self._buffers.items() if buffers.explain_growth]

    def follow(self, trends: Trends) -> None:
        """Call at a safe moment."""
        for meter, buffers in self._buffers.items():
            # Well before it is judged, since that takes two readings.
            is_early = meter == "unexplained" and self._both_rise() and buffers.has_risen
            if meter in trends.rising or is_early:
                buffers.follow()

    def _both_rise(self) -> bool:
        """As the heap falls, what it leaves unexplained rises too. The resident set does not."""
        meters = ("unexplained", "resident")
        recent = [
            self._sampler.recent(meter)["values"]
            for meter in meters
            if meter in self._sampler.latest
        ]
        return len(recent) == len(meters) and all(values[-1] > values[0] for values in recent)

    def left_out(self, trends: Trends) -> Trends:
        growths = {
            name: growth for name, growth in trends.growths.items() if name not in self.explained
        }
        return replace(trends, growths=growths)


class _Buffers:
    """The job's large buffers, by address, and how much of them is in memory."""

    def __init__(self, sampler: Sampler, roots: Roots, meter: str) -> None:
        self.explain_growth = False
        self._sampler, self._roots, self._meter = sampler, roots, meter
        self._spans: list[tuple[int, int]] = []
        self._level = self._touched = self._listings = 0

    @property
    def has_risen(self) -> bool:
        """Since the buffers were last listed, or enough to list them."""
        if not self._listings:
            return self._sampler.rise(self._meter) > UNEXPLAINED_BYTES / 2
        return self._sampler.latest[self._meter] - self._level > UNEXPLAINED_BYTES / 16

    def follow(self) -> None:
        level = self._sampler.latest[self._meter]
        gained, touched = level - self._level, sum(map(_resident, self._spans)) - self._touched
        rest = gained - touched
        if self._listings and gained > 0:
            self.explain_growth = rest < min(gained / 2, UNEXPLAINED_BYTES)
        is_due = self._listings < 2 or gained > UNEXPLAINED_BYTES * 2**self._listings / 8
        if is_due and not self.explain_growth:
            with self._sampler.meters.exclude_own_memory():
                self._list()
            self._level, self._touched = level, sum(map(_resident, self._spans))

    def _list(self) -> None:
        maps = ""
        with suppress(OSError):
            maps = Path("/proc/self/maps").read_text(errors="replace")
        counted = [range(int(a, 16), int(b, 16)) for a, b in _MAPPINGS[self._meter].findall(maps)]
        self._spans, end = [], 0
        for start, size in sorted(large_buffers(self._roots(), whole_process=self._listings > 0)):
            if start >= end and any(start + size // 2 in mapping for mapping in counted):
                self._spans.append((start, size))  # and not a view of the one before
                end = start + size
        self._listings += 1


def _resident(span: tuple[int, int]) -> int:
    """Nothing, once it has been unmapped."""
    start, size = span
    pages, table = 0, ctypes.create_string_buffer(min(size, _CHUNK) // mmap.PAGESIZE + 2)
    for address in range(start - start % mmap.PAGESIZE, start + size, _CHUNK):
        length = min(_CHUNK, start + size - address)
        if _mincore(address, length, table) == 0:
            pages += table.raw[: length // mmap.PAGESIZE].count(1)
    return pages * mmap.PAGESIZE
