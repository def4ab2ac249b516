"""Finding scenarios, reading them without importing them, and sorting them by symptom."""

import ast
import difflib
import importlib.util
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from .._base.errors import UsageError, unknown
from .._base.units import MIB
from .facts import KINDS, Facts, check_facts

PACKAGE = Path(__file__).resolve().parents[1]
# The repository's root, or None for an installed wheel.
CHECKOUT = None if (PACKAGE / "scenarios").is_dir() else PACKAGE.parents[1]
FOLDER = (CHECKOUT or PACKAGE) / "scenarios"
MAX_FILE_BYTES = 1 * MIB
CORE = "core"  # the tag of the five scenarios that run by default
WORKLOAD = "workload"  # of a healthy one whose peak is tracked
RELEASED = "released"  # the tag of a leak in a released package


@dataclass(frozen=True)
class Scenario:
    name: str
    path: Path
    summary: str  # the docstring's first paragraph
    description: str  # the rest of it
    variants: tuple[str, ...]  # leaky and fixed, or healthy
    diff: str  # from leaky to fixed
    facts: Facts
    has_workload: bool = False  # one function for both variants, which differ by their releases
    is_asked_for: bool = False  # then what it pins may be installed

    @property
    def built_in(self) -> bool:
        return self.path.parent == FOLDER

    @property
    def is_control(self) -> bool:
        return self.variants == ("healthy",)


def read_scenario(path: Path) -> Scenario:
    try:
        return _parse(path.resolve())
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except SyntaxError as error:
        line = f", line {error.lineno}" if error.lineno else ""
        raise UsageError(f"{path}{line}: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: {error}") from None


def read_folder(folder: Path) -> list[Scenario]:
    """Read each scenario in a folder. Files whose names begin with `_` are helpers."""
    files = sorted(folder.glob("[!_.]*.py"))
    if not files:
        raise UsageError(f"{folder} holds no scenario file")
    return [read_scenario(file) for file in files]


def _parse(path: Path) -> Scenario:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UsageError("a scenario file may be at most 1 MiB")
    if not path.is_file():
        raise UsageError("not a file")
    source = importlib.util.decode_source(path.read_bytes())
    module = ast.parse(source)
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    variants = tuple(name for name in ("leaky", "fixed", "healthy") if name in functions)
    if has_workload := not variants and "workload" in functions:
        variants = ("leaky", "fixed")
    if variants not in (("leaky", "fixed"), ("healthy",)):
        raise UsageError("a scenario defines leaky(run) and fixed(run), or else healthy(run)")
    facts = check_facts(_literal(module))
    if has_workload and "fixed" not in facts.releases:
        raise UsageError(
            "workload(run) needs a leaky and a fixed entry in SCENARIO's releases; "
            "to look for a release that leaks, name it healthy(run)"
        )
    if variants == ("healthy",) and facts.kind not in ("growth", "peak"):
        raise UsageError(
            f"the {facts.kind} kind compares leaky with fixed; a lone variant is growth or peak"
        )
    summary, _, description = (ast.get_docstring(module) or "").partition("\n\n")
    diff = _diff(source, functions, facts) if "leaky" in variants else ""
    return Scenario(
        path.stem,
        path,
        " ".join(summary.split()),
        description,
        variants,
        diff,
        facts,
        has_workload,
    )


def _literal(module: ast.Module) -> object:
    for node in module.body:
        match node:
            case (
                ast.Assign(targets=[ast.Name(id="SCENARIO")], value=value)
                | ast.AnnAssign(target=ast.Name(id="SCENARIO"), value=value)
            ) if value:
                try:
                    return ast.literal_eval(value)
                except (ValueError, TypeError):
                    raise UsageError("SCENARIO must be a literal, without names or calls") from None
    raise UsageError('it has no SCENARIO, such as SCENARIO = {"kind": "growth"}')


def _diff(source: str, functions: dict[str, ast.FunctionDef], facts: Facts) -> str:
    lines = source.split("\n")

    def text(variant: str) -> list[str]:
        nodes = [functions[name] for name in (f"prepare_{variant}", variant) if name in functions]
        found = [*facts.releases.get(variant, ())] if "fixed" in facts.releases else []
        for node in nodes:
            first = min([node.lineno, *(part.lineno for part in node.decorator_list)])
            found += lines[first - 1 : node.end_lineno]
        # Under one name, the two `def` lines do not show up as a change.
        return [line.replace(f"def {variant}(", "def variant(", 1) for line in found]

    return "\n".join(
        difflib.unified_diff(text("leaky"), text("fixed"), "leaky", "fixed", lineterm="")
    )


def _built_in_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("[!_.]*.py"))}


def catalogue() -> list[Scenario]:
    return [read_scenario(path) for path in _built_in_paths().values()]


