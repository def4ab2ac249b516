"""Which rank of a distributed job this process is, by what its launcher put in the environment."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

# The variables for a rank's number, for the ranks in all, and for those on this machine.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_SIZE"),  # DeepSpeed, torchrun, or set by hand
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),  # MPICH
    # srun sets the second for its tasks. A batch script has SLURM_PROCID too, and is no rank.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ""),
)
_NO_RANK = (KeyError, IndexError, ValueError)


@dataclass(frozen=True)
class Rank:
    number: int
    on_this_machine: int  # all of them, where the launcher does not say
    launch: str  # the same in all of them, and shaped like the name of a run's folder


def current_rank() -> Rank | None:
    """None for a process that is alone in its job, unless torchrun started it."""
    environ = os.environ
    for number, in_all, here in _LAUNCHERS:
        with contextlib.suppress(*_NO_RANK):
            if number == "RANK" and "LOCAL_WORLD_SIZE" in environ:
                return Rank(int(environ[number]), int(environ["LOCAL_WORLD_SIZE"]), _launch(number))
            if (world_size := int(environ[in_all])) > 1:
                local = int(environ.get(here) or _on_this_node(world_size))
                return Rank(int(environ[number]), local, _launch(number))
    with contextlib.suppress(*_NO_RANK):
        return _lightning_rank()
    return None


def _on_this_node(world_size: int) -> int:
    if world_size != int(os.environ.get("SLURM_STEP_NUM_TASKS", 0)):
        return world_size
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])  # "4(x2),3"
    by_node = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    return by_node[int(os.environ["SLURM_NODEID"])]


def _lightning_rank() -> Rank | None:
    """Lightning sets no RANK, and each machine's first rank starts the others."""
    local, node, world_size = (
        int(os.environ[name]) for name in ("LOCAL_RANK", "NODE_RANK", "WORLD_SIZE")
    )
    import psutil  # only now: importing it takes longer than a quick check

    distributed = sys.modules.get("torch.distributed")
    has_joined = distributed and distributed.is_initialized()
    if world_size < 2 or (node and not has_joined):  # beyond the first machine, only torch knows
        return None
    number = distributed.get_rank() if distributed and has_joined else local
    launch = _launch("LOCAL_RANK") if local else run_name_of(psutil.Process())
    return Rank(number, (number - local) // node if node else world_size, launch)


def _launch(variable: str) -> str:
    """Named after the nearest ancestor that is not this rank's own, as a wrapper script is."""
    import psutil

    launcher = psutil.Process()
    with contextlib.suppress(psutil.Error):  # another user's process is the launcher too
        for launcher in psutil.Process().parents():
            if launcher.environ().get(variable) != os.environ[variable]:
                break
    return run_name_of(launcher)


def run_name_of(launcher: psutil.Process) -> str:
    """A name for a run's folder, on which all that a launcher starts agree without a word."""
    started = datetime.fromtimestamp(launcher.create_time(), timezone.utc)
    return f"{started:%Y%m%dT%H%M%S%f}"[:-3] + f"Z-{launcher.pid:06x}"
