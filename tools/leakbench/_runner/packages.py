"""Trends or installing what the plans' variants pin, before any worker starts."""

import contextlib
import functools
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from .._base.pins import Pin, pins_text
from .._base.text import say
from .._envs.builder import BuildError
from .._envs.index import PackageIndex
from .._envs.pinned import Installed, pinned_packages
from .plan import Plan


@contextlib.contextmanager
def with_packages(plans: Sequence[Plan], index: PackageIndex) -> Iterator[list[Plan]]:
    """The plans, each with its packages or with why it cannot run."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def find(pins: tuple[Pin, ...], python: str, installs: bool) -> Installed | str | None:
            try:
                packages = pinned_packages(pins, python, index, say if installs else None)
                return stack.enter_context(packages)
            except BuildError as error:
                return f"{pins_text(pins)} could not be installed: {error}"

        def completed(plan: Plan) -> Plan:
            installed, scenario = {}, plan.scenario
            for variant, pins in {} if plan.unsupported or plan.not_run else plan.pins.items():
                found = find(pins, plan.python, scenario.is_asked_for)
                if found is None:
                    name = shlex.quote(scenario.name if scenario.built_in else scenario.path.name)
                    reason = f"it needs {pins_text(pins)}, which `leakbench run {name}` installs"
                    return replace(plan, not_run=("skipped", reason))
                if isinstance(found, str):
                    return replace(plan, not_run=("failed", found))
                installed[variant] = found
            return replace(plan, installed=installed)

        yield list(map(completed, plans))
