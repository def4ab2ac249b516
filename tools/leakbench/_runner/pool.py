"""The runner's end of the supervisors, and the jobs that it gives them."""

import contextlib
import json
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from .._base.children import describe_exit, start_child, with_python_path
from .._base.units import GIB
from .._meters.process import memory_limit
from .._records.environment import usable_cores
from .._records.privacy import scrub
from .._worker.protocol import BOOT, Job, Outcome, PassName
from .plan import Options, Plan

# Without the per-thread cache, a freed block counts as free at once. With a fixed threshold,
# a block's size does not depend on what was freed before it.
HEAP_TUNABLES = "glibc.malloc.tcache_count=0:glibc.malloc.mmap_threshold=33554432"
_TUNING = {"GLIBC_TUNABLES": (":", HEAP_TUNABLES), "MALLOC_CONF": (",", "tcache:false")}  # jemalloc
LONGEST_ERROR = 600


def worker_environ(*, tuned: bool) -> dict[str, str]:
    """The user's environment, made repeatable. Tunables would distort resident figures."""
    environ = dict(os.environ, PYTHONHASHSEED="0", PYTHONUNBUFFERED="1")
    environ |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    for name, (separator, ours) in _TUNING.items() if tuned else ():
        environ[name] = separator.join(filter(None, (environ.get(name), ours)))
    return environ


class _Supervisor:
    def __init__(self, python: str, environ: dict[str, str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = start_child(
            [python, str(BOOT), "supervisor"],
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environ,
        )
        assert self._process.stdin
        assert self._process.stdout
        self._jobs, self._messages = self._process.stdin, self._process.stdout

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def run(self, job: Job, on_step: Callable[[int], None]) -> Outcome:
        with contextlib.suppress(BrokenPipeError, ValueError):
            self._jobs.write(json.dumps(job).encode() + b"\n")
            self._jobs.flush()
            for line in self._messages:
                message = json.loads(line)
                if "outcome" in message:
                    outcome: Outcome = message["outcome"]
                    return outcome
                on_step(message["step"])
        self.stop()
        ending = describe_exit(self._process.wait())
        self._log.seek(0)
        last_output = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        return {"error": ": ".join([f"the worker's interpreter {ending}", *last_output])}

    def stop(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._jobs.close()
        self._process.terminate()  # it may be importing torch, and not yet reading

    def join(self) -> None:
        self._process.wait()
        self._messages.close()
        self._log.close()


class Pool:
    """Runs jobs from any thread, each under an idle supervisor or a new one."""

    def __init__(self, environ: dict[str, str]) -> None:
        self._environ = environ  # that of the supervisors, and so of forked workers
        self._lock = threading.Lock()
        self._all: list[_Supervisor] = []
        self._idle: dict[tuple[str, str], list[_Supervisor]] = {}  # by interpreter and packages
        self._stopped = False

    def run(
        self, python: str, job: Job, on_step: Callable[[int], None] = lambda _: None
    ) -> Outcome:
        packages = job["packages"]  # there from the start, since torch may import one of them
        job = job.copy()
        job["environ"] = job["environ"] and with_python_path(job["environ"], [packages])
        with self._lock:
            if self._stopped:
                return {"error": "the run was stopped"}
            idle = self._idle.setdefault((python, packages), [])
            if not idle:
                self._stop_those_with_packages()
                try:
                    idle.append(_Supervisor(python, with_python_path(self._environ, [packages])))
                except OSError as error:
                    return {"error": f"{python} cannot be started: {error.strerror}"}
                self._all.append(idle[0])
            supervisor = idle.pop()
        outcome = supervisor.run(job, on_step)
        if supervisor.alive:
            with self._lock:
                idle.append(supervisor)
        if "error" in outcome:
            outcome["error"] = _shortened(outcome["error"])
        if "unavailable" in outcome:
            outcome["unavailable"] = _shortened(outcome["unavailable"])
        return outcome

    def _stop_those_with_packages(self) -> None:
        """Each holds a torch, and has served its one variant."""
        for (_, packages), idle in self._idle.items():
            while packages and idle:
                self._all.remove(supervisor := idle.pop())
                supervisor.stop()
                supervisor.join()

    def stop(self) -> None:
        """Running jobs return with an error, and no more start."""
        with self._lock:
            self._stopped = True
        for supervisor in self._all:
            supervisor.stop()

    def join(self) -> None:
        for supervisor in self._all:
            supervisor.join()


def _shortened(message: str) -> str:
    """Scrubbed first, since half a secret is hard to recognise. The end names the line."""
    text, half = scrub(message), LONGEST_ERROR // 2
    return text if len(text) <= LONGEST_ERROR else f"{text[:half]} ... {text[-half:]}"


@contextlib.contextmanager
def open_pool(environ: dict[str, str], jobs: int) -> Iterator[tuple[Pool, ThreadPoolExecutor]]:
    """A pool, and `jobs` threads to drive it. Leaving the context stops every worker."""
    pool, threads = Pool(environ), ThreadPoolExecutor(jobs)
    try:
        yield pool, threads
    finally:
        pool.stop()
        threads.shutdown(cancel_futures=True)
        pool.join()


MOST_JOBS = 4
TIMEOUTS = {"small": 120, "source": 900}
SMALL_MEMORY_CAP = 4 * GIB


def default_jobs(plans: Sequence[Plan], options: Options) -> int:
    """Accelerators are not shared, and the source sizes take much of a machine's memory."""
    if options.jobs:
        return options.jobs
    on_host = {"cpu", "xla"} if os.environ.get("PJRT_DEVICE", "CPU") == "CPU" else {"cpu"}
    if options.size == "source" or any(plan.backend not in on_host for plan in plans):
        return 1
    return max(1, min(usable_cores(), MOST_JOBS, memory_limit() // (2 * GIB)))


def make_job(plan: Plan, options: Options, variant: str, name: PassName) -> Job:
    tuned = plan.is_plain_torch and name != "fresh"
    half = memory_limit() // 2
    default_cap = min(half, SMALL_MEMORY_CAP) if options.size == "small" else half
    pinned = plan.installed[variant].folder if variant in plan.installed else ""
    return Job(
        pass_name=name,
        path=str(plan.scenario.path),
        variant=variant,
        function="workload" if plan.scenario.has_workload else variant,
        framework=plan.framework,
        backend=plan.backend,
        settings=plan.settings,
        environ=None if tuned and options.fork else worker_environ(tuned=tuned),
        packages=os.pathsep.join(filter(None, [pinned, plan.build.dependencies.folder])),
        code=[] if name == "probe" else list(plan.build.folders),
        read_heap=True,
        collect_at=0,
        # Scenarios share a probe, so it answers for none of them.
        needs=[] if name == "probe" else plan.scenario.facts.needed_names,
        own_sync=plan.scenario.facts.own_sync,
        measured={},
        peaks=[],
        tensorboard=options.tensorboard,
        count=list(options.count),
        detector="",
        timeout=options.timeout or TIMEOUTS[options.size],
        memory_cap=options.memory_cap or default_cap,
    )
