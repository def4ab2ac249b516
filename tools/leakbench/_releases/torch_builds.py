"""An interpreter with one release of torch: the user's own, or a venv in leakbench's cache."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from .._base.versions import THIS_PYTHON, Pin
from .._envs.builder import Builder, BuildError, PackageIndex, installed_versions
from .._envs.cache import CachedEnvironment, Say, cache_folder, held
from .._runner.plan import find_python
from .versions import Release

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
class TorchRecipe:
    release: Release
    index: PackageIndex
    backend: str = "cpu"

    @property
    def what(self) -> str:
        return str(self.release)

    @property
    def with_xla(self) -> bool:
        return self.backend == "xla"

    @property
    def environment(self) -> CachedEnvironment:
        parts = [f"torch-{self.release.version}", f"py{THIS_PYTHON}"]
        if self.with_xla:
            parts.append("xla")
        if self.release.wheel:
            parts.append(f"wheel{self.release.digest}")
        if self.index.chosen:
            parts.append(hashlib.sha256(os.fsencode(self.index.label)).hexdigest()[:8])
        return CachedEnvironment(cache_folder() / "-".join(parts))

    def is_whole(self) -> bool:
        """A stamp is not enough: the base Python may have gone, or torch been replaced by hand."""
        return self.environment.read_stamp() is not None and self.is_met_by(
            _torch_of(str(self.environment.python), isolated=True)
        )

    def is_met_by(self, version: str) -> bool:
        return Pin("torch", str(self.release.version)).is_met_by(version)

    def install(self, builder: Builder) -> dict[str, str]:
        index = self.index
        release = self.release.version
        flags = ("--no-compile", "--prefer-binary")
        companions = *flags, *(["--find-links", index.folder] if index.folder else [])
        builder.create()
        if index.url:  # the pip in older Pythons rejects some of the names on torch's own indexes
            builder.install(*flags, "--upgrade", "pip")
        if self.with_xla:  # first, as most releases have none and torch is a long download
            builder.install(*companions, f"torch_xla=={release.major}.{release.minor}.*")
        wanted = str(self.release.wheel or f"torch=={release}")
        builder.install(*flags, "--only-binary=torch", wanted, index=index)
        builder.install(*companions, *COMPANIONS)
        torch = builder.run(builder.python, "-I", "-c", _FIRST_IMPORT).split()[-1]
        if not self.is_met_by(torch):
            raise BuildError(f"its wheel holds torch {torch}")
        return {"torch": torch}


@contextlib.contextmanager
def python_for(recipe: TorchRecipe, say: Say) -> Iterator[str]:
    """The interpreter, which cannot be removed meanwhile. Raises BuildError."""
    if python := _existing_python(recipe):
        yield python
        return
    with held(recipe, say):
        python = str(recipe.environment.python)
        if not recipe.is_met_by(found := _torch_of(python)):
            raise BuildError(f"torch {found} on PYTHONPATH hides it")
        yield python


def _existing_python(recipe: TorchRecipe) -> str | None:
    """Nobody knows which index these came from, so they serve only where none is chosen."""
    if recipe.index.chosen or recipe.release.wheel:
        return None
    for python in dict.fromkeys((sys.executable, find_python("xla", "torch"))):
        has = installed_versions(python, "torch", "torch_xla")
        if not recipe.is_met_by(has.get("torch", "")):
            continue
        if recipe.backend == "cuda" and has["torch"].endswith("+cpu"):
            continue
        if not recipe.with_xla or "torch_xla" in has:
            return python
    return None


def _torch_of(python: str, *, isolated: bool = False) -> str:
    return installed_versions(python, "torch", isolated=isolated).get("torch", "")
