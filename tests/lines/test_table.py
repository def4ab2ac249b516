import dataclasses

from leakbench._lines import LineMemory
from leakbench._report.text import format_lines

ROWS = [
    LineMemory("train.py", "step", 9, "    for x in batches:", 11, 0, 0),
    LineMemory("train.py", "step", 10, "        kept.append(x)", 10, 2**20, 10 * 2**20),
    LineMemory("train.py", "clear", 14, "    kept.clear()", 1, 0, -2048),
]


ROWS = list(map(dataclasses.asdict, ROWS))


def test_one_block_for_each_function():
    assert format_lines(ROWS).splitlines() == [
        "train.py: step",
        "Line  Hits  Heap peak  Heap kept  Source",
        "   9    11        0 B        0 B  for x in batches:",
        "  10    10    1.0 MiB  +10.0 MiB      kept.append(x)",
        "",
        "train.py: clear",
        "Line  Hits  Heap peak  Heap kept  Source",
        "  14     1        0 B   -2.0 KiB  kept.clear()",
    ]


def test_cuda_columns():
    row = ROWS[2] | {"cuda_peak_bytes": 2**21, "cuda_kept_bytes": 512}
    assert format_lines([row]).splitlines()[1:] == [
        "Line  Hits  Heap peak  Heap kept  CUDA peak  CUDA kept  Source",
        "  14     1        0 B   -2.0 KiB    2.0 MiB     +512 B  kept.clear()",
    ]


def test_a_heap_that_was_not_read_has_no_columns():
    row = ROWS[2] | {"peak_bytes": None, "kept_bytes": None, "cuda_peak_bytes": 0}
    assert format_lines([row]).splitlines()[1] == "Line  Hits  CUDA peak  Source"
