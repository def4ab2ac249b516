"""A toy library in a git repository of its own, whose commits change its peak."""

import re
import subprocess

from support import ROOT, leakbench

MIB = 2**20
PYPROJECT = """\
[project]
name = "mylib"
version = "1.0"

[tool.setuptools]
packages = ["mylib"]
"""
LIBRARY = """\
import torch

CHUNK = {chunk}


def attend(queries):
    outputs = []
    for part in queries.split(CHUNK):
        scores = part @ queries.T
        outputs.append(scores.relu_() @ queries)
    return torch.cat(outputs)
"""
GUILTY_LINE = "scores = part @ queries.T"


def documented(language, containing, page="your-library.md"):
    """The one block of code on a page of the manual that has these words."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    blocks = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    (block,) = (block for block in blocks if containing in block)
    return block


class Project:
    def __init__(self, folder, name="mÿ lib"):
        self.root = folder / name
        self.variables = {"XDG_CACHE_HOME": str(folder / "cäche"), "PYTHONDONTWRITEBYTECODE": ""}
        self._commits = 0
        self.write("pyproject.toml", PYPROJECT)
        self.write(".gitignore", "__pycache__/\n")
        scenario = documented("python", "mylib.attend(queries)").replace("120", "24")
        self.write("memory/attend.py", scenario)
        self.git("init", "--quiet", "--initial-branch=main")

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text, encoding="utf-8")

    def git(self, *arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", *who, "-c", "commit.gpgsign=false", *arguments]
        return subprocess.check_output(command, cwd=self.root, text=True).strip()

    def commit(self, chunk=None, files=()):
        """Commit all but the scenario. Each commit is dated before the one that it follows."""
        if chunk:
            self.write("mylib/__init__.py", LIBRARY.format(chunk=chunk))
        for name, text in dict(files).items():
            self.write(name, text)
        self._commits += 1
        self.git("add", "--all", "--", ".", ":!memory")
        date = f"--date={2026 - self._commits}-01-01T00:00:00"
        self.git("commit", "--quiet", "--allow-empty", date, "--message", f"Change {self._commits}")
        return self.git("rev-parse", "HEAD")

    def leakbench(self, *arguments, **variables):
        return leakbench(*arguments, cwd=self.root, **self.variables | variables)

    def state(self):
        """Every byte of the work tree and of git's own folder."""
        files = (path for path in self.root.rglob("*") if path.is_file())
        ours = {".leakbench", "__pycache__"}
        return {path: path.read_bytes() for path in files if not ours & set(path.parts)}
