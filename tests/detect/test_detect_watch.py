import sys
import weakref

import numpy
import pytest

import leakbench
from leakbench._base.errors import UsageError
from support import load_records, run_python

KIB = 1024


class Loader:
    def __init__(self, length):
        self.length = length

    def __iter__(self):
        return iter(range(self.length))


def only_record(folder):
    (record,) = load_records(folder)
    return record


def test_it_warns_and_saves_before_the_loop_ends(tmp_path, capsys):
    hoard = []
    for step in leakbench.watch(Loader(10**9), output=tmp_path):
        hoard.append(bytearray(4 * KIB))
        if step % 100 == 1 and (warning := capsys.readouterr().err):
            assert only_record(tmp_path)["status"] == "unexpected_leak"
            break
        assert step < 20_000
    assert warning.startswith("\nleakbench: leak after")  # and so not on a progress bar's line
    assert "hoard[*]" in warning


def test_epochs_over_one_loader_add_up_and_find_a_leak_between_them(tmp_path):
    loader, scores = Loader(50), []
    for _ in range(20):
        for _ in leakbench.watch(loader, output=tmp_path):
            pass
        scores.append(bytearray(100 * KIB))
    result = leakbench.watch(loader, output=tmp_path).result
    assert (result.verdict, result.steps, str(result.holders[0])) == ("leak", 1000, "scores[*]")
    del loader
    assert only_record(tmp_path)["variants"]["observed"]["steps"] == 1000


def test_code_that_is_run_again_starts_afresh_while_its_epochs_add_up(tmp_path):
    loader = Loader(100)

    def epoch(history, size):
        watched = leakbench.watch(loader, output=tmp_path)
        for _ in watched:
            history.append(bytes(size))
        return watched

    def cell(size):
        history = []
        for _ in range(8):
            watched = epoch(history, size)
        return watched.result.verdict, watched.result.steps

    assert cell(4 * KIB) == ("leak", 800)
    assert cell(0) == ("clean", 800)
    assert cell(4 * KIB) == ("leak", 800)


def test_a_notebook_s_cell_starts_afresh_and_is_told_what_filled_the_memory(tmp_path):
    pytest.importorskip("IPython")
    source = """
from IPython import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell("import leakbench; watched = leakbench.watch(range(300))")
for _ in range(2):
    shell.run_cell("for _ in watched: pass")
shell.run_cell("for _ in watched: big = bytearray(2**24); bytearray(2**60)")
"""
    done = run_python("-c", source, cwd=tmp_path, IPYTHONDIR=str(tmp_path))
    assert done.stderr.count("after 300 steps") == 2, done.stderr
    assert "holds   big" in done.stderr


def test_a_leak_of_one_small_object_a_step_is_found(tmp_path):
    hoard = []
    watched = leakbench.watch(Loader(1000), output=tmp_path)
    for _ in watched:
        hoard.append(bytes(400))
    assert watched.result.verdict == "leak"
    assert watched.result.bytes_per_step == pytest.approx(456, rel=0.25)


def test_a_warning_is_taken_back_when_the_growth_stops(tmp_path, capsys):
    cache = []
    watched = leakbench.watch(Loader(4000), output=tmp_path)
    for step in watched:
        if step < 20:
            cache.append(bytearray(8 * KIB * KIB))
    assert watched.result.verdict == "clean"
    said = capsys.readouterr().err
    assert said.index("provisional") < said.index("the growth has stopped")


def test_items_pass_unchanged_and_are_not_kept(tmp_path):
    class Batch:
        pass

    assert list(leakbench.watch("abc", output=tmp_path)) == ["a", "b", "c"]
    assert len(leakbench.watch([1, 2], output=tmp_path)) == 2
    for batch in leakbench.watch((Batch() for _ in range(3)), output=tmp_path):
        reference = weakref.ref(batch)
        del batch
        assert reference() is None


def test_attributes_are_the_loaders(tmp_path):
    loader = Loader(3)
    watched = leakbench.watch(loader, output=tmp_path)
    watched.length += 1
    assert (loader.length, list(watched)) == (4, [0, 1, 2, 3])
    assert not hasattr(watched, "dataset")


def test_a_long_run_sees_no_growth_of_its_own(tmp_path):
    watched = leakbench.watch(Loader(200_000), output=tmp_path)
    for _ in watched:
        pass
    result = watched.result
    assert result.verdict == "clean"
    assert abs(result.bytes_per_step) < 1
    assert len(only_record(tmp_path)["variants"]["observed"]["traces"]["heap"]["steps"]) <= 1024