def find_scenario(name_or_file: str) -> Scenario:
    paths = _built_in_paths()
    path = paths.get(name_or_file, Path(name_or_file))
    if name_or_file and path.is_dir():
        raise UsageError(f"{path} is a folder, and this command takes one scenario: name its file")
    if path.suffix != ".py" and "/" not in name_or_file:
        raise unknown("scenario", name_or_file, paths)
    return replace(read_scenario(path), is_asked_for=True)


def select_scenarios(
    names: Sequence[str] = (),
    tags: Sequence[str] = (),
    kinds: Sequence[str] = (),
    everything: bool = False,
) -> list[Scenario]:
    """Those named, and those with one of the tags and one of the kinds; by default the core."""
    chosen = [scenario for name in names for scenario in _named(name)]
    if not (names or tags or kinds or everything):
        tags = [CORE]
    if tags or kinds or everything:
        matching = _matching(tags, kinds)
        if not matching:
            raise UsageError("no scenario has both that tag and that kind")
        chosen += [replace(scenario, is_asked_for=RELEASED in tags) for scenario in matching]
    by_name: dict[str, Scenario] = {}
    for scenario in chosen:
        if by_name.setdefault(scenario.name, scenario).path != scenario.path:
            raise UsageError(f"two scenarios are named {scenario.name}: rename one file")
    return list(by_name.values())


def _named(name: str) -> list[Scenario]:
    """Return the scenario of that name or file, or those in that folder."""
    if name and Path(name).is_dir() and name not in _built_in_paths():
        return [replace(scenario, is_asked_for=True) for scenario in read_folder(Path(name))]
    return [find_scenario(name)]


def _matching(tags: Sequence[str], kinds: Sequence[str]) -> list[Scenario]:
    scenarios = catalogue()
    known_tags = {tag for scenario in scenarios for tag in scenario.facts.tags}
    for what, given, known in (("tag", tags, known_tags), ("kind", kinds, KINDS)):
        for name in given:
            if name not in known:
                raise unknown(what, name, known)
    return [
        scenario
        for scenario in scenarios
        if (not tags or set(tags) & set(scenario.facts.tags))
        and (not kinds or scenario.facts.kind in kinds)
    ]


def import_scenario(path: str) -> ModuleType:
    sys.path.append(str(Path(path).parent))  # a user's file may import its neighbours
    sys.argv[:] = [path]
    loader = SourceFileLoader("scenario", path)
    spec = importlib.util.spec_from_file_location("scenario", path, loader=loader)
    assert spec
    module = sys.modules["scenario"] = importlib.util.module_from_spec(spec)
    # Compiled from the source: cached bytecode misses an edit made within the same second.
    exec(loader.source_to_code(loader.get_data(path), path), vars(module))
    return module


class Section(Enum):
    """In the order in which they are shown; the value is the heading."""

    TENSORS = "Tensors grow at every step"
    HOOKS = "Tensors grow at every step, with hooks or custom Functions"
    TENSORS_AT_TIMES = "Tensors grow now and then"
    RESERVED = "Only reserved GPU memory grows"
    DRIVER = "GPU memory grows outside torch"
    HOST = "Host memory grows at every step"
    HOST_AT_TIMES = "Host memory grows now and then"
    PINNED = "Pinned host memory grows"
    HANDLES = "Threads or open files pile up"
    LEVEL = "Nothing grows, but too much is used"
    ELSEWHERE = "On XLA only, or in another framework"
    RELEASED = "In a released package"
    CONTROLS = "It looks like a leak, and is none"
    WORKLOADS = "Healthy workloads whose peak is tracked"


def section_of(scenario: Scenario) -> Section:
    facts = scenario.facts
    if RELEASED in facts.tags:
        return Section.RELEASED
    if facts.kind != "growth":
        return Section.WORKLOADS if scenario.is_control else Section.LEVEL
    if scenario.is_control:
        return Section.CONTROLS
    if list(facts.backends) == ["xla"] or facts.framework != "torch":
        return Section.ELSEWHERE
    if facts.memory not in ("tensors", "host"):
        return Section[facts.memory.upper()]
    if facts.every != "step":
        return Section.HOST_AT_TIMES if facts.memory == "host" else Section.TENSORS_AT_TIMES
    if facts.memory == "host":
        return Section.HOST
    return Section.HOOKS if {"hooks", "custom-function"} & {*facts.tags} else Section.TENSORS


def in_sections(scenarios: Iterable[Scenario]) -> dict[Section, list[Scenario]]:
    """Without empty sections. The core scenarios lead theirs, and like ones stay together."""
    found: dict[Section, list[Scenario]] = {section: [] for section in Section}
    for scenario in sorted(scenarios, key=_place):
        found[section_of(scenario)].append(scenario)
    return {section: members for section, members in found.items() if members}


def _place(scenario: Scenario) -> tuple[bool, bool, str, list[str], str]:
    facts = scenario.facts
    is_core, is_bug = "core" in facts.tags, "torch-bug" in facts.tags
    return not is_core, is_bug, facts.every, list(facts.tags), scenario.name
