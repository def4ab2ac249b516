import contextlib

import pytest

from leakbench._holders import Observer, Searcher, roots_of, tracing


@pytest.fixture
def search():
    """The holders that a step function shows over `steps` calls, and then with `traces`."""

    def run(step, *, steps=16, subject=None, whole_process=False, traces=False):
        subject, searcher = step if subject is None else subject, Searcher()
        for _ in range(3):
            step()
        searcher.mark(roots_of(subject), whole_process=whole_process)
        for _ in range(steps):
            step()
        holders = searcher.compare(roots_of(subject), steps)
        if not traces:
            return holders
        observer = Observer(searcher, lambda: roots_of(subject))
        follow(observer.trace(holders, None, is_named=True), step)
        return list(map(observer.completed, holders))

    return run


def follow(procedure, step):
    with contextlib.closing(procedure), contextlib.suppress(StopIteration):
        steps = None
        while True:
            with tracing.paused():
                procedure.send(steps)
            step()
            steps = 1
