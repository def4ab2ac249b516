"""Flags that several commands take, declared and checked once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .._base.errors import UsageError, unknown
from .._base.units import parse_bytes
from .._envs.builder import parse_index
from .._releases.commits import named_commits, project_of
from .._releases.runs import CodeVersion
from .._releases.versions import resolve, split_package
from .._runner.plan import Options, check_python
from .._scenario.catalogue import RELEASED, Scenario
from .._scenario.facts import BACKENDS, SIZES

Names = Annotated[
    list[str] | None,
    Argument(
        metavar="[NAME|FILE|FOLDER]...",
        help="Scenarios, or files or folders of your own.",
        show_default=False,
    ),
]

Name = Annotated[
    str,
    Argument(metavar="NAME|FILE", help="A scenario, or a file of your own.", show_default=False),
]
OutputFile = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="Write here, not to the terminal.")
]
Tags = Annotated[list[str] | None, Option("--tag", metavar="TAG", help="Scenarios with this tag.")]
Kinds = Annotated[
    list[str] | None,
    Option(
        "--kind", metavar="KIND", help="Scenarios of a kind: growth, retention, duplication, peak."
    ),
]
All = Annotated[bool, Option("--all", help="Every scenario and control.")]
Backends = Annotated[
    list[str] | None,
    Option(
        "--backend",
        metavar="BACKEND",
        help="cpu, cuda or xla, which must then be there; or all, for those that are. Repeatable.",
    ),
]
Python = Annotated[
    str | None, Option("--python", metavar="PATH", help="Run the workers under this interpreter.")
]
Size = Annotated[
    str,
    Option(
        "--size",
        metavar="SIZE",
        help="small: runs in seconds. source: the model size of the original report.",
    ),
]
Steps = Annotated[int | None, Option("--steps", metavar="N", help="Steps for each variant.")]
Seed = Annotated[
    int, Option("--seed", metavar="N", min=0, max=2**32 - 1, help="Seed for data and weights.")
]
Sets = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="One of a scenario's settings. Repeatable."),
]
Repeat = Annotated[
    int, Option("--repeat", metavar="N", min=1, max=1000, help="Run N times, to show the spread.")
]
Jobs = Annotated[
    int | None, Option("--jobs", metavar="N", min=1, max=256, help="Workers at a time.")
]
Timeout = Annotated[
    float | None,
    Option(
        "--timeout",
        metavar="SECONDS",
        help="Fail a variant if one step takes longer.  [default: 120; 900 at size source]",
    ),
]
MemoryCap = Annotated[
    str | None,
    Option(
        "--memory-cap",
        metavar="SIZE",
        help="Fail a variant that uses more.  [default: 4GiB; half the memory at size source]",
    ),
]
RecordFolder = Annotated[
    Path | None,
    Option("--output", "-o", metavar="DIR", help="Save records here, not under .leakbench/runs/."),
]
IndexUrl = Annotated[
    str | None,
    Option(
        "--index-url",
        metavar="URL|DIR",
        help="Install releases from this package index, or folder of wheels, and no other.",
    ),
]
Resident = Annotated[
    bool | None,
    Option(
        "--resident/--no-resident",
        help="Also measure resident memory where the verdict does not need it, which takes a "
        "second run.  [default: on, but off with --all, --tag released and --commits]",
        show_default=False,
    ),
]
Releases = Annotated[
    list[str] | None,
    Option(
        "--torch",
        metavar="RELEASE|WHEEL",
        help="Run on this release of torch, latest or a wheel file, installing it if need be. "
        "Repeat it to see releases side by side.",
    ),
]
Packages = Annotated[
    list[str] | None,
    Option(
        "--package",
        metavar="NAME==RELEASE",
        help="Run on this release of a package, or latest, installing it beside torch if need be. "
        "Repeat it to see releases side by side.",
    ),
]
Commits = Annotated[
    list[str] | None,
    Option(
        "--commits",
        metavar="A..B",
        help="Run on each of your repository's commits from A to B, or on one commit. Each is "
        "built beside torch, and your work tree is left alone. Repeatable.",
    ),
]
TensorBoard = Annotated[
    Path | None,
    Option("--tensorboard", metavar="DIR", help="Log the meters and the live tensors here."),
]
Count = Annotated[
    list[str] | None,
    Option("--count", metavar="CLASS", help="Log this class's live instances too. Repeatable."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON array, and nothing else.")]


def make_options(
    backends: Sequence[str] | None = None,
    python: str | None = None,
    size: str = "small",
    steps: int | None = None,
    seed: int = 0,
    sets: Sequence[str] | None = None,
    repeat: int = 1,
    jobs: int | None = None,
    timeout: float | None = None,
    memory_cap: str | None = None,
) -> Options:
    """The flags above, checked."""
    backends = list(dict.fromkeys(backends or ["cpu"]))
    check_backends(backends)
    if size not in SIZES:
        raise unknown("size", size, SIZES)
    if timeout is not None and not 0 < timeout < 1e9:
        raise UsageError(f"--timeout needs a number of seconds above 0, not {timeout:g}")
    return Options(
        backends=BACKENDS if "all" in backends else backends,
        optional=[backend for backend in BACKENDS if backend != "cpu" and backend not in backends],
        python=python and check_python(python),
        size=size,
        steps=steps,
        seed=seed,
        settings=dict(map(_name_and_value, sets or ())),
        repeat=repeat,
        jobs=jobs,
        timeout=timeout,
        memory_cap=None if memory_cap is None else _memory_cap(memory_cap),
    )


def check_backends(backends: Sequence[str]) -> None:
    for backend in backends:
        if backend not in (*BACKENDS, "all"):
            raise unknown("backend", backend, (*BACKENDS, "all"))


def wants_resident(flag: bool | None, is_long: bool, tags: Sequence[str] | None) -> bool:
    return not (is_long or RELEASED in (tags or ())) if flag is None else flag


def _name_and_value(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--set needs NAME=VALUE, not {text!r}")
    return name.strip(), value


def _memory_cap(text: str) -> int:
    size = parse_bytes(text, "--memory-cap")
    if size < 2**20:
        raise UsageError(f"--memory-cap {text} is {size} bytes: give a unit, as in 512MiB")
    return size


def named_releases(
    torch: Sequence[str], packages: Sequence[str], python: str | None, index_url: str | None
) -> tuple[str, list[str]]:
    """The one package, and its releases or ranges as they were typed."""
    given = [*(("torch", text) for text in torch), *map(split_package, packages)]
    names = list(dict.fromkeys(name for name, _ in given))
    if len(names) > 1:
        raise UsageError(
            f"releases of one package are compared at a time, not of {' and '.join(names)}: "
            "pin the others in the scenario's needs, or choose an interpreter with --python"
        )
    if names == ["torch"] and python:
        raise UsageError("--torch and --python each choose the interpreter: give one of them")
    if index_url is not None and not given:
        raise UsageError(
            "--index-url says where releases come from: give a release with --torch or --package"
        )
    return "".join(names), [text for _, text in given]


def chosen_versions(
    scenarios: Sequence[Scenario],
    torch: Sequence[str],
    packages: Sequence[str],
    commits: Sequence[str],
    python: str | None,
    index_url: str | None,
) -> list[CodeVersion]:
    """Return the releases, wheels or commits that the flags name, each once."""
    if commits:
        if torch or packages:
            raise UsageError(
                "commits are compared on one torch and one set of packages: leave out --torch and "
                "--package, and choose an interpreter with --python"
            )
        repository = project_of(scenarios)
        found = [commit for text in commits for commit in named_commits(repository, text)]
        return list(dict.fromkeys(found))
    package, texts = named_releases(torch, packages, python, index_url)
    index = parse_index(index_url)
    python = python and check_python(python)
    return list(dict.fromkeys(resolve(package, text, index, python) for text in texts))
