"""Start the watch in a Python process, and then run the `sitecustomize` that this file hides.

`leakbench watch` puts this folder first on PYTHONPATH, so every Python below it runs this file,
however old. One that cannot load leakbench runs on, and is judged from outside.
"""
# ruff: noqa: PTH100, PTH118, PTH120

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def start(settings):  # type: (str) -> None
    """Load the command's own leakbench, whatever is installed here, and start its watcher."""
    import importlib.util

    if "leakbench" not in sys.modules:
        file = os.path.abspath(os.path.join(_HERE, "..", "..", "..", "__init__.py"))
        spec = importlib.util.spec_from_file_location("leakbench", file)
        assert spec and spec.loader
        package = sys.modules["leakbench"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
    importlib.import_module("leakbench._detect.inside.watcher").start(settings)


def _start_before_the_program(settings):  # type: (str) -> None
    path = sys.path[:]
    imported = set(sys.modules)
    # PYTHONPATH goes last while we import, or a file of the user's could stand in for a module.
    theirs = set(map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    sys.path.sort(key=theirs.__contains__)
    try:
        start(settings)
    finally:
        sys.path[:] = path
        if "leakbench._detect.inside.program" in sys.modules:
            program = sys.modules["leakbench._detect.inside.program"]
            program.unload_shadowed(set(sys.modules) - imported)


if __name__ == "sitecustomize":
    sys.path[:] = [folder for folder in sys.path if folder != _HERE]
    _ours = sys.modules.pop(__name__)  # Python 2 empties a module that nothing refers to
    try:
        if sys.version_info >= (3, 10) and "LEAKBENCH_WATCH" in os.environ:
            _start_before_the_program(os.environ["LEAKBENCH_WATCH"])
    except Exception:  # the job comes first
        pass
    __import__("sitecustomize")  # if there is no other, Python passes over the error
