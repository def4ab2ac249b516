import collections
import weakref

import pytest

import leakbench
from leakbench._base.errors import UsageError
from leakbench._records.store import load_records

KIB = 1024


class Loader:
    def __init__(self, length):
        self.length = length

    def __iter__(self):
        return iter(range(self.length))


def only_record(folder):
    (record,), problems = load_records([folder])
    assert not problems
    return record


def test_it_warns_and_saves_before_the_loop_ends(tmp_path, capsys):
    hoard = []
    for step in leakbench.watch(Loader(10**9), output=tmp_path):
        hoard.append(bytearray(4 * KIB))
        if step % 100 == 1 and (warning := capsys.readouterr().err):
            assert only_record(tmp_path)["status"] == "unexpected_leak"
            break
        assert step < 20_000
    assert "leakbench: leak after" in warning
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


def test_a_leak_of_one_small_object_a_step_is_found(tmp_path):
    hoard = []
    watched = leakbench.watch(Loader(1000), output=tmp_path)
    for _ in watched:
        hoard.append(bytes(400))
    assert watched.result.verdict == "leak"
    assert watched.result.bytes_per_step == pytest.approx(456, rel=0.25)


def test_a_warning_is_taken_back_when_the_growth_stops(tmp_path, capsys):
    queue = collections.deque(maxlen=1000)
    watched = leakbench.watch(Loader(4000), output=tmp_path)
    for _ in watched:
        queue.append(bytearray(4 * KIB))
    assert watched.result.verdict == "clean"
    said = capsys.readouterr().err
    assert said.index("leak after") < said.index("the growth has stopped")


def test_items_pass_unchanged_and_are_not_kept(tmp_path):
    class Batch:
        pass

    assert list(leakbench.watch("abc", output=tmp_path)) == ["a", "b", "c"]
    assert len(leakbench.watch([1, 2], output=tmp_path)) == 2
    for batch in leakbench.watch((Batch() for _ in range(3)), output=tmp_path):
        reference = weakref.ref(batch)
        del batch
        assert reference() is None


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
