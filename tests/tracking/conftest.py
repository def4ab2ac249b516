import json
import os
import shutil
import subprocess
import sys
import textwrap
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from leakbench._records.environment import machine_environment
from leakbench._records.record import set_figure
from leakbench._records.store import save_record
from leakbench._runner.assemble import unmeasured_record
from leakbench._runner.options import Options
from leakbench._runner.run import make_plans
from leakbench._scenario.catalogue import find_scenario
from support import ROOT, environ

MIB = 2**20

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
        for name in ("asv.conf.json", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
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


@pytest.fixture
def clone(tmp_path):
    return Clone(tmp_path)


@pytest.fixture(scope="module")
def shared_clone(tmp_path_factory):
    made = Clone(tmp_path_factory.mktemp("clone"))
    yield made
    shutil.rmtree(made.root / ".asv", ignore_errors=True)  # an environment is over a gigabyte


@pytest.fixture(scope="session")
def made_up():
    """Makes records with chosen figures, for tests of what reads records."""
    (plan,) = make_plans([find_scenario("hidden_state")], Options())
    start = datetime(2026, 1, 1, 3, tzinfo=timezone.utc)

    def make(folder=None, day=0, status="reproduced", peak=2 * MIB, meter="heap", **changes):
        environment = machine_environment() | {"commit": f"{day + 1:04x}" * 10, "dirty": False}
        if status not in ("failed", "skipped"):
            environment |= {"python": "3.11.7", "torch": "2.13.0", "device": "CPU"}
        record = unmeasured_record(plan, environment, status, None)
        record["created"] = f"{start + timedelta(days=day):%Y-%m-%dT%H:%M:%S}.000Z"
        record["settings"] = dict(record["settings"])
        for name, variant in record["variants"].items() if environment["torch"] else ():
            leaks = name == "leaky" and status == "reproduced"
            variant |= {"verdict": "leak" if leaks else "clean", "steps": 120}
            variant["growing"] = {meter: 4096.0} if leaks else {}
            set_figure(variant, "peak_bytes", peak if name == "fixed" else 9 * MIB, meter)
            set_figure(variant, "kept_bytes", 8 * MIB if leaks else 0, meter)
            set_figure(variant, "growth_bytes_per_step", 4096 if leaks else 0, meter)
        for key, value in changes.items():
            (record if key in record else record["environment"])[key] = value
        return save_record(record, folder) if folder else record

    return make
