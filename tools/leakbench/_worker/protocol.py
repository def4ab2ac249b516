"""What the runner, the supervisor and a worker tell each other, failures included."""

import mmap
import traceback
from pathlib import Path
from typing import Any, Literal, TypedDict

from .._meters.trace import Trace
from .._scenario.facts import Settings

BOOT = Path(__file__).with_name("boot.py")

PassName = Literal[
    "probe", "fresh", "heap", "peak", "alive", "holders", "lines", "tensorboard", "detect"
]


class Job(TypedDict):
    """One pass over one variant."""

    pass_name: PassName
    path: str
    variant: str
    function: str  # of the scenario, that it runs
    framework: str
    backend: str
    settings: Settings
    # The environment of a fresh interpreter, or None to fork one that has imported torch.
    environ: dict[str, str] | None
    packages: str  # folders that go first on PYTHONPATH, or nothing
    # Those of a commit's build, which go before them. A supervisor serves many commits.
    code: list[str]
    read_heap: bool
    collect_at: int  # a step after which to collect, or 0
    needs: list[str]
    own_sync: bool
    measured: dict[str, Any]  # the traces and the terms, for the search to explain
    peaks: list[int]  # of each rank, for the pass that looks at what is alive there
    tensorboard: str
    count: list[str]
    detector: str
    timeout: float
    memory_cap: int


class Measurement(TypedDict):
    """What a pass found. Readings in bytes are above the baseline; counts are as read."""

    baseline: dict[str, int]
    traces: dict[str, Trace]
    peaks: dict[str, int]
    kept: dict[str, int]
    collected: dict[str, int]  # read after gc.collect(), with the variant still paused
    collected_early: dict[str, int]  # the same at the step `collect_at`
    trimmed: dict[str, int]  # of ranks only, read after malloc_trim
    closed: dict[str, int]
    rank_peaks: list[int]  # on their devices; empty without ranks or a device
    steps: int
    results: list[float | None]
    notes: list[str]
    blind: list[str]  # a sentence for each kind of memory that no meter saw
    collector_on: bool  # at the last step
    modules: dict[str, str]  # the file of each one that was imported


class Outcome(TypedDict, total=False):
    """`value` when the pass ended well, else one of the others."""

    value: Any
    error: str
    modules: dict[str, str]  # beside an error, those that had been imported
    absent: str  # a name that the scenario needs, and that is not there
    unavailable: str


class Slots:
    """A few numbers in a shared mapping, which a worker can update without allocating."""

    STARTED = 0  # the framework is imported
    STEP = 1
    TREE_PEAK = 2  # sampled by the supervisor
    HAD_CHILDREN = 3

    def __init__(self, folder: Path) -> None:
        with (folder / "slots").open("a+b") as file:
            file.truncate(mmap.PAGESIZE)
            self.values = memoryview(mmap.mmap(file.fileno(), mmap.PAGESIZE)).cast("q")


class UnavailableError(Exception):
    """This interpreter or machine does not have the backend or the framework."""


class WorkerError(Exception):
    """A failure whose message is already the whole story."""


def describe_exception(error: BaseException, scenario: str) -> str:
    """The exception, and the line of the scenario that it came through."""
    if isinstance(error, WorkerError):
        return str(error)
    message = " ".join(str(error).split())
    text = f"{type(error).__name__}: {message}" if message else type(error).__name__
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == scenario
    ]
    return f"{text} ({Path(scenario).name}, line {frames[-1].lineno})" if frames else text
