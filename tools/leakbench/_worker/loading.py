"""Loading a scenario file as a module."""

import importlib.util
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType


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
