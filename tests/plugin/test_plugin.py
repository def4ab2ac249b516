"""`pytest --leakbench`, on small suites in processes of their own."""

import re

import pytest

from support import leakbench, load_records, run_python

LIBRARY = """
import ctypes, functools
kept = []
def remember(size):
    kept.append(bytearray(size))
def lose(size):
    ctypes.pythonapi.PyMem_RawMalloc(size)
@functools.lru_cache(maxsize=50_000)
def cached(key):
    return bytes(500)
"""
HEALTHY = """
import logging, unittest, warnings, pytest
@pytest.fixture(scope="module")
def shared():
    print("set up once")
    yield [bytes(1000)]
    print("torn down once")
@pytest.mark.parametrize("size", [10, 10_000])
def test_fixtures(size, shared, tmp_path, monkeypatch, caplog, capsys, record_property):
    (tmp_path / "file").write_bytes(bytes(size))
    monkeypatch.setenv("NAME", "value")
    logging.warning("logged")
    warnings.warn("warned")
    record_property("name", "value")
class TestPlain:
    def test_gets_a_new_object(self):
        assert not vars(self)
        self.data = bytes(1000)
class TestOfUnittest(unittest.TestCase):
    def setUp(self):
        self.rows = [bytes(1000)]
    def test_subtests(self):
        for number in range(2):
            with self.subTest(number=number):
                self.rows.append(number)
def test_skips():
    pytest.skip("skipped")
@pytest.mark.xfail
def test_is_expected_to_fail():
    assert False
"""


def run_pytest(folder, source, *options, ini=""):
    (folder / "library.py").write_text(LIBRARY)
    (folder / "test_suite.py").write_text(source)
    (folder / "pytest.ini").write_text(f"[pytest]\n{ini}")
    return run_python("-m", "pytest", *options, cwd=folder, OMP_NUM_THREADS="1")


def outcomes(done):
    return re.sub(r" in [\d.]+s.*", "", done.stdout.splitlines()[-1]).strip("= ")


@pytest.mark.parametrize("options", [[], ["-n", "2"]])
def test_a_healthy_suite_ends_as_it_does_without_the_flag(tmp_path, options):
    plain = run_pytest(tmp_path, HEALTHY, *options)
    done = run_pytest(tmp_path, HEALTHY, "--leakbench", *options)
    assert (done.returncode, outcomes(done)) == (0, outcomes(plain)), done.stdout
    assert "Clean: 4. Leaking: 0. Not judged: 0." in done.stdout


def test_a_wider_fixture_is_set_up_once_and_its_failure_is_reported(tmp_path):
    source = HEALTHY.replace('print("torn down once")', 'raise OSError("torn down once")')
    done = run_pytest(tmp_path, source, "--leakbench", "-s")
    assert len(re.findall("^.*\\.py set up once", done.stdout, re.MULTILINE)) == 1, done.stdout
    assert "1 error" in outcomes(done) and "OSError: torn down once" in done.stdout


def test_without_the_flag_nothing_heavy_is_imported(tmp_path):
    source = """
import sys, pytest
@pytest.mark.leaks("known")
def test_modules():
    assert "leakbench._plugin.options" in sys.modules
    assert not sys.modules.keys() & {"torch", "numpy", "leakbench._plugin.protocol"}
"""
    done = run_pytest(tmp_path, source, "--strict-markers")
    assert done.returncode == 0, done.stdout
    assert not (tmp_path / ".leakbench").exists()


@pytest.mark.parametrize("options", [[], ["-n", "2"]])
def test_leaks_fail_with_their_lines_and_one_cause_is_one_entry(tmp_path, options):
    source = """
import library, pytest
@pytest.mark.parametrize("size", [2000, 9000])
def test_remembers(size):
    library.remember(size)
def test_loses():
    library.lose(3000)
"""
    done = run_pytest(tmp_path, source, "--leakbench", *options)
    assert (done.returncode, outcomes(done)) == (1, "3 failed"), done.stdout
    summary = done.stdout.partition("= leakbench =")[2]
    assert re.search(r"leak in 2 tests: up to heap in use \+8\.\d KiB a run", summary), summary
    assert "library.kept[*]" in summary
    assert "library.py:5  kept.append(bytearray(size))" in summary
    assert "library.py:7  ctypes.pythonapi.PyMem_RawMalloc(size)" in summary


def test_what_stops_growing_is_no_leak_and_what_a_first_run_leaves_is_listed(tmp_path):
    source = """
import itertools, library
numbers = itertools.count()
def test_fills_a_cache():
    library.cached(next(numbers))
def test_warms_up():
    if len(library.kept) < 30:
        library.remember(2**22)
"""
    done = run_pytest(tmp_path, source, "--leakbench")
    assert done.returncode == 0, done.stdout
    assert re.search(r"4\.0 MiB  test_suite.py::test_warms_up", done.stdout), done.stdout


def test_a_leak_beside_memory_that_comes_and_goes_is_not_clean(tmp_path):
    source = """
import itertools, library
numbers, window = itertools.count(), []
def test_loses():
    window.clear() if next(numbers) % 2 else window.append(bytearray(5000))
    library.lose(3000)
"""
    assert "Clean: 0." in run_pytest(tmp_path, source, "--leakbench").stdout


def test_a_test_that_is_not_judged_keeps_its_outcome(tmp_path):
    source = """
import time, library, pytest
def test_only_once():
    library.remember(1000)
    assert len(library.kept) == 1
def test_slow():
    time.sleep(1.1)
@pytest.mark.runs_once
def test_marked():
    library.lose(3000)
def test_fails():
    assert False
"""
    done = run_pytest(tmp_path, source, "--leakbench", ini="leakbench_slow = 1")
    assert outcomes(done) == "1 failed, 3 passed", done.stdout
    for reason in ("it cannot be repeated", "it is too slow", "it is marked runs_once"):
        assert f"Not judged, since {reason}:" in done.stdout


def test_a_known_leak_is_allowed_by_a_marker_its_id_or_its_line(tmp_path):
    source = """
import library, pytest
@pytest.mark.leaks("known")
def test_marked():
    library.lose(3000)
def test_listed():
    library.lose(3000)
def test_by_its_line():
    library.remember(3000)
@pytest.mark.leaks("mended", strict=True)
def test_mended():
    pass
"""
    ini = "leakbench_allow =\n  *::test_listed\n  library.py:5"
    done = run_pytest(tmp_path, source, "--leakbench", ini=ini)
    assert outcomes(done) == "1 failed, 3 passed", done.stdout
    assert "FAILED test_suite.py::test_mended" in done.stdout


def test_a_peak_that_rose_fails_a_comparison(tmp_path):
    source = "import torch\ndef test_sums():\n    torch.ones({}).sum()\n"
    for folder, size in (("before", "2**18"), ("after", "3 * 2**18")):
        run_pytest(tmp_path, source.format(size), "--leakbench", f"--leakbench-output={folder}")
    (record,) = load_records(tmp_path / "after")
    assert record["variants"]["observed"]["peak_bytes"] == pytest.approx(3 * 2**20, rel=0.05)
    done = leakbench("compare", "before", "after", "--fail-on-regression", cwd=tmp_path)
    assert done.returncode == 1 and "regression" in done.stdout, done.stdout + done.stderr
    for command in (
        ["report", "after"],
        ["history", "test_suite.py::test_sums", "before", "after"],
    ):
        done = leakbench(*command, cwd=tmp_path)
        assert "test_sums" in done.stdout.replace("\\", ""), done.stdout + done.stderr
