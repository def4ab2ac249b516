"""Releases as people type them, and as an index offers them."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from .._base.errors import UsageError
from .._base.units import MIB
from .._base.versions import NAME, normal_name
from .._envs.builder import (
    BuildError,
    PackageIndex,
    installed_versions,
    offered_versions,
    without_secrets,
)

LATEST = "latest"
MAX_LENGTH = 64  # a release becomes part of a folder's name


@dataclass(frozen=True)
class Release:
    package: str
    version: Version
    wheel: Path | None = None  # the file to install, where one was given
    digest: str = ""  # of that file: two nights' builds may have the same name

    noun: ClassVar[str] = "release"

    @property
    def short(self) -> str:
        return f"{self.version} (wheel {self.digest})" if self.wheel else str(self.version)

    def __str__(self) -> str:
        return f"{self.package} {self.short}"


def split_package(text: str) -> tuple[str, str]:
    """What --package was given: the name, and its release or range."""
    if not (match := re.fullmatch(rf"\s*({NAME})\s*==?(.+)", text)):
        raise UsageError("--package needs NAME==RELEASE, such as tensordict==0.6.2")
    return normal_name(match[1]), match[2].strip()


def flag_for(package: str) -> str:
    return "--torch" if package == "torch" else "--package"


def parse_release(text: str, package: str = "torch") -> Version:
    """`2.9` is 2.9.0, as it is to pip, and the two share an environment."""
    try:
        if len(text) > MAX_LENGTH:
            raise InvalidVersion
        version = Version(text)
    except InvalidVersion:
        hint = "; a range is for `leakbench bisect`" if ".." in text else ""
        raise UsageError(
            f"{flag_for(package)} needs a release such as 2.9.0, or {LATEST}, "
            f"not {text[:MAX_LENGTH]!r}{hint}"
        ) from None
    base = version.base_version
    return Version(base + ".0" * (3 - len(version.release)) + str(version).removeprefix(base))


def split_range(text: str, package: str = "torch") -> tuple[str, str]:
    ends = [end.strip() for end in text.split("..")]
    if len(ends) != 2 or not all(ends):
        raise UsageError(
            f"{flag_for(package)} needs a range such as 2.9.0..2.13.0, not {text[:MAX_LENGTH]!r}"
        )
    return ends[0], ends[1]


@functools.cache
def offered(package: str, index: PackageIndex, python: str | None = None) -> list[Version]:
    """Those with a wheel for that interpreter, or this one, each once whatever its builds."""
    version = installed_versions(python).get("python") if python else None
    flags = [f"--python-version={version.rstrip('t')}"] if version else []
    try:
        texts = offered_versions(package, index, "--pre", *flags)
    except BuildError as error:
        raise UsageError(f"cannot list {package}'s releases on {index.label}: {error}") from None
    found = set()
    for text in texts:
        with contextlib.suppress(InvalidVersion):
            found.add(Version(Version(text).public))
    if not found:
        raise UsageError(f"pip lists no release of {package} on {index.label}")
    return sorted(found)


def resolve(package: str, text: str, index: PackageIndex, python: str | None = None) -> Release:
    if package == "torch" and text.endswith(".whl"):
        return _from_wheel(Path(text))
    if text == LATEST:
        return Release(package, newest(offered(package, index, python)))
    return Release(package, parse_release(text, package))


def _from_wheel(path: Path) -> Release:
    if not path.is_file():
        raise UsageError(f"--torch {without_secrets(str(path))}: no such file")
    try:
        name, version, *_ = parse_wheel_filename(path.name)
    except (InvalidWheelFilename, InvalidVersion):
        raise UsageError(f"--torch {path}: pip needs the name that the build gave it") from None
    if name != "torch":
        raise UsageError(f"--torch {path}: this is a wheel of {name}")
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(MIB):
            digest.update(block)
    return Release("torch", version, path.resolve(), digest.hexdigest()[:8])


def newest(offered: Iterable[Version]) -> Version:
    """As pip chooses: a pre-release only where there is nothing else, as on a nightly index."""
    return max(offered, key=lambda version: (not version.is_prerelease, version))


def releases_between(first: Version, last: Version, offered: Iterable[Version]) -> list[Version]:
    """Both ends and all between, oldest first. Pre-releases count if an end is one."""
    low, high = Version(first.public), Version(last.public)
    with_pre = first.is_prerelease or last.is_prerelease
    between = [
        version
        for version in offered
        if low < version < high and (with_pre or not version.is_prerelease)
    ]
    return [first, *sorted(between), last]


def releases_in(package: str, text: str, index: PackageIndex, python: str | None) -> list[Release]:
    """Return the releases of a range `A..B` that the index offers, oldest first."""
    if ".whl" in text:
        raise UsageError("to bisect wheels, name their folder with --index-url and give releases")
    ends = [resolve(package, end, index, python).version for end in split_range(text, package)]
    first, last = sorted(ends)
    if first.public == last.public:
        raise UsageError(f"{package} {text}: both ends are {first.public}, and a search needs two")
    versions = offered(package, index, python)
    for end in (first, last):
        if Version(end.public) not in versions:
            raise UsageError(
                f"{index.label} has no {package} {end} for this Python; "
                f"its releases run from {versions[0]} to {versions[-1]}"
            )
    return [Release(package, version) for version in releases_between(first, last, versions)]
