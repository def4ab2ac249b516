"""Putting the script together: the scenario's code, then a harness with its meters."""

import ast
import builtins
import functools
import inspect
import re
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import jinja2

from .._base import __version__
from .._base.errors import UsageError
from .._base.text import plain
from .._base.units import MIB
from .._base.versions import OLDEST_TORCH, pins_text
from .._judge import limits, trend
from .._judge.limits import RATIO
from .._meters.table import METERS
from .._runner.plan import Plan
from .source import Source, global_names


@dataclass(frozen=True)
class Reader:
    """A row of the script's METERS."""

    label: str
    code: str  # of a function without arguments
    per_step: int
    in_all: str  # as code too


@dataclass(frozen=True)
class Compared:
    """The figure on which leaky is held against fixed, outside the growth kind."""

    title: str
    code: str
    margin: str
    start: str = ""  # runs before the baseline is read
    at_end: bool = False  # the last reading counts, and not the highest


_WATCH_OPERATORS = """\
peak = HeapPeak().__enter__()  # on for the rest of this process
torch.ones(1)  # it sets itself up at its first operator
peak.highest = heap()"""


def readers_for(plan: Plan, source: Source) -> dict[str, Reader]:
    heap = limits.heap_limits(on_xla=plan.backend == "xla", is_tuned=plan.on_exact_heap)
    readers = {}
    for name in meter_names(plan, source):
        limit = limits.limits_of(name, heap, plan.scenario.facts.intended_growth)
        # torch has no figure for one process. Only changes are shown, so the GPU's will do.
        label = "whole GPU, in use" if name == "cuda_driver" else METERS[name].label
        readers[name] = Reader(
            label, METERS[name].in_script, round(limit.per_step), _as_code(limit.noise)
        )
    return readers


def meter_names(plan: Plan, source: Source) -> list[str]:
    facts, has_workers = plan.scenario.facts, _has_workers(plan, source)
    # Ours say where they show. A user's file may not, so it also gets the meters for the leaks
    # that can leave no mark on the heap. A release may move a leak from allocated to reserved.
    shown = {facts.memory, "reserved", *([] if plan.scenario.built_in else ["handles"])}
    if facts.kind in ("retention", "duplication"):
        names = ["tree" if has_workers else "resident"]
    else:
        names = ["resident", "heap"] if facts.resident else ["heap"]
        names += ["workers"] if has_workers else []
        names += [] if plan.scenario.built_in else ["shared"]
    if plan.backend == "cuda":
        on_gpu = [
            f"cuda_{memory}" for memory in ("reserved", "pinned", "driver") if memory in shown
        ]
        names = ["cuda_allocated", *on_gpu, *names]
    if plan.backend == "xla":
        names += ["xla_tensors", "xla_graphs"]
    return [*names, "threads", "descriptors"] if "handles" in shown else names


def compared_for(plan: Plan, source: Source) -> Compared | None:
    kind = plan.scenario.facts.kind
    exact, pages = _as_code(limits.EXACT_MARGIN), _as_code(limits.RESIDENT_MARGIN)
    if kind == "growth":
        return None
    if plan.backend == "cuda" and not plan.on_resident:
        start = "torch.cuda.reset_peak_memory_stats()"
        code = 'gpu()["allocated_bytes"]["all"]["peak"]'
        return Compared("Peak of CUDA allocated bytes", code, exact, start)
    at_end = kind == "retention"
    if _has_workers(plan, source):
        title = f"{'Last' if at_end else 'Highest'} PSS of the process tree in bytes"
        return Compared(title, "process_tree()", pages, at_end=at_end)
    if at_end:
        return Compared("Resident bytes at the end", "resident()", pages, at_end=True)
    if plan.on_exact_heap:
        return Compared("Peak of heap bytes", "peak.highest", exact, _WATCH_OPERATORS)
    start = 'print(5, file=open("/proc/self/clear_refs", "w"))  # restart the high-water mark'
    return Compared("Peak of resident bytes", 'resident("VmHWM")', pages, start)


def _has_workers(plan: Plan, source: Source) -> bool:
    kind = plan.scenario.facts.kind
    if source.words & _STARTS_WORKERS or kind == "duplication":
        return True
    # One process's peak is read far more exactly than a tree's, so a guess will not do there.
    return kind == "growth" and _calls_others(source)


