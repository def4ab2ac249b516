"""`leakbench envs`"""

import json
import re
from typing import Annotated, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument, Option, Typer

from .._base.errors import UsageError, unknown
from .._base.text import plain
from .._base.units import format_bytes
from .._base.versions import normal_name
from .._envs.cache import CachedEnvironment, cache_folder, cached_environments
from . import flags

envs_command = Typer(rich_markup_mode=None)

Names = Annotated[
    list[str] | None,
    Argument(
        metavar="[NAME|PACKAGE|RELEASE]...",
        help="An environment's name, or how it begins: a package, NAME==RELEASE, or a release "
        "of torch.",
        show_default=False,
    ),
]


@envs_command.callback()
def _about() -> None:
    """List or remove the releases that leakbench has installed.

    Example: leakbench envs list
    """


@envs_command.command("list")
def list_environments(as_json: flags.Json = False) -> None:
    """List the cached environments.

    Example: leakbench envs list
    """
    entries = [_entry(environment) for environment in cached_environments()]
    if as_json:
        print(json.dumps(entries, indent=1))
        return
    if not entries:
        print(plain(f"No environments in {cache_folder()}"))
        return
    table = Table(box=None, pad_edge=False)
    for title in ("name", "state", "size", "from"):
        table.add_column(title, overflow="fold", justify="right" if title == "size" else "left")
    table.columns[0].no_wrap = True  # names get copied
    for entry in entries:
        cells = entry["name"], entry["state"], format_bytes(entry["size_bytes"]), entry["index"]
        table.add_row(*(Text(plain(cell or "")) for cell in cells))
    Console().print(table)
    print(
        plain(f"{format_bytes(sum(entry['size_bytes'] for entry in entries))} in {cache_folder()}")
    )


def _entry(environment: CachedEnvironment) -> dict[str, Any]:
    state, stamp = environment.state(), environment.read_stamp()
    return {
        "name": environment.name,
        "torch": stamp and stamp.packages.get("torch"),
        "packages": stamp.packages if stamp else {},
        "state": state,
        "size_bytes": stamp.size_bytes if stamp else environment.measure_size(),
        "index": stamp and stamp.index,
        "python": str(environment.python) if state == "ready" else None,
    }


@envs_command.command("remove")
def remove_environments(
    names: Names = None,
    everything: Annotated[bool, Option("--all", help="Every environment.")] = False,
) -> None:
    """Remove cached environments. One that is being built or used stays.

    Example: leakbench envs remove 2.11.0
    """
    if bool(names) == everything:
        raise UsageError("name the environments to remove, or else give --all")
    cached = cached_environments()
    chosen = (
        cached if everything else [found for name in names or () for found in _named(name, cached)]
    )
    busy = []
    for environment in dict.fromkeys(chosen):
        if environment.remove():
            print(plain(f"Removed {environment.name}"))
        else:
            busy.append(environment.name)
    if busy:
        raise OSError(f"in use by another leakbench, and not removed: {', '.join(busy)}")


def _named(name: str, cached: list[CachedEnvironment]) -> list[CachedEnvironment]:
    package, _, release = ("torch", "", name) if name[:1].isdigit() else name.partition("==")
    version = rf"{re.escape(release)}(\.0)?[-+]" if release else r"\d"
    pattern = re.compile(f"{re.escape(normal_name(package))}-{version}")
    found = [each for each in cached if each.name == name or pattern.match(each.name)]
    if not found:
        raise unknown("environment", name, [each.name for each in cached])
    return found
