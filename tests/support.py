"""Running the real command in a real process."""

import contextlib
import io
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import pytest

from leakbench._cli.app import main
from leakbench._records.build import replayed
from leakbench._records.reader import RecordReader

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "leakbench"]
# Scenarios whose variants' results cannot be held against each other, and why.
NOT_COMPARABLE = {
    "autoencoder_threads": "its threads share one generator, so it repeats only with one thread",
    "retained_graph": "the fix cuts the gradient short on purpose",
    "xla_missing_sync": "reading a result would be the sync that it lacks",
}


def environ(**extra):
    """The tests also run from a bare checkout, where nothing is installed."""
    return {**os.environ, "PYTHONPATH": str(ROOT / "tools"), "COLUMNS": "120", **extra}


def run_python(*arguments, cwd=None, **variables):
    command, env = [sys.executable, *arguments], environ(**variables)
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)


def leakbench(*arguments, cwd, timeout=900, **variables):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=environ(**variables),
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def in_process(*arguments, cwd, **variables):
    """For a call that is refused before any worker starts."""
    output, errors, before = io.StringIO(), io.StringIO(), Path.cwd()
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch("signal.signal"),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(errors),
    ):
        os.chdir(cwd)
        try:
            main(list(map(str, arguments)))
        except SystemExit as stop:
            return subprocess.CompletedProcess(
                arguments, stop.code, output.getvalue(), errors.getvalue()
            )
        finally:
            os.chdir(before)


def sweep(items, always):
    """Parameters of which only those named in `always` run outside `make test-sweeps`."""
    names = [getattr(item, "name", item) for item in items]
    return [
        pytest.param(item, id=name, marks=() if name in always else pytest.mark.sweep)
        for item, name in zip(items, names, strict=True)
    ]


def selected(request, test, parameter):
    """The values of a test's parameter that this run has, so that one fixture can measure all."""
    items = [item for item in request.session.items if item.originalname == test]
    return [item.callspec.params[parameter] for item in items]


def run_records(*arguments, cwd, **variables):
    """`leakbench run --json`: the exit code, and the records by scenario."""
    done = leakbench("run", *arguments, "--json", cwd=cwd, **variables)
    assert done.stdout, done.stderr
    return done.returncode, {record["scenario"]: record for record in json.loads(done.stdout)}


def write_scenario(folder, name, body, **facts):
    """A user's scenario file, with `fixed` doing nothing unless the body defines it."""
    source = f"import torch\nSCENARIO = {facts!r}\n{textwrap.dedent(body)}"
    if "def leaky" in source and "def fixed" not in source:
        source += "\ndef fixed(run):\n    while True:\n        yield\n"
    path = Path(folder, f"{name}.py")
    path.write_text(source, encoding="utf-8")
    return path


def load_records(*paths):
    """As they are stored. Every file must open."""
    reader = RecordReader(as_stored=True)
    records = reader.load(paths)
    if reader.problems:
        raise reader.first_problem("")
    return records


def assert_replays(record):
    """The stored ledger, traces and ending must give the stored verdict, by the stored rule."""
    for name, variant in record["variants"].items():
        if "rule" in variant:
            again = replayed(record, name)
            assert (again.verdict, again.rule) == (variant["verdict"], variant["rule"])
        else:
            assert variant["verdict"] in (None, "inconclusive")  # no step was taken
