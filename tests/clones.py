"""A throwaway git repository of this work tree's code, in which asv and nights can run."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from support import ROOT, environ

TINY = '''\
"""Keeping every batch."""

import torch

SCENARIO = {"backends": ["cpu", "cuda", "xla"], "sizes": {"small": {"steps": 48}}}
WEIGHTS = 300_000


def leaky(run):
    weights, kept = torch.ones(WEIGHTS, device=run.device), []
    while True:
        kept.append(weights[:4096].to(run.device) * 2)
        yield


def fixed(run):
    weights, kept = torch.ones(WEIGHTS, device=run.device), []
    while True:
        kept[:] = [weights[:4096].to(run.device) * 2]
        yield
'''


class Clone:
    """A repository of this work tree's code, with one small scenario for a catalogue."""

    def __init__(self, folder):
        self.root, self.home = folder / "cl\u00f6ne one", folder / "home"
        self.home.mkdir()
        ignore = shutil.ignore_patterns("__pycache__", "*.egg-info")
        for name in ("tools", "benchmarks"):
            shutil.copytree(ROOT / name, self.root / name, ignore=ignore)
        for name in (
            "asv.conf.json",
            "pyproject.toml",
            "setup.py",
            "README.md",
            "LICENSE",
            ".gitignore",
        ):
            shutil.copy(ROOT / name, self.root)
        (self.root / "scenarios").mkdir()
        (self.root / "scenarios" / "tiny.py").write_text(TINY)
        self.git("init", "--quiet")
        self.commit()

    def git(self, *arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", *who, "-c", "commit.gpgsign=false", *arguments]
        return subprocess.check_output(command, cwd=self.root, text=True).strip()

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", "Change")
        return self.git("rev-parse", "HEAD")

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def add_scenario(self, name, before_fixed=""):
        """A copy of the small one, with code to run when `fixed` starts."""
        start = "def fixed(run):\n"
        body = textwrap.indent(textwrap.dedent(before_fixed), "    ")
        (self.root / "scenarios" / f"{name}.py").write_text(TINY.replace(start, start + body))

    def start(self, module, *arguments, variables=(), **options):
        own = {"PYTHONPATH": str(self.root / "tools"), "CUDA_VISIBLE_DEVICES": ""}
        own["PYTHONDONTWRITEBYTECODE"] = ""  # or each of asv's processes compiles all it imports
        return subprocess.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            cwd=self.root,
            env=environ(**own | dict(variables)),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def run(self, module, *arguments, **options):
        with self.start(module, *arguments, **options) as process:
            output, errors = process.communicate()
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def asv(self, *arguments, **variables):
        """With a home of its own, since asv keeps its machine file there. pip keeps the user's."""
        for name, folder in (("XDG_CONFIG_HOME", ".config"), ("XDG_CACHE_HOME", ".cache")):
            variables[name] = os.environ.get(name, str(Path.home() / folder))
        return self.run("asv", *arguments, variables={"HOME": str(self.home), **variables})

    def asv_results(self, commit):
        """What asv stored for a commit in its one environment, by benchmark."""
        (file,) = self.root.glob(f"results/asv/*/{commit[:8]}-*.json")
        return {name: row[0] for name, row in json.loads(file.read_text())["results"].items()}
