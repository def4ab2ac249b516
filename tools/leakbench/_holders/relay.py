"""Keep a deep graph safe to free after it has been walked.

torch frees a chain of nodes in a loop, but in recent releases (seen on 2.13) a node that has ever
had a Python object is freed by recursion, and some tens of thousands overflow the C stack. So
every few hundred nodes down, a relay takes over the last reference and drops it from a loop.
"""

from typing import Any, ClassVar

from .._base.unpatched import thread

# The most nodes that are freed by recursion before a relay takes over.
STRETCH = 512
METADATA_KEY = "leakbench_relay"


class Relay:
    """Lives in a node's metadata and refers only to its inputs, so it prolongs no life."""

    __slots__ = ("_inputs",)
    _waiting: ClassVar[dict[int, list[list[Any]]]] = {}
    # On the class, because a module's globals may be gone when the interpreter exits.
    _thread = staticmethod(thread.get_ident)

    def __init__(self, inputs: list[Any]) -> None:
        self._inputs = inputs

    def __del__(self) -> None:
        thread = self._thread()
        is_outermost = thread not in self._waiting
        waiting = self._waiting.setdefault(thread, [])
        waiting.append(self._inputs)
        del self._inputs
        if is_outermost:
            try:
                while waiting:
                    waiting.pop()
            finally:
                del self._waiting[thread]
