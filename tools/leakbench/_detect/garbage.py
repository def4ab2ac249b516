"""Finding out, by collecting, how much of a loop's growth is garbage."""

import gc
import sys

from .._judge.evidence import Garbage
from .._meters.table import METERS, Noise
from . import headroom
from .sensors import Sensors

# Garbage is worth telling apart once it is this share of the growth.
_SHARE = 0.1


def collector_runs() -> bool:
    return gc.isenabled() and gc.get_threshold()[0] > 0


def collected_meter(meter: str) -> str:
    """What a collection frees leaves the heap at once, and pages or segments only by luck."""
    return meter if METERS[meter].noise in (Noise.HEAP, Noise.EXACT, Noise.COUNT) else "heap"


class Collections:
    def __init__(self, sensors: Sensors) -> None:
        self.freed: int | None = None  # by the first collection
        self.garbage: Garbage | None = None  # where the running collector frees a good part
        self.step = 0  # of the last one
        self._sensors = sensors

    def ask(self, meter: str) -> None:
        """What a collection frees, where the job has none. The traces go on as if it had none."""
        if self.freed is None:
            with self._sensors.aside():
                self.freed = sum(self._collect(meter, generation)[0] for generation in range(3))

    def collect(self, step: int, meter: str, gained: float) -> None:
        """Do now what the running collector would do later."""
        self.step = step
        meter = self.garbage.meter if self.garbage else meter
        by_generation = [self._collect(meter, generation) for generation in range(3)]
        freed = sum(size for size, _ in by_generation)
        self.freed = freed if self.freed is None else self.freed
        if self.garbage is None and freed <= _SHARE * gained:
            return
        earlier = self.garbage.after_collections[-2:] if self.garbage else ()
        point = step, self._sensors.read_afresh()[meter]
        fits = self.garbage.fits if self.garbage else _fits(meter, by_generation)
        self.garbage = Garbage(meter, [*earlier, point], fits)

    def _collect(self, meter: str, generation: int) -> tuple[int, int]:
        """The bytes and the objects that it frees."""
        before = self._sensors.read_afresh()[meter]
        objects = gc.collect(generation)
        return max(before - self._sensors.read_afresh()[meter], 0), objects


def _fits(meter: str, by_generation: list[tuple[int, int]]) -> bool:
    """The collector counts objects, not bytes: see how many bytes it would let pile up."""
    young, middle, _ = gc.get_threshold()
    # The oldest generation waits until it has grown by a quarter. About half of all blocks are
    # objects that the collector tracks, and listing them would take memory.
    waits = young, young * middle, max(young * middle, sys.getallocatedblocks() / 8)
    pile = max(
        size / max(n, 1) * wait for (size, n), wait in zip(by_generation, waits, strict=True)
    )
    outlook = headroom.outlook({meter: pile})
    return outlook is None or outlook.steps >= 1
