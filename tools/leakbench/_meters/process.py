"""What the kernel says of a process: the memory that it has and may have, threads, descriptors."""

import ctypes
import mmap
import os
import re
import resource
from collections.abc import Iterator
from pathlib import Path

from .._base.harmless import reraise_if_from_handler, suppress
from .._base.unpatched import time
from .heap import c_function

HAS_PROC = Path("/proc/self/status").exists()
# As /proc/self/maps shows them. A file's mapping is none of these.
_MAPPINGS = {
    "private": re.compile(r"^(\w+)-(\w+) rw-p \w+ 00:00 0\b", re.MULTILINE),
    "shared": re.compile(r"^(\w+)-(\w+) rw-s .* /(?:dev/zero|dev/shm/|memfd:|SYSV)", re.MULTILINE),
    "code": re.compile(r"^(\w+)-(\w+) r.xp \w+ 00:00 0\b", re.MULTILINE),
}
_ANONYMOUS_PSS = re.compile(rb"^Pss_(?:Anon|Shmem): *(\d+)", re.MULTILINE)
_PSS = re.compile(rb"^Pss: *(\d+)", re.MULTILINE)
_SHARED_PSS = re.compile(rb"^Pss_Shmem: *(\d+)", re.MULTILINE)
_PRIVATE_DIRTY = re.compile(rb"^Private_Dirty: *(\d+)", re.MULTILINE)
_MAIN_ARENA = re.compile(rb"^(\w+)-(\w+) .*\[heap\]$", re.MULTILINE)
_LONGEST_WAIT_MILLISECONDS = 250  # for other threads, one of which may never rest
_PRESENT_AND_EXCLUSIVE = 0x81  # the top byte of such a page's entry in pagemap
_MOST_READ = 2**14
_open = c_function("open", ctypes.c_int, ctypes.c_char_p, ctypes.c_int)
_read = c_function("read", ctypes.c_ssize_t, ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)
_close = c_function("close", ctypes.c_int, ctypes.c_int)


def read_file(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, _MOST_READ)
    finally:
        os.close(descriptor)


def _own_status() -> bytes:
    """Read this process's status without releasing the GIL, which a busy thread keeps for 5 ms."""
    descriptor = _open(b"/proc/self/status", os.O_RDONLY | os.O_CLOEXEC)
    if descriptor < 0:
        return read_file("/proc/self/status")  # which raises the error
    try:
        buffer = ctypes.create_string_buffer(_MOST_READ)
        return ctypes.string_at(buffer, max(_read(descriptor, buffer, _MOST_READ), 0))
    finally:
        _close(descriptor)


def _status(*fields: bytes, pid: int | str = "self") -> int:
    """The sum of these fields. A zombie has none, and holds nothing."""
    text = _own_status() if pid == "self" else read_file(f"/proc/{pid}/status")
    parts = (text.partition(b"\n" + field + b":")[2] for field in fields)
    return sum(int(part.split(None, 1)[0]) for part in parts if part)


def resident_bytes() -> int:
    if HAS_PROC:
        return _status(b"VmRSS") * 1024
    import psutil

    return int(psutil.Process().memory_info().rss)


def anonymous_bytes() -> int:
    """Resident pages that are neither a file's nor shared."""
    return _status(b"RssAnon") * 1024 if HAS_PROC else resident_bytes()


def mapped_bytes() -> int:
    """The size of this process's address space."""
    if HAS_PROC:
        return _status(b"VmSize") * 1024
    import psutil

    return int(psutil.Process().memory_info().vms)


def anonymous_mappings(kind: str) -> list[range]:
    """Return the address ranges that are mapped as "private", as "shared" or as "code"."""
    maps = ""
    with suppress(OSError):
        maps = Path("/proc/self/maps").read_text(errors="replace")
    return [range(int(start, 16), int(end, 16)) for start, end in _MAPPINGS[kind].findall(maps)]


def shared_bytes() -> int:
    """Resident shared memory, which malloc knows nothing of. Linux only."""
    return _status(b"RssShmem") * 1024


