"""The `time` and `_thread` modules as they were before the job could patch them.

A test that mocks `time.sleep` must not see our calls, and gevent must not turn our threads into
greenlets.
"""

import _thread as thread
import time
from types import SimpleNamespace
from typing import TYPE_CHECKING

__all__ = ["thread", "time"]

if not TYPE_CHECKING:
    thread = SimpleNamespace(**vars(thread))
    time = SimpleNamespace(**vars(time))
