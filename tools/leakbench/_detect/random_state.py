"""Putting the global random generators back, since the number of steps in a check varies."""

import contextlib
import random
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def random_state_kept() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        if numpy_random := sys.modules.get("numpy.random"):
            undo.callback(numpy_random.set_state, numpy_random.get_state(legacy=False))
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_initialized():
                undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        xla = sys.modules.get("torch_xla.core.xla_model")
        if xla and sys.modules["_XLAC"]._xla_runtime_is_initialized():
            undo.callback(xla.set_rng_state, xla.get_rng_state())
        yield