def reset_resident_peak() -> bool:
    """Restart the kernel's high-water mark, and say whether that is possible here."""
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError as error:
        reraise_if_from_handler(error)
        return False
    return resident_peak_bytes() > 0


def resident_peak_bytes() -> int:
    return _status(b"VmHWM") * 1024


def thread_count() -> int:
    if HAS_PROC:
        return _status(b"Threads")
    import psutil

    return int(psutil.Process().num_threads())


def thread_ids() -> set[str]:
    """Linux only."""
    return set(os.listdir("/proc/self/task")) if HAS_PROC else set()  # noqa: PTH208


def wait_for_other_threads() -> None:
    """Let a runtime's threads finish: they free a job's buffers after reporting that it is done."""
    for _ in range(_LONGEST_WAIT_MILLISECONDS):
        time.sleep(0.001)  # which also lets them have the GIL
        if _running_threads() <= 1:
            return


def _running_threads() -> int:
    """Count the threads that run or wait for a core, this one included. Linux only."""
    count = 0
    for thread in thread_ids():
        with suppress(OSError):  # it has just ended
            count += (
                read_file(f"/proc/self/task/{thread}/stat").rpartition(b") ")[2].startswith(b"R")
            )
    return count


def descriptor_count() -> int:
    """Count the open descriptors. From Linux 6.2 that is their folder's size, which is quick."""
    if HAS_PROC and (count := os.stat("/proc/self/fd").st_size):  # noqa: PTH116
        return count
    return len(os.listdir("/proc/self/fd" if HAS_PROC else "/dev/fd"))  # noqa: PTH208


def is_running(pid: int) -> bool:
    """False also of one that has ended, and that its parent has not yet waited for."""
    with suppress(OSError):
        if HAS_PROC:
            return _status(b"VmSize", pid=pid) > 0
        os.kill(pid, 0)
        return True
    return False


def children() -> list[int]:
    """Every process below this one. Most have none, and one system call tells that."""
    try:
        if HAS_PROC:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # which reaps none
    except ChildProcessError:
        return []
    return descendants(os.getpid())


def descendants(pid: int) -> list[int]:
    """Every process below `pid`, or none once it has gone."""
    if not Path(f"/proc/self/task/{os.getpid()}/children").exists():
        import psutil

        try:
            return [child.pid for child in psutil.Process(pid).children(recursive=True)]
        except psutil.Error:
            return []
    children: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
            with suppress(OSError):
                children += map(int, read_file(f"/proc/{pid}/task/{thread}/children").split())
    return children + [below for child in children for below in descendants(child)]


def tree_bytes(pid: int | None = None) -> int:
    """Anonymous and shared memory of a process and all below it, each page counted once.

    Summed RSS counts a shared page once for each process. Mapped files are left out, because
    their share changes whenever any other program on the machine imports torch.
    """
    pid = pid or os.getpid()
    below = descendants(pid)
    return sum(_share_of(member, alone=not below) for member in (pid, *below))


def private_bytes(pid: int) -> int:
    """The pages that a child process has written for itself.

    The resident set would miss a leak into free space that was inherited with the heap.
    """
    try:
        rollup = read_file(f"/proc/{pid}/smaps_rollup")
        shared = _status(b"RssShmem", pid=pid)
    except OSError as error:
        reraise_if_from_handler(error)
        return _share_of(pid, alone=False)
    private, share = (
        sum(map(int, pattern.findall(rollup))) for pattern in (_PRIVATE_DIRTY, _SHARED_PSS)
    )
    # A batch on its way is shared memory that only the worker maps, which Linux calls private.
    # Such a page counts whole towards PSS, and one that another process maps at most half.
    return (private - max(2 * share - shared, 0)) * 1024