def test_a_folder_that_fails_does_not_end_the_job(tmp_path, capsys):
    folder = tmp_path / "records"
    watched = leakbench.watch(Loader(20), output=folder)
    folder.write_text("now a file")
    assert len(list(watched)) == 20
    assert "not saved" in capsys.readouterr().err


def test_what_cannot_be_looped_over_is_refused():
    with pytest.raises(UsageError, match="loop over"):
        leakbench.watch(3)


def test_an_array_can_be_resized_in_place_while_it_is_traced(tmp_path):
    rows = numpy.zeros(0)
    for _ in leakbench.watch(range(30), output=tmp_path):
        rows.resize(rows.size + 700_000)
    assert only_record(tmp_path)["variants"]["observed"]["holders"][0]["path"] == "rows"


def test_the_dict_from_locals_stays_as_the_job_has_it(tmp_path):
    def train(rate):
        config, kept = locals(), []
        config["rate"] = 5
        for _ in leakbench.watch(range(30), output=tmp_path):
            kept.append(bytearray(5 * KIB * KIB))
        return config

    assert train(1) == {"rate": 5, "tmp_path": tmp_path}


def test_what_follows_the_loop_is_not_traced(tmp_path):
    loader, kept = Loader(10**9), []
    for _ in leakbench.watch(loader, output=tmp_path):
        kept.append(bytearray(5 * KIB * KIB))
        if (tracer := sys.gettrace()) or len(kept) == 40:
            break
    assert tracer
    assert sys.gettrace() is None


GATHERS = """
import leakbench
def main():
    {scope}
    outputs, gradients = [], bytearray(2**23)
    for _ in leakbench.watch(range(40)):
        outputs.append(bytearray(2**18))
    del gradients
    {end}
main()
"""


@pytest.mark.parametrize(
    ("scope", "end", "verdict"),
    [
        ("global outputs", "outputs.clear()", "clean"),
        ("global outputs", "del outputs", "clean"),
        ("global outputs", "pass", "leak"),
        ("global outputs, moved", "moved, outputs = outputs, []", "leak"),
        ("pass", "pass", "leak"),
        ("pass", "globals()['outputs'] = len(outputs)", "leak"),
    ],
)
def test_a_short_job_leaks_unless_a_last_snapshot_finds_it_empty(tmp_path, scope, end, verdict):
    (tmp_path / "job.py").write_text(GATHERS.format(scope=scope, end=end))
    done = run_python("job.py", cwd=tmp_path)
    assert done.stderr.startswith(f"leakbench: {verdict} after 40 steps"), done.stderr
    holder, line = ("harmless", "filled") if verdict == "clean" else ("holder", "line  ")
    assert f"{holder}  outputs[*]" in done.stderr and f"{line}  job.py:7" in done.stderr


def test_a_list_that_is_emptied_after_the_search_has_failed_is_no_leak(tmp_path):
    source = GATHERS.format(scope="global outputs", end="outputs.clear()")
    breaks = "from leakbench._holders import Searcher; Searcher.probe = None"
    (tmp_path / "job.py").write_text(breaks + source)
    done = run_python("job.py", cwd=tmp_path)
    assert "The search failed with TypeError" in done.stderr
    assert done.stderr.startswith("leakbench: clean after 40 steps"), done.stderr


@pytest.mark.parametrize(("allow", "verdict"), [(None, "clean"), (300, "leak")])
def test_a_small_log_of_numbers_is_named_and_is_clean_unless_less_is_allowed(
    tmp_path, allow, verdict
):
    log, watched = [], leakbench.watch(Loader(1000), allow=allow, output=tmp_path)
    for step in watched:
        log.append({"step": step, "losses": [step / n for n in range(1, 9)]})
    assert watched.result.verdict == verdict
    assert "log[*]" in str(watched.result)


def test_a_loop_that_starts_with_no_descriptor_free_still_runs(tmp_path):
    job = """if True:
    import contextlib, os, resource, weakref
    from leakbench import watch
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    with contextlib.suppress(OSError):
        while True:
            os.dup(1)
    items = (item for item in range(5))
    loop = watch(items)
    for item in loop:
        break
    print(item, sum(items), loop.result.verdict)
    for batch in watch({n} for n in range(1)):
        alive = weakref.ref(batch)
        del batch
        print(alive())
    """
    done = run_python("-c", job, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "0 10 inconclusive\nNone\n"), done.stderr
    assert done.stderr.count("not watching this loop: [Errno 24] Too many open files") == 1
