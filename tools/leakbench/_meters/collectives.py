"""torch.distributed's flight recorder: a ring of the latest collectives, slow to fill."""

import os
import sys

from .._base.interrupts import suppress
from .._base.units import KIB
from .errors import UnreadableError

# An entry takes about 1.6 KB on gloo, and more the deeper the stack that it notes.
ENTRY_BYTES = 2.5 * KIB
_DEFAULT_ENTRIES = 2000


def has_started() -> bool:
    ask = getattr(sys.modules.get("torch.distributed"), "is_initialized", None)
    return bool(ask and ask())


def _capacity() -> int:
    for name in ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"):
        with suppress(KeyError, ValueError):
            return int(os.environ[name])
    return _DEFAULT_ENTRIES


def recorded() -> int:
    """How many entries the ring holds."""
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
    return min(total, _capacity())
