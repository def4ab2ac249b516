"""One record to be made: which passes it takes, and which meters decide it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .._base.pins import Pin
from .._envs.pinned import Installed
from .._judge.status import Status
from .._scenario.catalogue import Scenario
from .._scenario.pins import Pins, pins_of
from .._scenario.settings import Settings


def framework_on(scenario: Scenario, backend: str) -> str:
    """Where the scenario does not run, torch describes the backend for its skipped record."""
    return scenario.facts.framework if backend in scenario.facts.backends else "torch"


@dataclass(frozen=True)
class Plan:
    scenario: Scenario
    backend: str
    python: str
    settings: Settings
    release: Pin | None = None  # from --package
    # `with_packages` sets one of these: by variant, or why the packages are missing.
    installed: Mapping[str, Installed] = field(default_factory=dict)
    not_run: tuple[Status, str] | None = None

    @property
    def pins(self) -> Pins:
        return pins_of(self.scenario, self.release)

    @property
    def framework(self) -> str:
        return framework_on(self.scenario, self.backend)

    @property
    def on_resident(self) -> bool:
        """Whether resident memory decides, as the heap cannot show the pattern."""
        facts = self.scenario.facts
        return facts.resident or facts.kind in ("retention", "duplication")

    @property
    def in_one_process(self) -> bool:
        return "ranks" not in self.settings["values"]

    @property
    def is_plain_torch(self) -> bool:
        """torch on the CPU, the one case in which a worker may be forked from a warm process."""
        return self.backend == "cpu" and self.framework == "torch"

    @property
    def on_exact_heap(self) -> bool:
        """Whether tuned heap passes decide. Otherwise one fresh pass reads every meter."""
        return self.is_plain_torch and self.in_one_process and not self.on_resident

    @property
    def unsupported(self) -> str | None:
        """Why the scenario does not run on this backend."""
        facts = self.scenario.facts
        if self.backend in facts.backends:
            return None
        return facts.unsupported.get(self.backend, f"it is written for {', '.join(facts.backends)}")
