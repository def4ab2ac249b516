"""--torch, --package and --index-url, checked together."""

from collections.abc import Sequence

from .._base.errors import UsageError
from .._envs.index import PackageIndex, parse_index
from .._releases.versions import Release, resolve, split_package
from .._runner.interpreters import check_python


def named_releases(
    torch: Sequence[str], packages: Sequence[str], python: str | None, index_url: str | None
) -> tuple[str, list[str]]:
    """The one package, and its releases or ranges as they were typed."""
    given = [*(("torch", text) for text in torch), *map(split_package, packages)]
    names = list(dict.fromkeys(name for name, _ in given))
    if len(names) > 1:
        raise UsageError(
            f"releases of one package are compared at a time, not of {' and '.join(names)}: "
            "pin the others in the scenario's needs, or choose an interpreter with --python"
        )
    if names == ["torch"] and python:
        raise UsageError("--torch and --python each choose the interpreter: give one of them")
    if index_url is not None and not given:
        raise UsageError(
            "--index-url says where releases come from: give a release with --torch or --package"
        )
    return "".join(names), [text for _, text in given]


def chosen_releases(
    torch: Sequence[str], packages: Sequence[str], python: str | None, index_url: str | None
) -> tuple[list[Release], PackageIndex]:
    package, texts = named_releases(torch, packages, python, index_url)
    index, python = parse_index(index_url), python and check_python(python)
    return list(dict.fromkeys(resolve(package, text, index, python) for text in texts)), index
