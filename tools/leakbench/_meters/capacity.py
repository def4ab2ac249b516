"""How much host memory this process may have, and how much of that is left."""

import re
import resource
from collections.abc import Iterator
from pathlib import Path

from .._base.interrupts import reraise_if_from_handler, suppress
from . import process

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


def free_memory() -> int:
    """The least that the machine, the cgroups and `ulimit -v` leave."""
    free = [_machine("MemAvailable", "available"), *(limit - used for limit, used in _cgroups())]
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        free.append(address_space - process.mapped_bytes())
    return min(free)


def _machine(field: str, psutil_name: str) -> int:
    with suppress(OSError):
        if match := re.search(rf"{field}: *(\d+)", (_PROC / "meminfo").read_text()):
            return int(match[1]) * 1024
    import psutil  # only here: importing it takes longer than a quick check

    return int(getattr(psutil.virtual_memory(), psutil_name))


def _cgroups() -> Iterator[tuple[int, int]]:
    """The limit and the use of each cgroup that has a limit. File cache can be dropped: no use."""
    for folder in _cgroup_folders():
        for names in _CGROUP_FILES:
            with suppress(OSError, ValueError):  # v2 writes "max" for no limit
                limit, used = (int((folder / name).read_text()) for name in names)
                cached = _FILE_CACHE.findall((folder / "memory.stat").read_text())
                with_children = [it for it in cached if it[0]] or cached  # v1 lists both
                yield limit, used - sum(int(size) for _, size in with_children)


def _cgroup_folders() -> Iterator[Path]:
    try:
        memberships, mounts = (
            (_PROC / "self" / name).read_text(errors="replace").splitlines()
            for name in ("cgroup", "mountinfo")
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
            yield from (mounted_at / it for it in (below, *below.parents))
