"""What holds memory at one moment, as when an allocation has just failed."""

from collections import Counter
from collections.abc import Iterable
from types import FrameType

from . import paths
from .budget import Budget
from .buffers import torch_overrides_off
from .collector import collector_paused
from .holder import Holding
from .roots import failure_roots
from .walk import Walk

_MAX_HOLDINGS = 10
# Beside the largest on its device, a holding with less than this share is a distraction.
_MIN_SHARE = 0.01
# A holding is named further inwards for as long as one part has this share of it.
_BULK = 0.9
_HOST = "cpu"


def largest_holdings(frames: Iterable[FrameType]) -> list[Holding]:
    """What the user's names and these frames hold, largest first, and each byte once.

    A graph is named apart from its variable, since it has another cure.
    """
    with collector_paused(), torch_overrides_off():
        walk = Walk(Budget(is_first=False))
        try:
            failing = list(frames)
            # Or the variable that holds the error would be named for all that they hold.
            walk.seen.update((id(frame), frame) for frame in failing)
            users, libraries = failure_roots(failing)
            walk.explore((name, [value]) for name, value in users.items())
            walk.explore((name, [value]) for name, value in libraries.items())
        finally:
            walk.seen.clear()
        sizes: dict[str, Counter[str]] = {_HOST: Counter()}
        for path, usage in walk.usage.items():
            whole = walk.estimate(path)
            sizes[_HOST][path] += whole.bytes
            for device, size in walk.buffers.device_bytes.get(id(usage), {}).items():
                size = size * whole.data_bytes // usage.data_bytes if size else 0
                sizes.setdefault(device, Counter())[path] += size
                sizes[_HOST][path] -= size
    found = [it for device, by_path in sizes.items() for it in _holdings(by_path, device)]
    return sorted(found, key=lambda it: (-it.bytes, it.path))


def _holdings(by_path: Counter[str], device: str) -> list[Holding]:
    groups: dict[tuple[str, bool], Counter[str]] = {}
    for path, size in (+by_path).items():
        totals = groups.setdefault((paths.steps(path)[0], paths.GRAPH in path), Counter())
        totals.update(dict.fromkeys(paths.lineage(path), size))
    found = []
    for (_, is_graph), totals in groups.items():
        whole = max(totals.values())
        path = max((it for it, size in totals.items() if size >= _BULK * whole), key=len)
        suffix = paths.GRAPH if is_graph and paths.GRAPH not in path else ""
        found.append(Holding(paths.display(path) + suffix, whole, device))
    found.sort(key=lambda it: -it.bytes)
    return [it for it in found[:_MAX_HOLDINGS] if it.bytes >= _MIN_SHARE * found[0].bytes]
