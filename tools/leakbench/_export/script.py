"""Putting the script together: the scenario, then the harness, then the settings."""

import ast
import builtins
import importlib.util
import pprint
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import __version__
from .._base.errors import UsageError
from .._base.text import plain
from .._runner.plan import Plan
from .._scenario.catalogue import PACKAGE
from .._scenario.facts import BACKENDS
from .inline import Symbol, imported_symbols, inline
from .scopes import Edit, Source, Use, bound_names, global_uses

TIMEOUT_SECONDS = 900  # for one step: a bisection may well run a debug build

_RUN = PACKAGE / "_scenario" / "contract.py", "Run"
_WORKER, _HARNESS = PACKAGE / "_worker", Path(__file__).with_name("harness")
_INSTEAD: dict[Symbol, Symbol] = {
    (_WORKER / "frameworks" / "__init__.py", "load_framework"): (
        _HARNESS / "passes.py",
        "load_framework",
    ),
    # These only give a dict's keys their types.
    (_WORKER / "protocol.py", "Job"): ("builtins", "dict"),
    (_WORKER / "protocol.py", "Measurement"): ("builtins", "dict"),
}

_HEADER = """\
# {name} on {backend}, exported by leakbench {version}. Run it with python; leakbench is not needed.
# It exits 1 while the leak is there, 0 when it is gone, and 125 when it cannot measure, which is
# what `git bisect run` wants. The scenario comes first, then the meters, and the settings last.
"""
_GUARD = """\
# Python exits 1 when an import fails, and git bisect would take that for the leak.
import os as _os, sys as _sys
_sys.excepthook = lambda *error, show=_sys.excepthook, end=_os._exit: (show(*error), end(125))
"""
_XLA_DEVICE = '_os.environ.setdefault("PJRT_DEVICE", "CPU")  # unset, torch_xla probes for a TPU\n'
_DIVIDER = f"""# {"=" * 98}
# The scenario ends here. The rest measures it, each variant in a process of its own.
# {"=" * 98}
"""


def export_script(plan: Plan) -> str:
    """Raises UsageError, with the reason, for a scenario that cannot stand alone."""
    if reason := _why_not(plan):
        raise UsageError(f"{plan.scenario.name} cannot be exported: {reason}")
    scenario, run_class = _standalone(plan)
    never = ["in_ranks", "rendezvous"]
    never += [f"backend == {name!r}" for name in BACKENDS if name != plan.backend]
    if not (plan.on_exact_heap and plan.scenario.facts.kind == "peak"):
        never.append("job['pass_name'] == 'peak'")
    # The worker looks for `prepare` among the globals, and must not find its own.
    taken = _names_in_use(ast.parse(scenario)) | {run_class: _RUN, "prepare": None}
    harness = inline((_HARNESS / "main.py", "reproduce"), taken, never, _INSTEAD)
    header = _HEADER.format(
        name=plain(plan.scenario.name).replace("coding", "Coding"),  # or Python reads an encoding
        backend=plan.backend,
        version=__version__,
    )
    call = _call(plan, harness.name)
    return f"{header}{scenario.rstrip()}\n\n\n{_DIVIDER}{harness.code}\n\n{call}"


def neighbours(plan: Plan) -> list[str]:
    """The files beside the scenario that it imports, which must travel with the script."""
    tree = ast.parse(plan.scenario.path.read_bytes())
    modules = {_top_module(it) for node in ast.walk(tree) for it in _imports_of(node)}
    files = (it for name in modules - {"leakbench"} for it in (f"{name}.py", f"{name}/__init__.py"))
    return sorted(it for it in files if (plan.scenario.path.parent / it).is_file())


def _why_not(plan: Plan) -> str | None:
    if (framework := plan.scenario.facts.framework) != "torch":
        return f"it uses {framework}, and an exported script measures torch"
    if not plan.in_one_process:
        return "it runs in several ranks, which only leakbench's worker starts and drives in step"
    return plan.unsupported and f"it does not run on {plan.backend}, since {plan.unsupported}"


def _imports_of(node: ast.AST) -> list[Symbol]:
    return [symbol for _, symbol in imported_symbols(node)] if isinstance(node, ast.stmt) else []


def _top_module(symbol: Symbol) -> str:
    return str(symbol[0] or symbol[1]).partition(".")[0]


