import dataclasses
import json
import sys

import pytest
import torch

from leakbench._lines import profile_lines
from leakbench._meters.heap import why_malloc_is_blind

MIB = 2**20
pytestmark = pytest.mark.skipif(bool(why_malloc_is_blind()), reason="needs glibc's heap")


def about(size):
    return pytest.approx(size, abs=32 * 1024)


def mebibyte(**options):
    return torch.ones(MIB // 4, **options)


def by_source(action, **options):
    return {row.source.strip(): row for row in profile_lines(action, [__file__], **options)}


def test_peak_and_kept_bytes():
    kept = []

    def action():
        for _ in range(3):
            x = mebibyte()
            x.sin().cos().sum()
            kept.append(x + 1)
            del x

    by_source(action)  # what torch sets up at an operator's first use is not under test
    rows = by_source(action)
    figures = {source: (row.hits, row.peak_bytes, row.kept_bytes) for source, row in rows.items()}
    assert figures["x = mebibyte()"] == (3, about(MIB), about(3 * MIB))
    assert figures["x.sin().cos().sum()"] == (3, about(2 * MIB), about(0))
    assert figures["kept.append(x + 1)"] == (3, about(MIB), about(3 * MIB))
    assert figures["del x"] == (3, about(0), about(-3 * MIB))
    nested = rows["return torch.ones(MIB // 4, **options)"]
    assert (nested.file, nested.function, nested.hits) == ("test_profile.py", "mebibyte", 3)
    assert nested.line == mebibyte.__code__.co_firstlineno + 1
    assert json.loads(json.dumps(dataclasses.asdict(nested)))["cuda_peak_bytes"] is None


def test_small_objects_show_and_bookkeeping_does_not():
    floats = [None] * 1000
    for _ in range(16):  # a list that grows leaves chunks in malloc's cache, until that is full
        list(map(float, range(1000)))

    def action():
        for _ in range(40):
            pass
        floats[:] = map(float, range(1000))

    rows = by_source(action)
    assert abs(rows["pass"].kept_bytes) <= 256
    assert rows["floats[:] = map(float, range(1000))"].kept_bytes == pytest.approx(32_000, rel=0.1)


def test_generator_that_is_already_paused():
    def loop():
        kept = []
        while True:
            kept.append(mebibyte())
            yield

    paused = loop()
    next(paused)
    rows = by_source(lambda: (next(paused), next(paused)))
    assert "kept = []" not in rows
    assert rows["kept.append(mebibyte())"].kept_bytes == about(2 * MIB)
    assert rows["yield"].hits == 2
    assert paused.gi_frame.f_trace is None


def test_recursion_is_counted_once():
    kept = []

    def descend(depth):
        kept.append(descend(depth - 1) if depth else mebibyte())

    row = by_source(lambda: descend(3))["kept.append(descend(depth - 1) if depth else mebibyte())"]
    assert (row.hits, row.kept_bytes) == (4, about(MIB))


def test_other_files_are_left_out():
    assert profile_lines(mebibyte, ["elsewhere.py"]) == []


def test_trace_function_is_restored_after_an_error():
    def earlier(frame, event, arg):
        return None

    previous = sys.gettrace()
    sys.settrace(earlier)
    try:
        with pytest.raises(ZeroDivisionError):
            profile_lines(lambda: 1 / 0, [__file__])
        assert sys.gettrace() is earlier
    finally:
        sys.settrace(previous)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_an_error_not_zeros():
    with pytest.raises(RuntimeError, match="no GPU"):
        profile_lines(mebibyte, [__file__], cuda=True)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_peak_and_kept_bytes():
    def action():
        x = mebibyte(device="cuda")
        x.sin().cos()

    rows = by_source(action, cuda=True)
    first, second = rows['x = mebibyte(device="cuda")'], rows["x.sin().cos()"]
    assert (first.cuda_peak_bytes, first.cuda_kept_bytes) == (MIB, MIB)
    assert second.cuda_peak_bytes == 2 * MIB