def private_heap_bytes(pid: int) -> int:
    """Those of its own pages that lie in glibc's main arena. 0 where the kernel does not say."""
    with suppress(OSError):
        maps = Path(f"/proc/{pid}/maps").read_bytes()
        with Path(f"/proc/{pid}/pagemap").open("rb", buffering=0) as pagemap:
            count = 0
            for addresses in _MAIN_ARENA.findall(maps):
                first, end = (int(address, 16) // mmap.PAGESIZE for address in addresses)
                entries = os.pread(pagemap.fileno(), 8 * (end - first), 8 * first)
                count += entries[7::8].count(_PRESENT_AND_EXCLUSIVE)
            return count * mmap.PAGESIZE
    return 0


def _share_of(pid: int, alone: bool) -> int:
    if not HAS_PROC:
        return _unique_bytes(pid)
    try:
        if alone:  # the same figure as PSS, without the walk over every page
            return _status(b"RssAnon", b"RssShmem", pid=pid) * 1024
        rollup = read_file(f"/proc/{pid}/smaps_rollup")
    except ProcessLookupError:  # it has ended, and its parent has not yet been told
        return 0
    except OSError as error:
        reraise_if_from_handler(error)
        return _unique_bytes(pid) if Path(f"/proc/{pid}").exists() else 0
    return sum(map(int, _ANONYMOUS_PSS.findall(rollup) or _PSS.findall(rollup))) * 1024


def _unique_bytes(pid: int) -> int:
    import psutil

    try:
        try:
            memory = psutil.Process(pid).memory_full_info()
            return int(getattr(memory, "pss", memory.uss))
        except psutil.AccessDenied:
            return int(psutil.Process(pid).memory_info().rss)
    except psutil.NoSuchProcess:
        return 0


_PROC = Path("/proc")
# The limit and the use, in cgroup v2 and in v1.
_CGROUP_FILES = (
    ("memory.max", "memory.current"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes"),
)
_FILE_CACHE = re.compile(r"^(total_)?(?:in)?active_file (\d+)", re.MULTILINE)


def memory_limit() -> int:
    """The machine's memory, or the lowest limit on this process's cgroup and its ancestors."""
    return min([_machine("MemTotal", "total"), *(limit for limit, _ in _cgroups())])


def free_memory(pid: int | None = None) -> int:
    """Return the least that the machine, the cgroups and our own `ulimit -v` leave a process."""
    free = [_machine("MemAvailable", "available"), *(limit - used for limit, used in _cgroups(pid))]
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY and pid is None:
        free.append(address_space - mapped_bytes())
    return min(free)


def _machine(field: str, psutil_name: str) -> int:
    with suppress(OSError):
        if match := re.search(rf"{field}: *(\d+)", (_PROC / "meminfo").read_text()):
            return int(match[1]) * 1024
    import psutil  # only here: importing it takes longer than a quick check

    return int(getattr(psutil.virtual_memory(), psutil_name))


def _cgroups(pid: int | None = None) -> Iterator[tuple[int, int]]:
    """The limit and the use of each cgroup that has a limit. File cache can be dropped: no use."""
    for folder in cgroup_folders(pid):
        for limit_file, use_file in _CGROUP_FILES:
            with suppress(OSError):
                path = folder / limit_file
                # v2 writes "max" for no limit.
                if not path.exists() or not (limit := path.read_text().strip()).isdigit():
                    continue
                used = int((folder / use_file).read_text())
                cached = _FILE_CACHE.findall((folder / "memory.stat").read_text())
                with_children = [entry for entry in cached if entry[0]] or cached  # v1 lists both
                yield int(limit), used - sum(int(size) for _, size in with_children)


def cgroup_folders(pid: int | None = None) -> Iterator[Path]:
    """Yield the folder of a process's cgroup for memory, and then those of its ancestors."""
    try:
        memberships, mounts = (
            (_PROC / name).read_text(errors="replace").splitlines()
            for name in (f"{pid or 'self'}/cgroup", "self/mountinfo")
        )
    except OSError as error:
        reraise_if_from_handler(error)
        return
    own = {}  # by the type of file system
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if not controllers or "memory" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(path)
    for mount in map(str.split, mounts):
        root, mounted_at, kind, options = mount[3], mount[4], mount[-3], mount[-1]
        if kind in own and (kind == "cgroup2" or "memory" in options.split(",")):
            # A container may have only its own part of the tree mounted.
            below = own[kind].relative_to(root) if own[kind].is_relative_to(root) else Path()
            yield from (mounted_at / path for path in (below, *below.parents))
