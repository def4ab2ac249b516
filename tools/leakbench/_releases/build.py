"""Building the environment for one release."""

import hashlib
import os
import shutil
import sys
from dataclasses import dataclass

from packaging.version import Version

from .cache import PREFIX, CachedEnvironment, Stamp, cache_folder
from .commands import BuildError, run_command
from .index import PackageIndex, pip_command
from .versions import is_release

# The worker needs psutil and most scenarios numpy, and an index of torch's need have neither.
COMPANIONS = ("numpy", "psutil")
# Compiling all of torch to bytecode is slow, and a worker loads only this much of it.
_FIRST_IMPORT = """
import contextlib, torch
with contextlib.suppress(ImportError):
    import torch._dynamo
print("\\n" + torch.__version__)
"""


@dataclass(frozen=True)
class Recipe:
    release: Version
    index: PackageIndex
    backend: str = "cpu"

    @property
    def with_xla(self) -> bool:
        return self.backend == "xla"

    @property
    def environment(self) -> CachedEnvironment:
        parts = [f"{PREFIX}{self.release}", "py{}.{}".format(*sys.version_info)]
        if self.with_xla:
            parts.append("xla")
        if self.index.chosen:
            parts.append(hashlib.sha256(os.fsencode(self.index.label)).hexdigest()[:8])
        return CachedEnvironment(cache_folder() / "-".join(parts))


def build(recipe: Recipe, lock: int) -> None:
    """Build from nothing, under the environment's lock. A failure leaves nothing."""
    environment = recipe.environment
    environment.delete()
    try:
        torch = _install(recipe, lock)
        if not is_release(torch, recipe.release):
            raise BuildError(f"its wheel holds torch {torch}")
        os.sync()  # or after a power cut the stamp could vouch for files that were never written
        environment.write_stamp(Stamp(torch, recipe.index.label, environment.measure_size()))
    except BaseException:
        environment.delete()
        raise


def _install(recipe: Recipe, lock: int) -> str:
    """The version of torch that the new environment imports."""
    environment, index, release = recipe.environment, recipe.index, recipe.release
    # /tmp is often too small for torch's wheels, and here a killed download is found again.
    scratch = environment.folder / "tmp"
    scratch.mkdir(parents=True)

    def run(*command: str, environ: dict[str, str] | None = None) -> str:
        own = {"TMPDIR": str(scratch), "PIP_USER": "0"}
        return run_command(command, {**(environ or os.environ), **own}, holding=[lock])

    run(sys.executable, "-I", "-m", "venv", str(environment.folder))
    install = [*pip_command(environment.python), "install", "--no-compile", "--prefer-binary"]
    companions = [*install, *(["--find-links", index.folder] if index.folder else [])]
    if index.url:  # the pip in older Pythons rejects some of the names on torch's own indexes
        run(*install, "--upgrade", "pip")
    if recipe.with_xla:  # first, as most releases have none and torch is a long download
        run(*companions, f"torch_xla=={release.major}.{release.minor}.*")
    torch = ["--only-binary=torch", *index.pip_arguments, f"torch=={release}"]
    run(*install, *torch, environ=index.pip_environ)
    run(*companions, *COMPANIONS)
    version = run(str(environment.python), "-I", "-c", _FIRST_IMPORT).split()[-1]
    shutil.rmtree(scratch)
    return version
