"""What a night asks of asv: to build an environment, to store figures, and to draw the site.

    python -m leakbench._tracking.asv_process TASK ARGUMENT...

It runs in the clone, as a process of its own. When its input closes, as it does however the
nightly dies, it stops all that asv has started.
"""

import contextlib
import json
import os
import shutil
import signal
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any, NoReturn

import psutil
from asv.benchmarks import Benchmarks
from asv.commands.publish import Publish
from asv.config import Config
from asv.console import log
from asv.environment import ExistingEnvironment, get_environments
from asv.machine import Machine
from asv.plugin_manager import plugin_manager
from asv.repo import get_repo
from asv.results import Results
from asv.runner import run_benchmarks
from asv.util import UserError

from .._base.children import when_parent_ends
from .._base.files import write_atomically
from .nights import machine_facts


def install(config: Any, name: str, commit: str) -> None:
    (environment,) = get_environments(config, [name])
    environment.create()
    environment.install_project(config, get_repo(config), commit)


def store(config: Any, name: str, commit: str, machine: str, pattern: str) -> None:
    """File the records' figures as that environment's. Any interpreter can read them."""
    (measured,) = get_environments(config, [name])
    here, repository = ExistingEnvironment(config, "same", {}, {}), get_repo(config)
    facts = machine_facts(machine)
    results = Results(
        facts | {"python": measured.python} | measured.requirements,
        measured.requirements,
        commit,
        repository.get_date(commit),
        measured.python,
        measured.name,
        measured.env_vars,
    )
    folder = Path(config.results_dir)
    results.load_data(folder)
    # asv writes in place, where a kill or a full disk would cut a stored result short.
    with tempfile.TemporaryDirectory() as draft:
        config.results_dir = draft
        benchmarks = Benchmarks.discover(config, repository, [here], [commit], regex=pattern)
        run_benchmarks(benchmarks, here, results, show_stderr=True, launch_method="forkserver")
        benchmarks.save()
        results.save(draft)
        machine_file = json.dumps(facts | {"version": Machine.api_version})
        write_atomically(folder / machine / "machine.json", machine_file)
        for file in Path(draft).rglob("*.json"):
            write_atomically(folder / file.relative_to(draft), file.read_bytes())
    if failed := [name for name, code in results.errcode.items() if code]:
        raise UserError(f"{failed[0]} failed")


def publish(config: Any) -> None:
    """asv deletes the old site first, so it builds the new one elsewhere."""
    site = Path(config.html_dir)
    config.html_dir = f"{site}.partial"
    Publish.run(config)
    shutil.rmtree(site, ignore_errors=True)
    Path(config.html_dir).rename(site)


def _stop(*_: object) -> NoReturn:
    # Parents come first, so that none takes the end of its child for a failure to be recorded.
    family = psutil.Process().children(recursive=True)
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for process in family:
            with contextlib.suppress(psutil.Error):
                stop(process)
        family = psutil.wait_procs(family, timeout=1)[1]
    os._exit(1)


def _main(task: str, *arguments: str) -> None:
    signal.signal(signal.SIGHUP, _stop)
    # The main thread does the stopping, so that asv itself goes no further meanwhile.
    main_thread = threading.get_ident()
    when_parent_ends(lambda: signal.pthread_kill(main_thread, signal.SIGHUP))
    log.enable()
    config = Config.load()
    for plugin in config.plugins:
        plugin_manager.import_plugin(plugin)
    tasks: dict[str, Any] = {"install": install, "store": store, "publish": publish}
    try:
        tasks[task](config, *arguments)
    except UserError as error:
        sys.exit(f"\nerror: {error}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
