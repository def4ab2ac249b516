"""The meters that this process has, found in the table and read together."""

from collections.abc import Callable, Collection

from .._base.interrupts import reraise_if_from_handler
from . import accelerators, cuda, heap, malloc, process
from .errors import READ_ERRORS, UnreadableError
from .table import METERS

Readings = dict[str, int]


class MeterSet:
    """A meter that cannot be read is left out, and `notes` says why."""

    def __init__(self, without: Collection[str] = ()) -> None:
        self.readers: dict[str, Callable[[], int | None]] = {}
        self._waiting = {n: it for n, it in METERS.items() if it.read and n not in without}
        self._unreadable: dict[str, str] = {}
        self.add_new_meters()

    def add_new_meters(self) -> list[str]:
        """Take in the meters of devices that have started since, and name them."""
        new = []
        for name, meter in list(self._waiting.items()):
            if meter.stands_in_for and meter.stands_in_for not in self._unreadable:
                continue
            try:
                if meter.read and meter.when():
                    meter.read()  # the first reading also sets the meter up
                    self.readers[name] = meter.read
                    del self._waiting[name]
                    new.append(name)
            except READ_ERRORS as error:
                reraise_if_from_handler(error)
                self._leave_out(name, error)
        return new

    def read(self, only: Collection[str] = METERS) -> Readings:
        readings = {}
        for name in only:
            try:
                if name in self.readers and (value := self.readers[name]()) is not None:
                    readings[name] = value
            except READ_ERRORS as error:
                reraise_if_from_handler(error)
                self._leave_out(name, error)
        return readings

    def _leave_out(self, name: str, error: Exception) -> None:
        self._waiting.pop(name, None)
        self.readers.pop(name, None)
        why, _, _ = str(error).partition("\n")
        is_ours = isinstance(error, UnreadableError)
        self._unreadable[name] = why if is_ours else f"it raised {type(error).__name__}: {why}"

    def peaks(self) -> Readings:
        return {name: read() for name in self.readers if (read := METERS[name].read_peak)}

    @property
    def notes(self) -> list[str]:
        """What was not read, and what stood in."""
        notes = [
            f"Not measured: {METERS[name].label}; {why}." for name, why in self._unreadable.items()
        ]
        if "cuda_allocated" in self._waiting and cuda.has_started():
            notes.append(
                "Not measured: CUDA allocated; torch's caching allocator is off or unused."
            )
        if why := heap.why_malloc_is_blind():
            notes.append(f"The heap is read in parts, beside the resident set: {why}.")
        elif (name := malloc.allocator()) != "glibc":
            notes.append(f"The heap is {name}'s count, which rounds each block up to a size class.")
        if not process.HAS_PROC:
            notes.append("There is no /proc: a process tree is summed without its shared pages.")
        return notes

    @property
    def blind(self) -> list[str]:
        """Memory that is known to be out of sight, so that no verdict may be `clean`."""
        unseen = [f"tensors on the {name} device" for name in accelerators.unread_devices()]
        for name in self._unreadable:
            meter = METERS[name]
            if meter.is_required and not (meter.is_device and self._is_read(meter.within)):
                unseen.append(meter.label)
        if not malloc.allocator():
            unseen.append("a small leak in malloc")
        if not heap.can_read_python_bytes():
            unseen.append("a small leak of Python objects")
        return [f"No meter here can see {what}." for what in unseen]

    def _is_read(self, name: str | None) -> bool:
        """By that meter, its stand-in, or one around it."""
        if name is None:
            return False
        is_read = any(name in (other, METERS[other].stands_in_for) for other in self.readers)
        return is_read or self._is_read(METERS[name].within)
