"""Running an installer so that it never outlives us."""

from collections.abc import Mapping, Sequence

from .._base.children import run_guarded
from .._worker.failures import describe_exit


class BuildError(Exception):
    """An environment could not be had. The message is one line that names the cause."""


def run_command(
    command: Sequence[str], environ: Mapping[str, str] | None = None, holding: Sequence[int] = ()
) -> str:
    """What the command printed. The locks in `holding` last until it has been stopped."""
    code, output = run_guarded(command, environ, holding)
    if code:
        raise BuildError(_cause(output) or f"the installer {describe_exit(code)}")
    return output


def _cause(output: str) -> str:
    """pip's first error, or else the last line, which is where a traceback has its own."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    errors = [line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR: ")]
    # An index that cannot be reached looks to pip like one that is empty.
    if errors and any("Retrying (" in line for line in lines) and "No matching" in errors[-1]:
        return "the package index cannot be reached"
    missing = [line for line in errors if line.startswith("No matching distribution")]
    constraints = [line for line in lines if "(constraint)" in line]
    return "; ".join((missing or errors or lines[-1:])[:1] + constraints[:1])[:400]
