"""This machine, as asv knows it and as its nights are filed."""

import os
import platform
import re
from collections.abc import Mapping

from .._base.errors import UsageError
from .._base.units import GIB
from .._records.environment import machine_environment


def machine_name(given: str | None, settings: Mapping[str, str]) -> str:
    """By default its CPU. A host name is private, and in a container it is new every night."""
    if given is not None:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,79}", given, re.ASCII) or given == "asv":
            raise UsageError(f"--machine {given!r}: use up to 80 letters, digits, dots and dashes")
        return given
    cpu = re.sub(r"\((R|TM)\)|@.*", "", machine_environment()["cpu"])
    # asv knows neither, and would draw a TPU's figures, or another size's, in the usual graph.
    device = os.environ.get("PJRT_DEVICE", "CPU")
    parts = [cpu, "" if device == "CPU" else device, *map(" ".join, sorted(settings.items()))]
    words = re.findall(r"[a-z0-9]+", " ".join(parts).lower())
    return "-".join(words)[:200] or "machine"


def machine_facts(name: str) -> dict[str, str]:
    """What `asv machine` notes, but without the kernel's release, which would split each graph."""
    facts = machine_environment()
    return {
        "machine": name,
        "os": platform.system(),
        "arch": platform.machine(),
        "cpu": facts["cpu"],
        "num_cpu": str(facts["cores"]),
        "ram": f"{round(facts['memory_bytes'] / GIB)} GiB",
    }
