"""Running asv for a night: one environment at a time, then the site."""

import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._base.children import run_child
from .._base.errors import UsageError
from .._base.files import make_ignored_folder
from .._scenario.catalogue import PACKAGE
from .._scenario.facts import BACKENDS
from .machine import register_machine
from .matrix import fit_asv_to_machine
from .request import VARIABLE, AsvRequest, backends_of_environment, class_name

CONFIG = "asv.conf.json"
_ERROR_LINE = re.compile(r"\berror\b|Error\b|\bfatal:|No space left|exited with", re.IGNORECASE)


@dataclass(frozen=True)
class AsvEnvironment:
    name: str
    backends: Sequence[str]
    python: str | None = None  # an interpreter of the user's, instead of one that asv builds


def is_leakbench_clone(folder: Path) -> bool:
    names = CONFIG, ".git", "benchmarks/scenarios.py", "tools/leakbench"
    return all((folder / name).exists() for name in names)


class Asv:
    def __init__(self, root: Path, machine: str, python: str | None) -> None:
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
        self.locks: list[int] = []  # asv holds them too, until it has cleaned up
        self.environments = self._find_environments(python)
        self._machine = machine

    def _find_environments(self, python: str | None) -> list[AsvEnvironment]:
        import asv.plugin_manager  # noqa: F401  (it registers the kinds of environment)
        from asv.environment import get_environments

        if python:
            return [AsvEnvironment("python", BACKENDS, python)]
        fit_asv_to_machine()
        return [
            AsvEnvironment(it.name, backends_of_environment(has_xla="torch_xla" in it.requirements))
            for it in get_environments(self._config, None, verbose=False)
        ]

    def register(self) -> None:
        register_machine(self._machine, self.work / "machine.json")

    def run(
        self,
        environment: AsvEnvironment,
        names: Sequence[str],
        request: AsvRequest,
        commit: str,
        log: Path,
    ) -> str | None:
        """Returns what went wrong, which an unexpected status also does."""
        classes, backends = "|".join(map(class_name, names)), "|".join(request.backends)
        arguments = ["run", "--show-stderr", f"--machine={self._machine}"]
        arguments.append(rf"--bench=^scenarios\.({classes})\.\w+\('({backends})'")
        variables = {VARIABLE: request.to_json()}
        if environment.python:
            arguments += [f"-E=existing:{environment.python}", f"--set-commit-hash={commit}"]
            variables["PYTHONPATH"] = self._lend_packages()
        else:
            arguments += [f"-E={environment.name}", f"{commit}^!"]
        return self._call(arguments, log, variables)

    def publish(self, log: Path) -> str | None:
        """asv deletes the old site first, so it builds the new one elsewhere."""
        fresh = self.site.with_name(f"{self.site.name}.partial")
        if problem := self._call(["publish", f"--html-dir={fresh}"], log, {}):
            return problem
        shutil.rmtree(self.site, ignore_errors=True)
        fresh.rename(self.site)
        return None

    def _lend_packages(self) -> str:
        """A path with the two packages that the user's interpreter lacks, and not our torch."""
        import asv_runner

        folder = self.work / "lent"
        folder.mkdir(exist_ok=True)
        for package in (PACKAGE, Path(asv_runner.__file__).parent):
            (folder / package.name).unlink(missing_ok=True)
            (folder / package.name).symlink_to(package)
        return os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))

    def _call(
        self, arguments: Sequence[str], log: Path, variables: Mapping[str, str]
    ) -> str | None:
        module = "leakbench._tracking.asv_process"
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            start = output.tell()
            code, _ = run_child(
                [sys.executable, "-m", module, str(self.work / "machine.json"), *arguments],
                cwd=self.root,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **variables},
                stdout=output,
                stderr=output,
                pass_fds=self.locks,
            )
        return _cause(log, start, code) if code else None


def _cause(log: Path, start: int, code: int) -> str:
    """pip's verdict if it gave one, else the last line that speaks of an error."""
    lines = [
        it.strip(" \u00b7") for it in log.read_bytes()[start:].decode(errors="replace").split("\n")
    ]
    errors = [it for it in lines if it.startswith("ERROR: ")] or list(
        filter(_ERROR_LINE.search, lines)
    )
    last = (errors or list(filter(None, lines)))[-1:]
    return ": ".join([f"asv exited with {code}", *last])[:400]
