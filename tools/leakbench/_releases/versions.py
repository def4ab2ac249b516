"""Releases as people type them, and as an index offers them."""

import contextlib
import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from .._base.errors import UsageError
from .._base.versions import NAME, normal_name
from .._envs.builder import BuildError, PackageIndex, installed_versions, offered_versions

LATEST = "latest"
MAX_LENGTH = 64  # a release becomes part of a folder's name


class Release(NamedTuple):
    package: str
    version: Version

    def __str__(self) -> str:
        return f"{self.package} {self.version}"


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
    if text == LATEST:
        return Release(package, newest(offered(package, index, python)))
    return Release(package, parse_release(text, package))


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
