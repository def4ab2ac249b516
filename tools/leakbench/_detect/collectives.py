"""torch.distributed's flight recorder: a ring of the latest collectives, slow to fill."""

import contextlib
import os
import sys

from .._base.units import KIB

# An entry takes about 1.6 KB on gloo, and more the deeper the stack that it notes.
ENTRY_BYTES = 2.5 * KIB


def _groups() -> list[object]:
    world = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
    return list(getattr(world, "pg_map", ()))


def are_recorded() -> bool:
    return bool(_groups())


def _capacity() -> int:
    for name in ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"):
        with contextlib.suppress(KeyError, ValueError):
            return int(os.environ[name])
    return 2000


def recorded() -> int:
    """How many entries the ring holds."""
    total = 0
    for group in _groups():
        with contextlib.suppress(AttributeError, RuntimeError):  # not every backend counts
            total += group._get_sequence_number_for_group()  # type: ignore[attr-defined]
    return min(total, _capacity())