def _calls_others(source: Source) -> bool:
    """Code that is not in the file may read any attribute of `run`, and may start workers."""
    return not source.modules <= {*sys.stdlib_module_names, *_MODULES, "leakbench"}


def _as_code(size: float) -> str:
    if size < MIB:
        return str(round(size))
    return "2**20" if size == MIB else f"{size / MIB:g} * 2**20"


_HEADER = """\
# {name} on {backend}, exported by leakbench {version}. It needs Linux.
# It exits 1 while the leak is there, 0 when it is gone, and 125 when it cannot measure.
"""
_PREAMBLE = """\
import os
import sys
{run}
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))  # an error is no leak
"""
_XLA_DEVICE = 'os.environ.setdefault("PJRT_DEVICE", "CPU")  # unset, torch_xla probes for a TPU\n'
_NAMESPACE_RUN = "from types import SimpleNamespace as Run\n"
_DATACLASS_RUN = """\
from dataclasses import make_dataclass

FIELDS = dict(device=0, size="", steps=1, seed=0, settings=0, rank=0, world_size=1, prepared=None)
Run = make_dataclass("Run", [(name, object, default) for name, default in FIELDS.items()])"""
_DIVIDER = (
    "# The scenario ends here. The rest runs each variant in a new process, and reads its memory.\n"
)

# The harness imports those of these that its code names.
_MODULES = (
    *("ctypes", "gc", "os", "random", "subprocess", "sys", "tempfile"),
    *("numpy", "torch", "torch_xla"),
)
_FROM = {
    "accumulate": "itertools",
    "pairwise": "itertools",
    "active_children": "multiprocessing",
    "current_process": "multiprocessing",
    "TorchDispatchMode": "torch.utils._python_dispatch",
}
_STARTS_PROCESSES = {"Process", "Pool", "ProcessPoolExecutor"}
_STARTS_WORKERS = {"num_workers", *_STARTS_PROCESSES}  # a DataLoader ends its own
_STARTS_OTHER_CHILDREN = {"fork", "forkpty", "popen", "Popen", "posix_spawn", "posix_spawnp"}
_LINE_LENGTH = 96


def export_script(plan: Plan) -> str:
    """Raises UsageError, with the reason, for a scenario that cannot stand alone."""
    source = Source(plan.scenario)
    if reason := _why_not(plan, source):
        raise UsageError(f"{plan.scenario.name} cannot be exported: {reason}")
    header = _HEADER.format(
        name=plain(plan.scenario.name).replace("coding", "Coding"),  # or Python reads an encoding
        backend=plan.backend,
        version=__version__,
    )
    header += _requirements(plan)
    preamble = _PREAMBLE.format(run=_DATACLASS_RUN if source.needs_real_run else _NAMESPACE_RUN)
    preamble += f"{_XLA_DEVICE}\n" if plan.backend == "xla" else "\n"
    harness = _with_imports(_harness(plan, source), source)
    return f"{header}{source.code(preamble)}\n\n{_DIVIDER}{harness}"


def _requirements(plan: Plan) -> str:
    """Inline script metadata. One script has one environment, so it is the leaky variant's."""
    if not (pins := plan.pins):
        return ""
    own = next(iter(pins.values()))
    others = {"torch": "torch>={}.{}".format(*OLDEST_TORCH), "numpy": "numpy"}
    needs = {pin.name: str(pin) for pin in own}
    needs |= {name: requirement for name, requirement in others.items() if name not in needs}
    lines = ["`uv run` installs what it needs."]
    if pins.get("fixed", own) != own:
        lines.append(f"For the fixed release, pin these instead: {pins_text(pins['fixed'])}")
    lines += ["/// script", 'requires-python = ">=3.10"']
    lines += [
        "dependencies = [",
        *(f'    "{requirement}",' for requirement in needs.values()),
        "]",
        "///",
    ]
    return "".join(f"# {line}\n" for line in lines)


def neighbours(plan: Plan) -> list[str]:
    """The files beside the scenario that it imports, which must travel with the script."""
    modules = Source(plan.scenario).modules - {"leakbench"}
    files = (file for name in modules for file in (f"{name}.py", f"{name}/__init__.py"))
    return sorted(file for file in files if (plan.scenario.path.parent / file).is_file())


