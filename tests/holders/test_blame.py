"""Which lines of one level of calls are blamed, from what a meter gained on each."""

import pytest

from leakbench._holders.blame import Cell, Evidence, losing_lines

LEAK = 80_000


def blamed(*lines, steps=3):
    """Each line is its gain, and the nodes that it has built."""
    cells = [
        Cell(1, ((0, number),), Evidence(gain, 1, set(range(steps))), nodes, False, True)
        for number, (gain, nodes) in enumerate(lines, 1)
    ]
    return {stack[0][1]: share for stack, share in losing_lines(cells, LEAK, 3).items()}


@pytest.mark.parametrize(
    ("lines", "shares"),
    [
        ([(81_000, 0), (-1000, 0)], {1: 1}),
        ([(500_000, 0), (80_000, 0), (-500_000, 0)], {2: 1}),
        ([(500_000, 0), (-420_000, 0)], {}),  # the second may lose it as it frees the first's
        ([(130_000, 56), (-50_000, 0)], {1: 1}),  # but here it has freed a graph
        ([(80_000, 300), (0, 0)], {}),  # which may also be all that a line has gained
        ([(40_000, 0), (20_000, 0), (20_000, 0)], {1: 0.5, 2: 0.25, 3: 0.25}),
    ],
)
def test_a_line_is_blamed_only_if_no_other_can_have_lost_the_memory(lines, shares):
    assert blamed(*lines) == shares


def test_two_steps_are_too_few():
    assert blamed((LEAK, 0), steps=2) == {}
