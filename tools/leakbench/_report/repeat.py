"""How to make a record again: the command, and a script that needs no leakbench."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._base.text import plain
from .._records.record import Record
from .groups import Case, Group


class Script(NamedTuple):
    note: str  # what it is, or why there is none
    code: str = ""


# Exporting is a layer above reports, so the command passes this in.
ScriptFinder = Callable[[Record], Script | None]


def repeat_commands(case: Case) -> list[str]:
    """A line for a shell for each group, without doubles."""
    releases = {(it.record["backend"], it.torch) for it in case.groups if it.torch != "unknown"}
    counts = Counter(backend for backend, _ in releases)
    lines = (_command(it, name_torch=counts[it.record["backend"]] > 1) for it in case.groups)
    return list(dict.fromkeys(lines))


def _command(group: Group, name_torch: bool) -> str:
    record = group.record
    if record["origin"] == "run":
        return _shell_line(record, ["leakbench", "run", *_run_arguments(group, name_torch)])
    name = re.sub(r"_rank\d+$", "", record["scenario"])
    if record["origin"] == "watch" and (record["file"] or name != "loop"):  # a notebook's has none
        target = [_as_file(record["file"])] if record["file"] else ["-m", name]
        line = _shell_line(record, ["leakbench", "watch", *target])
        launcher = ", under torchrun" if "rank" in record["settings"]["values"] else ""
        return f"{line}  # with the script's own arguments, which are never recorded{launcher}"
    where = f" in {record['file']}" if record["file"] else ""
    return plain(f"# Run the code that calls leakbench.{record['origin']}(){where} again.")


def _run_arguments(group: Group, name_torch: bool) -> list[str]:
    record, settings = group.record, group.record["settings"]
    arguments = [_as_file(record["file"] or record["scenario"]), "--backend", record["backend"]]
    if name_torch and group.torch != "unknown":
        arguments += ["--torch", group.torch.partition("+")[0]]
    if chosen := record["environment"].get("chosen_package"):
        arguments += ["--package", str(chosen)]
    arguments += ["--size", settings["size"], "--steps", str(settings["steps"])]
    arguments += ["--seed", str(settings["seed"])]
    for name, value in sorted(settings["given"].items()):
        arguments += ["--set", f"{name}={value}"]
    if len(group.records) > 1:
        arguments += ["--repeat", str(len(group.records))]
    if any(variant["lines"] for variant in record["variants"].values()):
        arguments.append("--lines")
    return arguments


def _as_file(name: str) -> str:
    return f"./{name}" if name.startswith("-") else name


def _shell_line(record: Record, words: Sequence[str]) -> str:
    """With the variables that changed the result, quoted so that a record cannot add a command."""
    allocator, device = (record["environment"].get(key) for key in ("allocator", "device"))
    variables = dict(allocator) if isinstance(allocator, dict) else {}
    if record["backend"] == "xla" and device not in (None, "CPU"):
        variables["PJRT_DEVICE"] = device
    assignments = [
        f"{name}={shlex.quote(plain(value))}"
        for name, value in variables.items()
        if re.fullmatch(r"[A-Z_][A-Z0-9_]*", name)
    ]
    return " ".join([*assignments, shlex.join(map(plain, words))])