def _standalone(plan: Plan) -> tuple[str, str]:
    """The scenario with `Run` in place of its import of leakbench, and the name that `Run` got."""
    source = Source(importlib.util.decode_source(plan.scenario.path.read_bytes()) + "\n")
    body = [it for it in source.tree.body if not _is_main_block(it)]
    edits: list[Edit] = [(*source.whole_lines(it), "") for it in source.tree.body if it not in body]
    imports = [
        (top, node)
        for top in body
        for node in ast.walk(top)
        if isinstance(node, ast.stmt) and "leakbench" in map(_top_module, _imports_of(node))
    ]
    taken = _names_in_use(source.tree)
    if taken.get("Run") == ("leakbench", "Run"):
        del taken["Run"]
    run = inline(_RUN, taken)
    guard = _GUARD + _XLA_DEVICE * (plan.backend == "xla") + "\n"
    start = source.whole_lines(next(it for it in body if not _must_come_first(it)))[0]
    place = source.whole_lines(imports[0][0])[0] if imports else len(source.data)
    edits += [(start, start, guard), (place, place, run.code)]
    uses = [use for node in body for use in global_uses(node)]
    for top, node in imports:
        stand_ins = list(_stand_ins(plan, node, uses, run.name))
        begin, end = source.span(node)
        alone = node is top and source.lines[node.lineno - 1].count(b";") == 0
        edits.append((begin, end, "; ".join(stand_ins) or ("" if alone else "pass")))
    return source.edited(edits), run.name


def _stand_ins(plan: Plan, node: ast.stmt, uses: list[Use], run_class: str) -> Iterator[str]:
    """Statements that bind what this import did, as far as the scenario uses it."""
    for name, symbol in imported_symbols(node):
        wanted = {it.attribute and it.attribute.attr for it in uses if it.name.id == name}
        if _top_module(symbol) != "leakbench":  # as in `import torch, leakbench`
            yield f"import {symbol[1]}" + ("" if name == _top_module(symbol) else f" as {name}")
        elif symbol == ("leakbench", "Run"):
            if name != run_class:
                yield f"{name} = {run_class}"
        elif symbol == ("", "leakbench") and wanted <= {"Run"}:
            yield f"{name} = type('leakbench', (), {{'Run': {run_class}}})"
        elif symbol != ("leakbench", "main") or wanted:
            raise UsageError(
                f"{plan.scenario.name} cannot be exported: "
                f"it takes more than Run from leakbench (line {node.lineno})"
            )


def _is_main_block(node: ast.stmt) -> bool:
    tests = ("__name__ == '__main__'", "'__main__' == __name__")
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) in tests


def _must_come_first(node: ast.stmt) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or (isinstance(node, ast.ImportFrom) and node.module == "__future__")


def _names_in_use(tree: ast.Module) -> dict[str, Symbol | None]:
    """The module's globals. One that only ever is the same import can be shared."""
    meanings: dict[str, set[Symbol | None]] = {}
    for node in tree.body:
        imports = dict(imported_symbols(node))
        for name in bound_names(node):
            meanings.setdefault(name, set()).add(imports.get(name))
    taken = {name: it.pop() if len(it) == 1 else None for name, it in meanings.items()}
    for inner in ast.walk(tree):
        if isinstance(inner, ast.Global):
            taken |= dict.fromkeys(inner.names)
    if "*" in taken:  # it may have brought any name that the scenario uses, and its own `max`
        used = (use.name.id for use in global_uses(tree))
        taken = dict.fromkeys([*dir(builtins), *used]) | taken
    return taken


def harness_arguments(plan: Plan) -> dict[str, Any]:
    facts = plan.scenario.facts
    settings = {key: it for key, it in plan.settings.items() if key not in ("given", "capped")}
    return {
        "backend": plan.backend,
        "settings": settings,
        "variants": plan.scenario.variants,
        "kind": facts.kind,
        "exact_heap": plan.on_exact_heap,
        "resident": plan.on_resident,
        "own_sync": facts.own_sync,
        "intended_growth": facts.intended_growth,
        "timeout": TIMEOUT_SECONDS,
    }


def _call(plan: Plan, reproduce: str) -> str:
    lines = ['if __name__ == "__main__":', f"    {reproduce}("]
    for name, value in harness_arguments(plan).items():
        start = f"        {name}="
        text = pprint.pformat(value, width=99 - len(start), sort_dicts=False)
        lines.append(start + text.replace("\n", "\n" + " " * len(start)) + ",")
    return "\n".join([*lines, "    )\n"])
