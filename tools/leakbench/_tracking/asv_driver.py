"""A night's end of asv: its environments, and the tasks that `asv_process` does for it."""

import importlib.util
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .._base.children import run_child
from .._base.errors import UsageError
from .._base.files import make_ignored_folder
from .._scenario.facts import BACKENDS
from .benchmarks import FILES_VARIABLE, RECORDS_VARIABLE, backends_of_environment, class_name
from .measure import Request, measure_with_installed

CONFIG = "asv.conf.json"
LOG = "asv.log"
_ERROR_LINE = re.compile(r"\berror\b|Error\b|\bfatal:|No space left|exited with", re.IGNORECASE)


@dataclass(frozen=True)
class Environment:
    """Where a night measures."""

    name: str = "python"
    backends: Sequence[str] = BACKENDS
    python: str | None = None  # that of one which asv builds; any other sees the work tree


def is_leakbench_clone(folder: Path) -> bool:
    names = CONFIG, ".git", "benchmarks/scenarios.py", "tools/leakbench"
    return all((folder / name).exists() for name in names)


class Asv:
    """Its tasks return what went wrong, if anything did."""

    def __init__(self, root: Path, commit: str, machine: str) -> None:
        if importlib.util.find_spec("asv") is None:
            raise UsageError("nightly needs asv: run `make nightly`, or pip install '.[asv]'")
        from asv.config import Config
        from asv.util import UserError

        try:
            self._config = Config.load(str(root / CONFIG))
        except (UserError, ValueError) as error:
            raise UsageError(f"{root / CONFIG}: {error}") from None
        self.root, self.work = root, make_ignored_folder(root / ".asv")
        self.results: Path = root / self._config.results_dir
        self.site: Path = root / self._config.html_dir
        self.locks: list[int] = []  # its processes hold them too, until they have cleaned up
        self._commit, self._machine = commit, machine

    def environments(self) -> list[Environment]:
        from asv.environment import get_environments

        from . import environments  # noqa: F401  (asv finds the kind of environment by its class)

        return [
            Environment(
                found.name,
                backends_of_environment(has_xla="torch_xla" in found.requirements),
                str(self.root / self._config.env_dir / found.dir_name / "bin" / "python"),
            )
            for found in get_environments(self._config, None, verbose=False)
        ]

    def install(self, environment: Environment, folder: Path) -> str | None:
        """Build the environment if need be, and install the commit in it."""
        return self._run(folder, "install", environment.name, self._commit)

    def measure(self, python: str, request: Request) -> str | None:
        # As under `asv run`, where records take their commit from these two.
        environ = os.environ | {"ASV_PROJECT": self._config.project, "ASV_COMMIT": self._commit}
        environ["PYTHONPATH"] = environ.get("ASV_PYTHONPATH", "")
        code = measure_with_installed(python, request, cwd=self.root, env=environ)
        return f"the installed leakbench exited with {code}" if code else None

    def store(self, environment: Environment, request: Request) -> str | None:
        """File the figures of the request's records among asv's results."""
        name = f"existing:{request.python}" if request.python else environment.name
        classes, backends = "|".join(map(class_name, request.scenarios)), "|".join(request.backends)
        pattern = rf"^scenarios\.({classes})\.\w+\('({backends})'"
        variables = {
            RECORDS_VARIABLE: request.records,
            FILES_VARIABLE: "\n".join(request.files.values()),
        }
        arguments = name, self._commit, self._machine, pattern
        return self._run(Path(request.records), "store", *arguments, **variables)

    def publish(self, night: Path) -> str | None:
        return self._run(night, "publish")

    def _run(self, folder: Path, task: str, *arguments: str, **variables: str) -> str | None:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / LOG).open("ab") as log:
            start = log.tell()
            code, _ = run_child(
                [sys.executable, "-m", "leakbench._tracking.asv_process", task, *arguments],
                cwd=self.root,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **variables},
                stdout=log,
                stderr=log,
                pass_fds=self.locks,
            )
        return f"asv could not {task}: {_cause(folder / LOG, start, code)}"[:400] if code else None


def _cause(log: Path, start: int, code: int) -> str:
    """pip's verdict if it gave one, else the last line that mentions an error."""
    text = log.read_bytes()[start:].decode(errors="replace")
    lines = [line.strip(" \u00b7") for line in text.split("\n")]
    from_pip = [line for line in lines if line.startswith("ERROR: ")]
    return (from_pip or list(filter(_ERROR_LINE.search, lines)) or [f"it exited with {code}"])[-1]
