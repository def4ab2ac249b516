"""What the kernel tells of any process to one outside it: who it is, and the pages that it has."""

import os
import re
from typing import NamedTuple

from .._base.harmless import suppress
from .._base.units import KIB
from .process import HAS_PROC, cgroup_folders, read_file

_FIELD = re.compile(rb"^(Vm(?:RSS|HWM|Swap)|RssFile|NSpid):.*?(\d+)(?: kB)?$", re.MULTILINE)
_OOM_KILLS = re.compile(rb"^oom_kill (\d+)", re.MULTILINE)
# The places of these in /proc/PID/stat, counted from the field after the name.
_PARENT, _FLAGS, _START_TIME, _STACK = 1, 6, 19, 25
_FORKED_WITHOUT_EXEC = 0x40


class Pages(NamedTuple):
    """One reading of a process."""

    # It changes with an exec, and is the same inside a container as outside.
    identity: str
    name: str
    parent: int
    is_fork: bool  # it still runs its parent's program
    own: int  # resident or swapped out, and no file's
    peak: int  # the most that `own` has been, as far as the kernel's high-water mark shows


def pages_of(pid: int | None = None) -> Pages | None:
    """Read a process, by default this one. Return None once it has ended."""
    if not HAS_PROC:
        return _by_psutil(pid or os.getpid())
    with suppress(OSError):
        before, _, after = read_file(f"/proc/{pid or 'self'}/stat").rpartition(b") ")
        # Read second, since a process that is ending loses its stack and its pages together.
        status = dict(_FIELD.findall(read_file(f"/proc/{pid or 'self'}/status")))
        if b"VmRSS" not in status:
            return None
        stat = after.split()
        resident, files, swapped, highest = (
            KIB * int(status.get(name, 0)) for name in (b"VmRSS", b"RssFile", b"VmSwap", b"VmHWM")
        )
        own = resident - files + swapped
        number = int(status.get(b"NSpid") or before.split()[0])
        return Pages(
            identity=f"{number}-{int(stat[_START_TIME])}-{int(stat[_STACK])}",
            name=os.fsdecode(before.partition(b"(")[2]),
            parent=int(stat[_PARENT]),
            is_fork=bool(int(stat[_FLAGS]) & _FORKED_WITHOUT_EXEC),
            own=own,
            peak=max(highest - files, own),
        )
    return None


def own_pages() -> Pages:
    """Read this process."""
    if pages := pages_of():
        return pages
    raise OSError("the kernel tells nothing of this process")


def _by_psutil(pid: int) -> Pages | None:
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        resident = process.memory_info().rss
        return Pages(
            identity=f"{pid}-{process.create_time():.0f}",
            name=process.name(),
            parent=process.ppid(),
            is_fork=False,
            own=resident,
            peak=resident,
        )
    return None


def oom_kills() -> int:
    """Count the processes that the kernel has killed for memory, in our cgroup or the machine."""
    names = ("memory.events", "memory.oom_control")  # in cgroup v2, and in v1
    files = [str(folder / name) for folder in cgroup_folders() for name in names]
    for file in (*files, "/proc/vmstat"):
        with suppress(OSError):
            if match := _OOM_KILLS.search(read_file(file)):
                return int(match[1])
    return 0
