"""The folder of built environments, and pinned packages in it.

A venv cannot be moved, so each is built in place, and counts only once its stamp is written.
Whoever builds or removes one holds its lock alone; runs share it.
"""

import contextlib
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Protocol

from .._base.files import try_lock, write_atomically
from .._base.versions import Pin, numbers
from .builder import Builder, BuildError, PackageIndex, installed_versions, without_secrets

Say = Callable[[str], None]

POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Stamp:
    packages: Mapping[str, str]  # the versions of those that were asked for
    index: str
    size_bytes: int


@dataclass(frozen=True)
class CachedEnvironment:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def _stamp_file(self) -> Path:
        return self.folder / "leakbench.json"

    def read_stamp(self) -> Stamp | None:
        try:
            fields = json.loads(self._stamp_file.read_bytes())
            return Stamp(dict(fields["packages"]), str(fields["index"]), int(fields["size_bytes"]))
        except (OSError, ValueError, TypeError, KeyError):
            return None

    def write_stamp(self, stamp: Stamp) -> None:
        write_atomically(self._stamp_file, json.dumps(asdict(stamp)))

    def measure_size(self) -> int:
        size = 0
        for folder, _, names in os.walk(self.folder):
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # a builder may be at work
                    size += Path(folder, name).lstat().st_size
        return size

    def delete(self) -> None:
        """The stamp goes first, so that what an interruption leaves is only half-built."""
        self._stamp_file.unlink(missing_ok=True)
        if self.folder.exists():
            shutil.rmtree(self.folder)

    @contextlib.contextmanager
    def open_lock(self) -> Iterator[int]:
        """The lock file outlives the environment: deleting it would allow two holders."""
        path = self.folder.parent / ".locks" / self.name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+") as file:
            yield file.fileno()

    def state(self) -> str:
        with self.open_lock() as lock:
            if not try_lock(lock, alone=False):
                return "building"
            if self.read_stamp() is None:
                return "half-built"
            return "ready" if self.python.exists() else "broken"

    def remove(self) -> bool:
        """False if it is being built or used."""
        with self.open_lock() as lock:
            if not try_lock(lock, alone=True):
                return False
            self.delete()
            return True


def cache_folder() -> Path:
    """One for all of a user's projects, since a torch takes gigabytes."""
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache") / "leakbench" / "envs"


def cached_environments() -> list[CachedEnvironment]:
    folders = [
        path for path in cache_folder().glob("*-py3.*") if path.is_dir() and not path.is_symlink()
    ]
    return [CachedEnvironment(folder) for folder in sorted(folders)]


class Recipe(Protocol):
    @property
    def what(self) -> str: ...
    @property
    def index(self) -> PackageIndex: ...
    @property
    def environment(self) -> CachedEnvironment: ...
    def is_whole(self) -> bool: ...
    def install(self, builder: Builder) -> dict[str, str]:
        """Fill an empty folder, and give the stamp's packages."""


@contextlib.contextmanager
def held(recipe: Recipe, say: Say | None) -> Iterator[Stamp | None]:
    """The environment is whole, and stays so meanwhile. Raises BuildError.

    Without `say` it is never built, and so may be None.
    """
    environment = recipe.environment
    if say is None and environment.read_stamp() is None:
        yield None
        return
    with contextlib.ExitStack() as stack:
        try:
            is_whole = _lock_whole(recipe, stack.enter_context(environment.open_lock()), say)
        except OSError as error:
            raise BuildError(f"{error.filename or environment.folder}: {error.strerror}") from None
        yield environment.read_stamp() if is_whole else None


def _lock_whole(recipe: Recipe, lock: int, say: Say | None) -> bool:
    built = waited = False
    while not (try_lock(lock, alone=False) and recipe.is_whole()):
        if say is None:
            return False
        if try_lock(lock, alone=True):
            if not recipe.is_whole():  # the lock was let go for a moment
                if built:
                    raise BuildError("its environment was changed just after it was built")
                say(f"Installing {recipe.what} from {recipe.index.label}, into leakbench's cache")
                _build(recipe, lock)
                built = True
            continue
        if not waited:
            say(f"Waiting for another leakbench, which is building {recipe.environment.name}")
            waited = True
        time.sleep(POLL_SECONDS)
    return True


