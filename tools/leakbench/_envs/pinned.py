"""Pinned packages, in a folder that goes on a worker's PYTHONPATH beside the user's torch.

The folder holds all that they depend on but torch's own packages, so every interpreter of one
Python version can share it: asv's, the user's, and those that --torch builds.
"""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._base.pins import Pin, pins_text
from .._base.wheels import numbers
from .builder import Builder, BuildError, installed_versions
from .cache import CachedEnvironment, Say, cache_folder, held
from .index import PackageIndex

# Built for one torch, and so never installed beside another.
_WITH_TORCH = ("torch", "torchvision", "torchaudio")


@dataclass(frozen=True)
class Installed:
    versions: Mapping[str, str]  # of the pinned packages
    folder: str = ""  # empty where the interpreter has them itself


@dataclass(frozen=True)
class PinnedRecipe:
    pins: Sequence[Pin]
    index: PackageIndex
    python: str
    has: Mapping[str, str]  # the interpreter's own versions

    @property
    def what(self) -> str:
        return pins_text(self.pins)

    @property
    def environment(self) -> CachedEnvironment:
        first, source = self.pins[0], self.index.label if self.index.chosen else ""
        numpy = numbers(self.has.get("numpy", ""))[:1]  # which decides whether it needs its own
        digest = hashlib.sha256(os.fsencode(f"{self.what} {source} {numpy}")).hexdigest()[:8]
        name = f"{first.name}-{first.version}-py{self.has['python']}-{digest}"
        return CachedEnvironment(cache_folder() / name)

    @property
    def site_packages(self) -> Path:
        return self.environment.folder / "lib" / f"python{self.has['python']}" / "site-packages"

    def is_whole(self) -> bool:
        return self.environment.read_stamp() is not None and self.site_packages.is_dir()

    def install(self, builder: Builder) -> dict[str, str]:
        builder.create(self.python, with_pip=False)
        kept = self._left_to_the_interpreter()
        for name, version in kept.items():
            _declare_installed(self.site_packages, name, version)
        # Naming torch makes a package that wants another an error, and not a download of gigabytes.
        wanted = *map(str, self.pins), *(f"{it}=={kept[it]}" for it in _WITH_TORCH)
        builder.install("--no-compile", "--only-binary=:all:", *wanted, index=self.index)
        for declared in self.site_packages.glob("*.dist-info/DECLARED"):
            shutil.rmtree(declared.parent)
        found = installed_versions(builder.python, *(it.name for it in self.pins), isolated=True)
        return {it.name: found[it.name] for it in self.pins}

    def _left_to_the_interpreter(self) -> dict[str, str]:
        """pip replaces NumPy if a package needs another. One that is missing stays so."""
        major, minor, *_ = numbers(self.has["torch"])
        versions = {"torchvision": f"0.{minor + 15}.0", "torchaudio": f"{major}.{minor}.0"}
        versions |= {it: self.has[it] for it in (*_WITH_TORCH, "numpy") if it in self.has}
        own = {pin.name for pin in self.pins}
        return {name: it.partition("+")[0] for name, it in versions.items() if name not in own}


def _declare_installed(site_packages: Path, name: str, version: str) -> None:
    """pip has no way to leave a dependency out, so it is shown one that is there."""
    info = site_packages / f"{name}-{version}.dist-info"
    info.mkdir()
    files = {"METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"}
    files |= {"DECLARED": "", "RECORD": ""}
    files["RECORD"] = "".join(f"{info.name}/{file},,\n" for file in files)
    for file, text in files.items():
        (info / file).write_text(text)


@contextlib.contextmanager
def pinned_packages(
    pins: Sequence[Pin], python: str, index: PackageIndex, say: Say | None
) -> Iterator[Installed | None]:
    """They cannot be removed meanwhile. Without `say` nothing is installed. Raises BuildError."""
    has = installed_versions(python, *_WITH_TORCH, "numpy", *(pin.name for pin in pins))
    if not index.chosen and all(pin.is_met_by(has.get(pin.name, "")) for pin in pins):
        yield Installed({pin.name: has[pin.name] for pin in pins})
        return
    if "torch" not in has:
        raise BuildError(f"{python} has no torch")
    if tied := [pin.name for pin in pins if pin.name in _WITH_TORCH]:
        raise BuildError(f"{tied[0]} cannot go beside another torch: give a --python that has it")
    recipe = PinnedRecipe(pins, index, python, has)
    with held(recipe, say) as stamp:
        yield Installed(stamp.packages, str(recipe.site_packages)) if stamp else None
