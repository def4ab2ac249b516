"""The meters that this process has, found in the table and read together."""

from collections.abc import Callable, Collection

from . import accelerators, heap, malloc, process
from .errors import UnreadableError
from .table import METERS

Readings = dict[str, int]
# What a reader meets when a library has changed the interface that it calls.
_CHANGED = (AttributeError, ImportError, KeyError, RuntimeError, TypeError)


class Panel:
    """A meter that cannot be read is left out, and `notes` says why."""

    def __init__(self, without: Collection[str] = ()) -> None:
        self.readers: dict[str, Callable[[], int | None]] = {}
        self._waiting = {n: it for n, it in METERS.items() if it.read and n not in without}
        self._unreadable: dict[str, str] = {}
        self.add_new_meters()

    def add_new_meters(self) -> list[str]:
        """Take in the meters of devices that have started since, and name them."""
        new = [name for name, meter in self._waiting.items() if meter.when()]
        for name in new:
            read = self._waiting.pop(name).read
            assert read
            try:
                read()  # the first reading also sets the meter up
                self.readers[name] = read
            except UnreadableError as error:
                self._unreadable[name] = str(error)
            except _CHANGED as error:
                self._unreadable[name] = f"reading it raised {error!r}"
        return [name for name in new if name in self.readers]

    def read(self, only: Collection[str] = METERS) -> Readings:
        readings = {}
        for name in only:
            try:
                if name in self.readers and (value := self.readers[name]()) is not None:
                    readings[name] = value
            except UnreadableError as error:
                self._unreadable[name] = str(error)
                del self.readers[name]
        return readings

    def peaks(self) -> Readings:
        return {name: read() for name in self.readers if (read := METERS[name].read_peak)}

    @property
    def notes(self) -> list[str]:
        """What was not read, and what stood in."""
        notes = [
            f"Not measured: {METERS[name].label}; {why}." for name, why in self._unreadable.items()
        ]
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
            is_covered = name == "cuda_allocated" and "cuda_driver" in self.readers
            if (METERS[name].is_device and not is_covered) or name == "cpu_tensors":
                unseen.append(METERS[name].label)
        if not malloc.allocator():
            unseen.append("a small leak in malloc")
        if not heap.can_read_python_bytes():
            unseen.append("a small leak of Python objects")
        return [f"No meter here can see {what}." for what in unseen]