def _why_not(plan: Plan, source: Source) -> str | None:
    if (framework := plan.scenario.facts.framework) != "torch":
        return f"it uses {framework}, and an exported script measures torch"
    if plan.scenario.has_workload and plan.scenario.facts.kind != "growth":
        return "it compares figures from two releases, and a script runs on one"
    if not plan.in_one_process:
        return "it runs in several ranks, which only leakbench's worker starts and drives in step"
    if used := source.words & _STARTS_OTHER_CHILDREN:
        return f"it uses {min(used)}, and a script can read only multiprocessing's children"
    if "still-filling" in plan.scenario.facts.tags:
        return "it grows to its last step, and only leakbench's search can tell that this will end"
    return plan.unsupported and f"it does not run on {plan.backend}, since {plan.unsupported}"


@functools.cache
def _template() -> jinja2.Template:
    text = Path(__file__).with_name("harness.py.jinja").read_text("utf-8")
    return jinja2.Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    ).from_string(text)


def _harness(plan: Plan, source: Source) -> str:
    scenario, words = plan.scenario, source.words
    meters, compared = readers_for(plan, source), compared_for(plan, source)
    seldom_read = {"size": plan.settings["size"], "rank": 0, "world_size": 1, "prepared": None}
    may_be_read = set(seldom_read) if _calls_others(source) else words
    seeded = {"random": "random" in source.modules, "numpy.random": {"numpy", "random"} <= words}
    return _template().render(
        backend=plan.backend,
        steps=plan.settings["steps"],
        seed=plan.settings["seed"],
        more={name: _literal(value) for name, value in seldom_read.items() if name in may_be_read},
        settings=_dict_code(plan.settings["values"]),
        variants=str(("workload",) if scenario.has_workload else scenario.variants).replace(
            "'", '"'
        ),
        seeded=[module for module, is_used in seeded.items() if is_used],
        prepares=source.own_names
        & {"prepare", *(f"prepare_{variant}" for variant in scenario.variants)},
        ends_steps=not scenario.facts.own_sync,
        starts_processes=words & _STARTS_PROCESSES,
        tuned=not plan.on_resident,
        meters=meters,
        label_width=max(len(reader.label) for reader in meters.values()),
        compared=compared,
        reading_code=" ".join(each.code for each in (*meters.values(), compared) if each),
        ratio=RATIO,
        trend=_trend_code(),
    )


@functools.cache
def _trend_code() -> str:
    """Return the judge's own test of a trace, with its constants written in and no annotations."""
    functions = []
    for function in (trend.lasting_rises, trend.trend):
        body = inspect.getsource(function).partition('    """')[2].replace(": Rises =", " =")
        body = re.sub(r"\b[A-Z_]{4,}\b", lambda name: str(getattr(limits, name[0])), body)
        arguments = ", ".join(inspect.signature(function).parameters)
        functions.append(f'def {function.__name__}({arguments}):\n    """{body}')
    return "\n\n".join(functions).rstrip()


def _literal(value: object) -> str:
    code = ast.unparse(ast.Constant(value))  # type: ignore[arg-type]
    return code if '"' in code else code.replace("'", '"')


def _dict_code(values: dict[str, object]) -> str:
    items = [f"{_literal(name)}: {_literal(value)}" for name, value in values.items()]
    if len(one_line := "{" + ", ".join(items) + "}") <= _LINE_LENGTH - len("RUN.settings = "):
        return one_line
    return "{\n" + "".join(f"    {item},\n" for item in items) + "}"


def _with_imports(harness: str, source: Source) -> str:
    """Where the scenario has taken a name of the harness, all of that goes into a function."""
    used = global_names(harness)
    taken = (used | {"*"}) & source.own_names
    if not taken:
        return _imports(used - source.plain_imports - {"os", "sys"}) + harness
    restored = sorted((used if "*" in taken else taken) & set(dir(builtins)) - {"__name__"})
    code = f"from builtins import {', '.join(restored)}\n" if restored else ""
    code += _imports(used) + (_NAMESPACE_RUN if "Run" in taken else "")
    code += harness.replace("\n\n\n", "\n\n")
    return f"def harness():\n{textwrap.indent(code, '    ')}\n\nharness()\n"


def _imports(names: set[str]) -> str:
    lines = [f"import {name}" for name in _MODULES if name in names]
    for module in dict.fromkeys(_FROM.values()):
        if wanted := [name for name, home in _FROM.items() if home == module and name in names]:
            lines.append(f"from {module} import {', '.join(wanted)}")
    return "\n".join(lines) + "\n\n"
