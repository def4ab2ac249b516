"""Real records, made once, and ways to change and report them."""

import copy
import itertools
import json
from dataclasses import dataclass

import pytest

from leakbench._cli.app import main
from support import leakbench, write_scenario

HOARD = """
def leaky(run):
    kept = []
    while True:
        kept.append(torch.ones(4096))
        yield

def fixed(run):
    kept = []
    while True:
        kept[:] = [torch.ones(4096)]
        yield
"""
BROKEN = """
def leaky(run):
    yield
    raise ValueError("no <b>luck</b> | today")
"""


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    """A folder in which `hoard` has reproduced, `broken` failed and `elsewhere` been skipped."""
    folder = tmp_path_factory.mktemp("run")
    files = [
        write_scenario(folder, "hoard", HOARD, fix="Keep the last one only."),
        write_scenario(folder, "broken", BROKEN),
        write_scenario(folder, "elsewhere", HOARD, backends=["cuda"]),
    ]
    flags = "--steps", 48, "--repeat", 2, "--jobs", 1, "--no-resident", "--lines"
    done = leakbench("run", *files, *flags, cwd=folder)
    assert done.returncode == 3, done.stderr
    return folder


@pytest.fixture
def sample(run_folder):
    """A copy of a real record, with some fields changed. Each is a second later than the last."""
    records = [json.loads(it.read_text()) for it in run_folder.glob(".leakbench/runs/*/*.json")]
    by_name, seconds = {it["scenario"]: it for it in records}, itertools.count()

    def make(name="hoard", /, environment=(), settings=(), leaky=(), **fields):
        record = copy.deepcopy(by_name[name])
        record["created"] = "2026-01-01T00:{:02}:{:02}.000Z".format(*divmod(next(seconds), 60))
        record["environment"].update(environment)
        record["settings"].update(settings)
        record["variants"]["leaky"].update(leaky)
        return record | fields

    return make


@dataclass
class Done:
    code: int
    data: bytes
    errors: str

    @property
    def text(self):
        return self.data.decode()


@pytest.fixture
def report(tmp_path, monkeypatch, capsysbinary):
    """`leakbench report` in this process. Records among the arguments are saved to a file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def call(*arguments):
        words = [str(it) for it in arguments if not isinstance(it, dict)]
        if records := [it for it in arguments if isinstance(it, dict)]:
            (tmp_path / "given.json").write_text(json.dumps(records))
            words.insert(0, "given.json")
        with pytest.raises(SystemExit) as stop:
            main(["report", *words])
        output, errors = capsysbinary.readouterr()
        return Done(stop.value.code, output, errors.decode())

    return call


@pytest.fixture
def hostile_text():
    return (
        "=1+1 <img src=x onerror=alert(1)></details></pre><script>alert(2)</script> | **b** _i_ "
        "[a](http://example.com) ![i](x) `c` ``` $x^$ ~~s~~ &amp; \\ @torch #12 :tada:"
    )


@pytest.fixture
def hostile(sample, hostile_text):
    """A record with markup, a formula and an escape sequence in every field that is free text."""
    text = f"{hostile_text}\x1b[2J\n```\n# heading"
    holder = {"path": text, "gain": text, "bytes_per_step": 1.0, "evidence": "other"}
    record = sample(
        environment={"cpu": text, "torch": text, text: text, "allocator": {"MALLOC_X": text}},
        settings={"given": {text: text}, "values": {text: text}, "size": text},
        leaky={"holders": [holder]},
        notes=[text],
        **dict.fromkeys(("scenario", "file", "reason", "summary", "fix", "diff", "source"), text),
    )
    for line in record["variants"]["leaky"]["lines"]:
        line["source"] = text
    return record
