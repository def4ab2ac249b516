"""The arguments that `check` and `watch` share, checked."""

from __future__ import annotations

import importlib.util
import math
import numbers
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from .._base.errors import UsageError
from .._base.files import check_writable
from .._base.units import parse_bytes
from .._judge.limits import DEFAULT_HEAP

if TYPE_CHECKING:
    from .._records.scalars import ScalarLog

Folder = str | os.PathLike[str]
Classes = Iterable[str | type] | str | type
Paths = Iterable[str] | str

DEFAULT_ALLOW = DEFAULT_HEAP.per_step


def holder_paths(ignore: Paths) -> tuple[str, ...]:
    paths = (
        tuple(ignore) if isinstance(ignore, Iterable) and not isinstance(ignore, str) else (ignore,)
    )
    if not all(isinstance(path, str) and path for path in paths):
        raise UsageError(f"ignore needs holders' paths, such as 'self.history', not {ignore!r}")
    return paths


def allowed_bytes(allow: float | str) -> float:
    size = parse_bytes(allow, "allow") if isinstance(allow, str) else allow
    if not isinstance(size, numbers.Real) or not 0 <= size < math.inf:
        raise UsageError(f"allow needs a number of bytes a step, 0 or more, not {allow!r}")
    return float(size)


def class_names(classes: Classes) -> list[str]:
    names = []
    for given in [classes] if isinstance(classes, str | type) else classes:
        name = f"{given.__module__}.{given.__name__}" if isinstance(given, type) else given
        if not isinstance(name, str) or not all(part.isidentifier() for part in name.split(".")):
            raise UsageError(
                f"count needs classes or their names, such as nn.Linear, not {given!r}"
            )
        names.append(name)
    return names


def check_tensorboard(folder: Folder | None, classes: list[str]) -> None:
    if folder is None:
        if classes:
            raise UsageError("instances are counted for TensorBoard, so name its folder too")
        return
    if importlib.util.find_spec("tensorboard") is None:
        raise UsageError("logging to TensorBoard needs its package: pip install tensorboard")
    check_writable(Path(folder))


def open_scalar_log(folder: Folder | None, count: Classes, share: float) -> ScalarLog | None:
    classes = class_names(count)
    check_tensorboard(folder, classes)
    if folder is None:
        return None
    from .._records.scalars import ScalarLog

    return ScalarLog(folder, classes, share)
