"""Which of a job's optimizer steps and forward calls end a round of its loop."""

import weakref
from collections import Counter

from ..._base.unpatched import thread

_MOST_CALLS_A_ROUND = 256


class Rounds:
    """Each method gives the number of rounds that a call completes."""

    def __init__(self) -> None:
        self._known: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        self._stepped: set[int] = set()  # the optimizers of this round
        self._first: int | None = None  # the model whose calls are counted
        self._calls: Counter[int] = Counter()  # of the others, since its last
        self._callers: set[tuple[int, int]] = set()  # each of those, with its thread

    def _is_new(self, subject: object) -> bool:
        is_new = id(subject) not in self._known
        if is_new:
            self._known[id(subject)] = subject
        return is_new

    def after_step(self, optimizer: object) -> int:
        """A loop has come round when an optimizer steps again, so a GAN's two make one step.

        A new optimizer that follows a forward call begins a new trial or phase.
        """
        has_called = self._first is not None or bool(self._calls)
        begins = self._is_new(optimizer) and (has_called or not self._stepped)
        self._count_calls_of(None)
        is_full = len(self._stepped) > _MOST_CALLS_A_ROUND
        is_round = begins or is_full or id(optimizer) in self._stepped
        if is_round:
            self._stepped.clear()
        self._stepped.add(id(optimizer))
        return int(is_round)

    def before_call(self, model: object) -> int:
        """Only one model's calls count, so that a model and its loss make one, on any threads.

        Models that are each called once, as when every request builds one, count as one model.
        """
        if "_is_replica" in vars(model):  # DataParallel's, inside the call of the model itself
            return 0
        if not self._is_new(model):
            return self._count(id(model))
        rounds = self._count(id(type(model)))
        self._calls[id(model)] = 1
        self._callers.add((id(model), thread.get_ident()))
        return rounds

    def _count(self, key: int) -> int:
        if key == self._first:
            self._count_calls_of(key)
            return 1
        calls, caller = self._calls[key], (key, thread.get_ident())
        if caller in self._callers or len(self._callers) > _MOST_CALLS_A_ROUND:
            self._count_calls_of(key)
            return max(calls, 1)
        self._calls[key] += 1
        self._callers.add(caller)
        return 0

    def _count_calls_of(self, key: int | None) -> None:
        self._first = key
        self._calls.clear()
        self._callers.clear()
