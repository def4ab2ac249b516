"""The heap as the profiled code would have left it, without the profiler's own allocations."""

from array import array
from collections.abc import Callable

from .._meters.heap import python_bytes
from .._meters.malloc import malloc_bytes

_MALLOC, _PYTHON, _MALLOC_AT_RESUME, _PYTHON_AT_RESUME, _LEVEL, _HIGHEST = range(6)


class HeapCounter:
    """Adds up only what changes between `resume` and the next `pause`."""

    def __init__(self, *, reads_heap: bool) -> None:
        # `int()` is 0, for a profile of CUDA alone.
        self._malloc: Callable[[], int] = malloc_bytes if reads_heap else int
        self._python: Callable[[], int] = python_bytes if reads_heap else int
        # In an array, because a Python int is itself an allocation.
        self._state = array("q", [0] * 6)

    @property
    def level(self) -> int:
        return self._state[_LEVEL]

    @property
    def highest(self) -> int:
        """The highest level in the stretch that has just been paused."""
        return self._state[_HIGHEST]

    def resume(self) -> None:
        self._state[_HIGHEST] = self._state[_LEVEL]
        self._state[_PYTHON_AT_RESUME] = self._python()
        self._state[_MALLOC_AT_RESUME] = self._malloc()

    def pause(self) -> None:
        state = self._state
        state[_MALLOC] = self._malloc()
        state[_PYTHON] = self._python()
        state[_LEVEL] += state[_MALLOC] - state[_MALLOC_AT_RESUME]
        state[_LEVEL] += state[_PYTHON] - state[_PYTHON_AT_RESUME]
        state[_HIGHEST] = max(state[_HIGHEST], state[_LEVEL])

    def sample(self) -> None:
        """Look for a peak. Tensors come from malloc, and the other reading is far slower."""
        state = self._state
        level = self._malloc() - state[_MALLOC_AT_RESUME] + state[_LEVEL]
        state[_HIGHEST] = max(state[_HIGHEST], level)
