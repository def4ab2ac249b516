"""Which of a loop's steps are traced, for the line that keeps its memory."""

from collections.abc import Callable

from .._holders.observe import LEVEL_STEPS, Tracing


class TracedSteps:
    def __init__(self) -> None:
        self._procedure: Tracing | None = None
        self._again: Callable[[], Tracing] | None = None
        self._first = self._latest = 0

    @property
    def is_planned(self) -> bool:
        return self._procedure is not None

    def plan(self, procedure: Callable[[], Tracing], first: int, *, is_rare: bool) -> None:
        self.stop()
        self._procedure, self._again = procedure(), None if is_rare else procedure
        self._first, self._latest = first, 0

    def is_due(self, step: int) -> bool:
        return self.is_planned and step >= self._first

    def has_just_begun(self, step: int) -> bool:
        return self.is_due(step) and step <= self._first + LEVEL_STEPS

    def resume(self, step: int) -> None:
        assert self._procedure
        before, self._latest = self._latest, step
        try:
            if before:
                self._procedure.send(step - before)
            else:
                self._first = step
                next(self._procedure)
        except StopIteration:
            self._procedure = None

    def interrupt(self, step: int) -> None:
        """The loop has ended for now. Only rare growth can come from what runs meanwhile."""
        if self._procedure and self._again:
            self.plan(self._again, step + 1, is_rare=False)

    def stop(self) -> None:
        procedure, self._procedure = self._procedure, None
        if procedure:
            procedure.close()
