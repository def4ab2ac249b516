"""What keeps the watch cheap: when a forked process wakes, and when a statement is due."""

from ..._base.units import BATCH, Unit
from ..._base.unpatched import time
from ..._judge.decision import Verdict
from ..._judge.limits import ALIKE, CLEAN_STEPS, HELD_BYTES
from ..._meters.pages import own_pages
from ..monitor import Monitor
from ..session import MOST_SECONDS_UNSAVED, News

# Waking takes some 50 ms, since each page that a fork writes to is copied. This makes that 2%.
_LONGEST_SLEEP_SECONDS = 2.5
_SHARE = 0.002  # of the job's time, for statements that only bring the last one up to date
_OVERDRAFT_SECONDS = 0.1  # beyond that share, for those that follow a burst of steps


class Sleep:
    """A forked process is not measured until it has gained memory, or has lasted."""

    def __init__(self) -> None:
        self.has_just_set_up = False  # its first batch has taken memory, as every batch will
        self._since = time.monotonic()
        self._bytes = own_pages().peak
        self._batches = 0

    def has_gained(self) -> bool:
        return own_pages().peak - self._bytes >= HELD_BYTES

    def is_over(self) -> bool:
        return time.monotonic() - self._since > _LONGEST_SLEEP_SECONDS or self.has_gained()

    def ends_at_batch(self) -> bool:
        """Count the start of a batch in a DataLoader's worker, and return True to wake it."""
        self._batches += 1
        self.has_just_set_up = self._batches == ALIKE and self.has_gained()
        if self._batches == ALIKE:
            self._bytes = own_pages().peak
        return self._batches > ALIKE and (self._batches >= CLEAN_STEPS or self.has_gained())


class StatementPacer:
    """A process may die at any moment, so its last statement must not be far behind."""

    def __init__(self) -> None:
        self.stated_at = self._paid_at = time.monotonic()
        self._stated: dict[Unit, tuple[int, Verdict]] = {}  # each loop's steps and verdict then

    def spend(self, seconds: float) -> None:
        self.stated_at = time.monotonic()
        self._paid_at = max(self._paid_at, self.stated_at) + seconds / _SHARE

    def is_due_at_step(self, monitor: Monitor, news: News | None) -> bool:
        """Return True if there is growth or another verdict, or the last statement is old."""
        is_main = monitor.unit is not BATCH
        if not news:
            paid_at = self._paid_at if is_main else float("inf")
            return time.monotonic() >= min(paid_at, self.stated_at + MOST_SECONDS_UNSAVED)
        decision = news.decision
        steps, verdict = self._stated.get(monitor.unit, (0, Verdict.INCONCLUSIVE))
        has_doubled = not steps <= monitor.steps < ALIKE * steps  # a timer also starts again
        has_growth = decision.findings.has_growth or bool(decision.findings.holders)
        is_due = has_growth or decision.verdict is not verdict or (has_doubled and is_main)
        if is_due:
            self._stated[monitor.unit] = monitor.steps, decision.verdict
        return is_due

    def is_due_in_pause(self, has_new_steps: bool, stated_peak: int) -> bool:
        """Return True if there are steps to tell of, or pages that the command would ask about."""
        if time.monotonic() < self._paid_at - _OVERDRAFT_SECONDS / _SHARE:
            return False
        return has_new_steps or own_pages().peak - stated_peak >= HELD_BYTES
