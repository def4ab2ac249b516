"""Looking at a worker from outside: its process tree's memory, and whether it must be stopped."""

import time

from .._base.units import format_bytes
from .._meters import process
from .protocol import Slots

POLL_SECONDS = 0.02
START_UP_SECONDS = 300  # importing torch from a cold network disk is no hang


class Guard:
    def __init__(self, worker: int, slots: Slots, memory_cap: int, timeout: float) -> None:
        self.pause = POLL_SECONDS  # how long to wait before the next poll
        self.progress = (0, 0)  # whether it has started, and its step
        self._worker, self._slots = worker, slots.values
        self._memory_cap, self._timeout = memory_cap, timeout
        self._progressed_at = time.monotonic()

    def poll(self) -> tuple[str, str] | None:
        """Sample the tree. If the worker has passed a limit, say how, and name the limit."""
        slots, spent = self._slots, time.process_time()
        used = process.tree_bytes(self._worker)
        self.pause = max(POLL_SECONDS, 4 * (time.process_time() - spent))  # PSS walks every page
        if used > self._memory_cap:
            return f"passed its memory cap of {format_bytes(self._memory_cap)}", "memory-cap"
        if slots[Slots.STARTED]:
            slots[Slots.TREE_PEAK] = max(slots[Slots.TREE_PEAK], used)
        if (
            slots[Slots.STEP]
            and not slots[Slots.HAD_CHILDREN]
            and process.descendants(self._worker)
        ):
            slots[Slots.HAD_CHILDREN] = 1
        now = time.monotonic()
        if self.progress != (progress := (slots[Slots.STARTED], slots[Slots.STEP])):
            self.progress, self._progressed_at = progress, now
        patience = self._timeout if progress[0] else max(self._timeout, START_UP_SECONDS)
        if now - self._progressed_at > patience:
            return f"hung: timed out with no step in {patience:g} s", "timeout"
        return None
