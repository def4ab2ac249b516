"""The `leakbench` command, and `leakbench.main` for a scenario that runs as a script."""

import sys


def main(file: str) -> None:
    """Run this scenario file as `leakbench run FILE` would, with the script's arguments."""
    from .app import main as command  # workers import this module, and do not have typer

    command(["run", file, *sys.argv[1:]])
