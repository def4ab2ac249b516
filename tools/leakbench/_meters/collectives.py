"""torch.distributed's flight recorder: a ring of the latest collectives, slow to fill."""

import os
import sys

from .._base.interrupts import suppress
from .errors import UnreadableError

_RECORDER_ENTRIES = 2000


def distributed_has_started() -> bool:
    ask = getattr(sys.modules.get("torch.distributed"), "is_initialized", None)
    return bool(ask and ask())


def _recorder_capacity() -> int:
    for name in ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"):
        with suppress(KeyError, ValueError):
            return int(os.environ[name])
    return _RECORDER_ENTRIES


def recorded_collectives() -> int:
    """The entries in torch.distributed's flight recorder, a ring that is slow to fill."""
    total = 0
    try:
        for group in list(sys.modules["torch.distributed.distributed_c10d"]._world.pg_map):
            with suppress(RuntimeError):  # a backend that records nothing
                total += group._get_sequence_number_for_group()
    except AttributeError:
        raise UnreadableError(
            "this torch does not count them, so its flight recorder may look like a leak until "
            "it is full; TORCH_FR_BUFFER_SIZE=0 turns it off"
        ) from None
    return min(total, _recorder_capacity())
