"""Finds the commands, and turns errors and signals into one line and an exit code."""

import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from .. import __version__
from .._base.errors import UsageError
from .._base.text import plain

# Each command's module. Only the one that is asked for is imported, so that it starts at once.
COMMANDS = {
    "list": "scenarios",
    "run": "measuring",
    "watch": "watch",
    "report": "report",
    "export": "scenarios",
    "bisect": "measuring",
    "compare": "compare",
    "history": "history",
    "nightly": "nights",
    "accept": "nights",
    "score": "measuring",
    "envs": "envs",
}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"leakbench {__version__}")
        raise typer.Exit


def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Reproducible PyTorch memory leaks, each beside its fix, and the meters to find yours.

    Example: leakbench run hidden_state
    """


def build_app(only: str | None = None) -> typer.Typer:
    """The app with every command, or with `only` alone if there is one of that name."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_about)
    for name in [only] if only and only in COMMANDS else COMMANDS:
        command = getattr(
            importlib.import_module(f".{COMMANDS[name]}", __package__), f"{name}_command"
        )
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            # All that follows a watched script's name is the script's, whatever it looks like.
            app.command(name, context_settings={"allow_interspersed_args": name != "watch"})(
                command
            )
    return app


def _fail(message: object, code: int) -> NoReturn:
    print(f"leakbench: {plain(message)}", file=sys.stderr)
    sys.exit(code)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # nohup's choice stands
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = build_app(arguments[0])(arguments, prog_name="leakbench", standalone_mode=False)
    except UsageError as error:
        _fail(error, 2)
    except (typer.Abort, KeyboardInterrupt):
        _fail("interrupted", 130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the flush at exit fails too
        sys.exit(1)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else error, 1)
    except Exception as error:
        # Typer's usage errors are Click's, or those of its own copy of Click, by its version.
        if not hasattr(error, "format_message"):
            raise
        _fail(error.format_message(), 2)
    sys.exit(code if isinstance(code, int) else 0)
