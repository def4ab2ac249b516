import pytest

from leakbench._holders import Searcher, roots_of


@pytest.fixture
def search():
    """The holders that a step function shows over `steps` calls."""

    def run(step, *, steps=16, subject=None, whole_process=False):
        subject, searcher = step if subject is None else subject, Searcher()
        for _ in range(3):
            step()
        before = searcher.snapshot(roots_of(subject), whole_process=whole_process)
        for _ in range(steps):
            step()
        after = searcher.snapshot(roots_of(subject), whole_process=whole_process)
        return searcher.holders(before, after, steps)

    return run
