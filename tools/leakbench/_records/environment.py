"""A record's environment: the machine, the interpreter and the commit."""

import functools
import importlib.metadata
import json
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

from .._base import __version__
from .._base.git import GitError, git
from .._base.harmless import suppress
from .._base.versions import normal_name
from .._meters.heap import why_malloc_is_blind
from .._meters.process import memory_limit
from .._scenario.catalogue import CHECKOUT
from .privacy import scrub

_ALLOCATOR_SETTING = re.compile(
    r"MALLOC_\w+|TCMALLOC_\w+|MIMALLOC_\w+|GLIBC_TUNABLES|PYTHONMALLOC|PYTORCH_(\w+_)?ALLOC_CONF"
    r"|PYTORCH_NO_(CUDA|HIP)_MEMORY_CACHING|LD_PRELOAD|DYLD_INSERT_LIBRARIES"
)


def machine_environment() -> dict[str, Any]:
    """Every key of an environment. A worker fills in those that are None here."""
    commit, dirty = suite_commit()
    return {
        **dict.fromkeys(("python", "torch", "torch_xla", "cuda", "rocm", "libc", "gpu")),
        "device": None,
        "allocator": allocator_settings(),
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": _cpu_name(),
        "cores": usable_cores(),
        "memory_bytes": memory_limit(),
        "leakbench": __version__,
        "commit": commit,
        "dirty": dirty,
    }


def allocator_settings() -> dict[str, str]:
    """Preloaded libraries go by their file names alone."""
    return {
        name: scrub(re.sub(r"[^\s:]*/", "", value))
        for name, value in sorted(os.environ.items())
        if _ALLOCATOR_SETTING.fullmatch(name) and value
    }


def _cpu_name() -> str:
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.processor() or platform.machine()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def suite_commit() -> tuple[str | None, bool]:
    """The commit of the code that is running, and whether that code has been edited since."""
    if CHECKOUT is None:
        return _installed_commit(), False
    if not (CHECKOUT / ".git").exists():
        return None, False
    try:
        edits = git(CHECKOUT, "status", "--porcelain", "tools", "scenarios")
        return git(CHECKOUT, "rev-parse", "HEAD"), bool(edits)
    except GitError:
        return None, False


@functools.cache
def library_of(file: str) -> dict[str, str]:
    """The name and version of the package that installed a file. torch has a field of its own."""
    match = re.fullmatch(r"(.*/(?:site|dist)-packages)/(?!torch/)(.*)", file)
    with suppress(OSError, ValueError):
        for found in importlib.metadata.distributions(path=[match[1]]) if match else ():
            if match and f"\n{match[2]}," in f"\n{found.read_text('RECORD')}":
                return {normal_name(found.name): found.version}
    return {}


def _installed_commit() -> str | None:
    """asv names the commit that it installed, and pip notes one that came from a git URL."""
    # In a user's own asv suite, the commit is that of their project.
    if os.environ.get("ASV_PROJECT") == "leakbench" and os.environ.get("ASV_COMMIT"):
        return os.environ["ASV_COMMIT"]
    try:
        origin = importlib.metadata.distribution("leakbench").read_text("direct_url.json")
        return str(json.loads(origin or "")["vcs_info"]["commit_id"])
    except (importlib.metadata.PackageNotFoundError, ValueError, KeyError):
        return None


def interpreter_environment() -> dict[str, Any]:
    """The part that only the measured process knows."""
    return {
        "python": platform.python_version(),
        "libc": " ".join(platform.libc_ver()).strip() or sys.platform,
        "heap_meter_blind": why_malloc_is_blind(),
    }
