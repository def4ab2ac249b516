"""Torch releases as people type them."""

from collections.abc import Iterable

from packaging.specifiers import Specifier
from packaging.version import InvalidVersion, Version

from .._base.errors import UsageError

LATEST = "latest"
MAX_LENGTH = 64  # a release becomes part of a folder's name


def parse_release(text: str) -> Version:
    """`2.9` is 2.9.0, as it is to pip, and the two share an environment."""
    try:
        if len(text) > MAX_LENGTH:
            raise InvalidVersion
        version = Version(text)
    except InvalidVersion:
        hint = "; a range is for `leakbench bisect`" if ".." in text else ""
        raise UsageError(
            f"--torch needs a release such as 2.9.0, or {LATEST}, not {text[:MAX_LENGTH]!r}{hint}"
        ) from None
    base = version.base_version
    return Version(base + ".0" * (3 - len(version.release)) + str(version).removeprefix(base))


def split_range(text: str) -> tuple[str, str]:
    ends = [end.strip() for end in text.split("..")]
    if len(ends) != 2 or not all(ends):
        raise UsageError(f"--torch needs a range such as 2.9.0..2.13.0, not {text[:MAX_LENGTH]!r}")
    return ends[0], ends[1]


def is_release(installed: str, release: Version) -> bool:
    """2.13.0+cpu is a build of 2.13.0, but not the other way round."""
    try:
        return Specifier(f"=={release}").contains(Version(installed), prereleases=True)
    except InvalidVersion:
        return False


def newest(offered: Iterable[Version]) -> Version:
    """As pip chooses: a pre-release only where there is nothing else, as on a nightly index."""
    return max(offered, key=lambda version: (not version.is_prerelease, version))


def releases_between(first: Version, last: Version, offered: Iterable[Version]) -> list[Version]:
    """Both ends and all between, oldest first. Pre-releases count if an end is one."""
    low, high = Version(first.public), Version(last.public)
    with_pre = first.is_prerelease or last.is_prerelease
    between = [it for it in offered if low < it < high and (with_pre or not it.is_prerelease)]
    return [first, *sorted(between), last]
