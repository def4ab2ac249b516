"""Tell the pages of a preallocated buffer, as they are first touched, from new memory."""

import ctypes
import mmap
from collections.abc import Iterable

from .._meters.heap import c_function
from .._meters.process import anonymous_mappings

# The meters that count pages, and the kind of mapping that each counts.
PAGE_METERS = {"unexplained": "private", "shared": "shared"}
_mincore = c_function("mincore", ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
_CHUNK = 2**30

Span = tuple[int, int]  # an address and a size


class TouchedPages:
    """The job's large buffers, by address, and how much of them has come into memory."""

    def __init__(self) -> None:
        self._resident: dict[str, dict[Span, int]] = {meter: {} for meter in PAGE_METERS}
        self._touched = dict.fromkeys(PAGE_METERS, 0)

    def follow(self, buffers: Iterable[Span]) -> None:
        """Count these buffers' pages from now on."""
        spans = sorted(buffers)
        for meter, kind in PAGE_METERS.items():
            mappings = anonymous_mappings(kind)
            known = self._resident[meter]
            end = 0
            for start, size in spans:
                is_view = start < end  # of the one before
                if not is_view and any(start + size // 2 in mapping for mapping in mappings):
                    end = start + size
                    resident = _resident(start, size)
                    if resident < size:
                        known.setdefault((start, size), resident)

    def read(self) -> dict[str, int]:
        """Return, by meter, the bytes that have come into memory since the buffers were found."""
        for meter, known in self._resident.items():
            for span, highest in known.items():
                known[span] = max(_resident(*span), highest)
                self._touched[meter] += known[span] - highest
        return {meter: touched for meter, touched in self._touched.items() if touched}


def _resident(start: int, size: int) -> int:
    """Return the resident bytes in this address range, or 0 if it is unmapped."""
    pages = 0
    table = ctypes.create_string_buffer(min(size, _CHUNK) // mmap.PAGESIZE + 2)
    for address in range(start - start % mmap.PAGESIZE, start + size, _CHUNK):
        length = min(_CHUNK, start + size - address)
        if _mincore(address, length, table) == 0:
            pages += table.raw[: length // mmap.PAGESIZE].count(1)
    return pages * mmap.PAGESIZE