def _build(recipe: Recipe, lock: int) -> None:
    """From nothing. A failure leaves nothing."""
    environment = recipe.environment
    environment.delete()
    # /tmp is often too small for torch's wheels, and here a killed download is found again.
    scratch = environment.folder / "tmp"
    try:
        scratch.mkdir(parents=True)
        packages = recipe.install(Builder(environment.folder, [lock], {"TMPDIR": str(scratch)}))
        shutil.rmtree(scratch)
        os.sync()  # or after a power cut the stamp could vouch for files that were never written
        environment.write_stamp(Stamp(packages, recipe.index.label, environment.measure_size()))
    except BaseException:
        environment.delete()
        raise


# Built for one torch, and so never installed beside another.
_WITH_TORCH = ("torch", "torchvision", "torchaudio")


@dataclass(frozen=True)
class Installed:
    versions: Mapping[str, str]  # of the pinned packages
    folder: str = ""  # empty where the interpreter has them itself


@dataclass(frozen=True)
class PackagesRecipe:
    """A folder that goes on a worker's PYTHONPATH, beside the user's torch.

    It holds all that they depend on but torch's own packages, so every interpreter of one
    Python version can share it: asv's, the user's, and those that --torch builds.
    """

    title: str  # how the folder's name begins: a package, a dash and a number
    requirements: Mapping[str, Sequence[str]]  # as pip takes them, by the package's name
    index: PackageIndex
    python: str
    has: Mapping[str, str]  # the interpreter's own versions

    @property
    def _texts(self) -> list[str]:
        return [text for texts in self.requirements.values() for text in texts]

    @property
    def what(self) -> str:
        return without_secrets(" ".join(self._texts))

    @property
    def environment(self) -> CachedEnvironment:
        source = self.index.label if self.index.chosen else ""
        numpy = numbers(self.has.get("numpy", ""))[:1]  # which decides whether it needs its own
        digest = hashlib.sha256(os.fsencode(f"{self.what} {source} {numpy}")).hexdigest()[:8]
        name = f"{self.title}-py{self.has['python']}-{digest}"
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
        wanted = *self._texts, *(f"{name}=={kept[name]}" for name in _WITH_TORCH)
        builder.install("--no-compile", "--only-binary=:all:", *wanted, index=self.index)
        for declared in self.site_packages.glob("*.dist-info/DECLARED"):
            shutil.rmtree(declared.parent)
        found = installed_versions(builder.python, *self.requirements, isolated=True)
        return {name: found[name] for name in self.requirements}

    def _left_to_the_interpreter(self) -> dict[str, str]:
        """pip replaces NumPy if a package needs another. One that is missing stays so."""
        major, minor, *_ = numbers(self.has["torch"])
        versions = {"torchvision": f"0.{minor + 15}.0", "torchaudio": f"{major}.{minor}.0"}
        versions |= {name: self.has[name] for name in (*_WITH_TORCH, "numpy") if name in self.has}
        return {
            name: version.partition("+")[0]
            for name, version in versions.items()
            if name not in self.requirements
        }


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
    requirements = {pin.name: [str(pin)] for pin in pins}
    recipe = PackagesRecipe(f"{pins[0].name}-{pins[0].version}", requirements, index, python, has)
    with held(recipe, say) as stamp:
        yield Installed(stamp.packages, str(recipe.site_packages)) if stamp else None


@contextlib.contextmanager
def required_packages(
    requirements: Mapping[str, Sequence[str]], python: str, index: PackageIndex, say: Say
) -> Iterator[Installed]:
    """Hold a folder with requirements that the interpreter does not meet. Raises BuildError."""
    if not requirements:
        yield Installed({})
        return
    has = installed_versions(python, *_WITH_TORCH, "numpy")
    if "torch" not in has:
        raise BuildError(f"{python} has no torch")
    for name in _WITH_TORCH:
        if name in requirements:
            own = f"{name} {has[name]}" if name in has else f"no {name}"
            raise BuildError(f"it needs {requirements[name][0]}, and the interpreter has {own}")
    recipe = PackagesRecipe(f"{min(requirements)}-0+required", requirements, index, python, has)
    with held(recipe, say) as stamp:
        assert stamp
        yield Installed(stamp.packages, str(recipe.site_packages))
