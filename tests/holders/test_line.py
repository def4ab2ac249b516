"""The statement that keeps the memory is given, or nothing is."""

import linecache
import sys
import threading
from pathlib import Path

import pytest
import torch
from torch import nn

from leakbench._holders import Searcher, roots_of

CELL = """
kept = []
kept.append(torch.ones(1024))
for _ in range(3):
    kept.append(torch.ones(1024))  # here
    look()
"""


def texts(holders):
    return [line.text for line in holders[0].kept_at]


def remember(store, value):
    store.append(value)  # here


def test_the_target_is_followed_through_aliases_and_arguments(search):
    kept = {"train": [], "valid": []}

    def step():
        kept["valid"].append(None)
        kept["valid"].pop()
        alias = kept["train"]
        remember(alias, torch.ones(1024))

    assert texts(search(step)) == ["store.append(value)  # here"]


def test_a_chain_is_kept_by_the_assignment_in_the_loop(search):
    def loop():
        cell, state = nn.RNNCell(4, 4), torch.zeros(1, 4)
        state = state + 1
        while True:
            state = cell(torch.ones(1, 4), state)
            yield

    paused = loop()
    assert texts(search(paused.__next__)) == ["state = cell(torch.ones(1, 4), state)"]


def test_a_librarys_statement_comes_with_the_users_call(search):
    net = nn.Sequential(nn.ReLU(), nn.ReLU())

    def step():
        net[0].register_forward_hook(print).remove()
        net[1].register_forward_hook(print)

    library, user = search(step)[0].kept_at
    assert Path(library.file).name == "module.py"
    assert "_forward_hooks[" in library.text
    assert (user.file, user.text) == (__file__, "net[1].register_forward_hook(print)")


def test_two_statements_that_could_be_it_give_no_line(search):
    kept = []

    def step():
        if len(kept) < 0:
            kept.append(None)
        kept.append(torch.ones(1024))

    assert texts(search(step)) == []


def test_a_file_edited_since_it_was_loaded_gives_no_line(search, tmp_path):
    file, names = tmp_path / "job.py", {"kept": [], "torch": torch}
    source = "def step():\n    kept.append(torch.ones(1024))\n"
    exec(compile(source, file, "exec"), names)
    file.write_text(source)
    assert texts(search(names["step"])) == ["kept.append(torch.ones(1024))"]
    file.write_text(source.replace(":\n", ":\n    pass\n"))
    assert texts(search(names["step"])) == []


@pytest.mark.parametrize("from_another_thread", [False, True])
def test_a_cell_of_a_notebook(monkeypatch, from_another_thread):
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, CELL.splitlines(True), "<cell>"))
    searcher, snapshots = Searcher(), []

    def take(frame):
        roots = roots_of(frame)
        for name in set(roots) - {"kept"}:
            del roots[name]
        snapshots.append(searcher.snapshot(roots))

    def look():
        thread = threading.Thread(target=take, args=[sys._getframe(1)])
        if from_another_thread:
            thread.start()
            thread.join()
        else:
            thread.run()

    exec(compile(CELL, "<cell>", "exec"), {"torch": torch, "look": look})
    (line,) = searcher.holders(*snapshots[1:], 1)[0].kept_at
    assert (line.file, line.number) == ("<cell>", 5)
