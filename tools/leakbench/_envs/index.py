"""Where packages come from."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from .._base.errors import UsageError

_URL = re.compile(r"(https?://[^/\s]+|file://)(/.*)?", re.IGNORECASE)


@dataclass(frozen=True)
class PackageIndex:
    """A package index, a folder of wheels, or with neither, whatever pip is set up to use."""

    url: str = ""
    folder: str = ""

    @property
    def chosen(self) -> bool:
        return bool(self.url or self.folder)

    @property
    def label(self) -> str:
        """Safe to store and to show: an index's URL may carry a password or a token."""
        return self.folder or without_secrets(self.url) or "pip's default index"

    @property
    def pip_arguments(self) -> list[str]:
        return ["--no-index", "--find-links", Path(self.folder).as_uri()] if self.folder else []

    @property
    def pip_variables(self) -> dict[str, str]:
        """pip takes the best match from all of its sources, so a chosen one must be alone."""
        variables: dict[str, str] = {}
        if self.chosen:  # an empty value would count as unset, and let pip.conf's through
            variables |= {"PIP_EXTRA_INDEX_URL": " ", "PIP_FIND_LINKS": " "}
        if self.url:  # not as an argument, where other users could read a password
            variables |= {"PIP_INDEX_URL": self.url, "PIP_NO_INDEX": "0"}
        return variables


DEFAULT_INDEX = PackageIndex()


def parse_index(text: str | None) -> PackageIndex:
    if text is None:
        return DEFAULT_INDEX
    if _URL.fullmatch(text):
        return PackageIndex(url=text.rstrip("/"))
    folder = Path(os.path.expanduser(text))  # noqa: PTH111 - Path's own raises on an unknown user
    if text and folder.is_dir():
        return PackageIndex(folder=str(folder.resolve()))
    raise UsageError(
        f"--index-url needs a URL or a folder of wheels, not {without_secrets(text)!r}"
    )


def without_secrets(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@|\?\S*", "", text)
