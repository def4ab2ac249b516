"""Which rank of a distributed job this process is, by what its launcher put in the environment."""

from __future__ import annotations

import contextlib
import os
import sys
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

# The variables for a rank's number, and for the ranks in all.
_VARIABLES = (
    ("RANK", "WORLD_SIZE"),  # DeepSpeed, torchrun, or set by hand
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),  # MPICH
    # srun sets the second for its tasks. A batch script has SLURM_PROCID too, and is no rank.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_NO_RANK = (KeyError, ValueError)


@dataclass(frozen=True)
class Rank:
    number: int
    variable: str  # that a launcher has set for it, or "" if it starts the other ranks itself

    def launch(self) -> str:
        """Return a name for a run's folder that is the same in all ranks on this machine.

        It is that of the nearest ancestor that is not this rank's own, as a wrapper script is.
        """
        import psutil  # only now: importing it takes longer than a quick check

        launcher = psutil.Process()
        with contextlib.suppress(psutil.Error):  # another user's process is the launcher too
            for launcher in psutil.Process().parents() if self.variable else ():
                if launcher.environ().get(self.variable) != os.environ[self.variable]:
                    break
        return run_name_of(launcher)


def current_rank() -> Rank | None:
    """None for a process that is alone in its job, unless torchrun started it."""
    environ = os.environ
    for number, in_all in _VARIABLES:
        with contextlib.suppress(*_NO_RANK):
            if (number == "RANK" and "LOCAL_WORLD_SIZE" in environ) or int(environ[in_all]) > 1:
                return Rank(int(environ[number]), number)
    with contextlib.suppress(*_NO_RANK):
        return _lightning_rank()
    return None


def _lightning_rank() -> Rank | None:
    """Lightning sets no RANK, and each machine's first rank starts the others."""
    local, node, world_size = (
        int(os.environ[name]) for name in ("LOCAL_RANK", "NODE_RANK", "WORLD_SIZE")
    )
    distributed = sys.modules.get("torch.distributed")
    has_joined = distributed and distributed.is_initialized()
    if world_size < 2 or (node and not has_joined):  # beyond the first machine, only torch knows
        return None
    number = distributed.get_rank() if distributed and has_joined else local
    return Rank(number, "LOCAL_RANK" if local else "")


def run_name_of(launcher: psutil.Process) -> str:
    """A name for a run's folder, on which all that a launcher starts agree without a word."""
    started = datetime.fromtimestamp(launcher.create_time(), timezone.utc)
    return f"{started:%Y%m%dT%H%M%S%f}"[:-3] + f"Z-{launcher.pid:06x}"
