"""The private parts of asv that we wrap, and what is lost when a release of asv lacks one."""

import pkgutil
import sys
from collections.abc import Callable
from typing import Any

WRITE_JSON = "asv.util.write_json"
MACHINE_FILE = "asv.machine.MachineCollection.get_machine_file_path"
MATRIX = "asv.environment.iter_matrix"
COMPARED_RESULTS = "asv.commands.compare.unroll_result"

_WITHOUT = {
    WRITE_JSON: "a kill or a full disk can cut one of its result files short",
    MACHINE_FILE: "it knows only the machines that `asv machine` has registered",
    MATRIX: "it also tries to build environments that have no wheels for this machine",
    COMPARED_RESULTS: "it may flag the noise of resident figures as a change",
}


def wrap(hook: str, make_wrapper: Callable[[Any], Any]) -> None:
    """Replace a function of asv by `make_wrapper(function)`, or else print what is lost."""
    if function := _find(hook):
        owner, _, name = hook.rpartition(".")
        setattr(pkgutil.resolve_name(owner), name, make_wrapper(function))
    else:
        print(f"leakbench: {_note(hook)}", file=sys.stderr)


def notes_on_missing_hooks() -> list[str]:
    return [_note(hook) for hook in _WITHOUT if not _find(hook)]


def _find(hook: str) -> Any:
    try:
        return pkgutil.resolve_name(hook)
    except (ImportError, AttributeError):
        return None


def _note(hook: str) -> str:
    return f"This asv has no {hook}, so {_WITHOUT[hook]}."
