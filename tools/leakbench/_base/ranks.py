"""Which rank of a distributed job this process is, by what its launcher put in the environment."""

import contextlib
import os
import re
from dataclasses import dataclass
from datetime import datetime, timezone


@dataclass(frozen=True)
class Rank:
    number: int
    on_this_machine: int  # all of them, where the launcher does not say
    launch: str  # the same in all of them, and shaped like the name of a run's folder


def current_rank() -> Rank | None:
    """Under torchrun, srun, mpirun, or plain RANK and WORLD_SIZE."""
    for variable in ("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"):
        with contextlib.suppress(KeyError, IndexError, ValueError):
            number = int(os.environ[variable])
            if local := _on_this_machine(variable):
                return Rank(number, local, _launch(variable))
    return None


def _on_this_machine(variable: str) -> int:
    """0 for a process that is alone in its job, unless torchrun started it."""
    environ = os.environ
    if variable == "OMPI_COMM_WORLD_RANK":
        world, local = environ["OMPI_COMM_WORLD_SIZE"], environ["OMPI_COMM_WORLD_LOCAL_SIZE"]
        return int(local) if int(world) > 1 else 0
    if variable == "RANK" and "LOCAL_WORLD_SIZE" in environ:
        return int(environ["LOCAL_WORLD_SIZE"])
    # srun sets this for its tasks. A batch script has SLURM_PROCID too, and is no rank.
    tasks = int(environ.get("SLURM_STEP_NUM_TASKS", 0))
    world_size = int(environ["WORLD_SIZE"]) if variable == "RANK" else tasks
    if world_size < 2:
        return 0
    if world_size != tasks:
        return world_size
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environ["SLURM_STEP_TASKS_PER_NODE"])  # "4(x2),3"
    by_node = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    return by_node[int(environ["SLURM_NODEID"])]


def _launch(variable: str) -> str:
    """Named after the nearest ancestor that is not this rank's own, as a wrapper script is."""
    import psutil

    launcher = psutil.Process()
    with contextlib.suppress(psutil.Error):  # another user's process is the launcher too
        for launcher in psutil.Process().parents():
            if launcher.environ().get(variable) != os.environ[variable]:
                break
    started = datetime.fromtimestamp(launcher.create_time(), timezone.utc)
    return f"{started:%Y%m%dT%H%M%S}000Z-{launcher.pid:06x}"
