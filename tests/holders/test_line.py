"""The line that was seen to keep the memory is given, or nothing is."""

import gc
import linecache
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn


def item():
    return torch.ones(1024)


@pytest.fixture
def lines(search):
    return lambda step: [line.text for line in search(step, traces=True)[0].kept_at]


def remember(store, value):
    store.append(value)


def test_an_addition_that_is_taken_out_again_or_never_runs_is_not_the_line(lines):
    kept = {"train": []}

    def step():
        kept["train"].append(None)
        kept["train"].pop()
        if len(kept) < 0:
            kept["train"].append(item())
        alias = kept["train"]
        remember(alias, item())

    assert lines(step) == ["store.append(value)"]


def test_a_chain_is_kept_by_the_assignment_in_the_loop(lines):
    def loop():
        cell, state = nn.RNNCell(4, 4), torch.zeros(1, 4)
        state = state + 1
        while True:
            state = cell(torch.ones(1, 4), state)
            yield

    assert lines(loop().__next__) == ["state = cell(torch.ones(1, 4), state)"]


def test_an_update_in_place(lines):
    weight, meter = item().requires_grad_(), SimpleNamespace(mean=item())

    def step():
        scaled = weight * 2
        meter.mean.add_(scaled)

    assert lines(step) == ["meter.mean.add_(scaled)"]


def test_a_variable_that_is_bound_to_something_larger(lines):
    bank = item()

    def step():
        nonlocal bank
        larger = torch.cat([bank, item()])
        bank = larger

    assert lines(step) == ["bank = larger"]


def test_a_linked_list(lines):
    box = SimpleNamespace(head=None)

    def step():
        link = SimpleNamespace(previous=box.head, data=item())
        box.head = link

    assert lines(step) == ["box.head = link"]


def test_a_librarys_line_comes_with_the_users_call(search):
    net = nn.Sequential(nn.ReLU(), nn.ReLU())

    def step():
        net[0].register_forward_hook(print).remove()
        net[1].register_forward_hook(print)

    library, user = search(step, traces=True)[0].kept_at
    assert Path(library.file).name == "module.py"
    assert "_forward_hooks[" in library.text
    assert (user.file, user.text) == (__file__, "net[1].register_forward_hook(print)")


def test_a_thread_that_was_already_running_and_not_the_line_that_waits_for_it(lines):
    kept = []
    with ThreadPoolExecutor(1) as pool:
        assert lines(lambda: pool.submit(remember, kept, item()).result()) == [
            "store.append(value)"
        ]


def test_a_thread_that_each_step_starts(lines):
    kept = []

    def step():
        thread = threading.Thread(target=remember, args=(kept, item()))
        thread.start()
        thread.join()

    assert lines(step) == ["store.append(value)"]


def test_a_rare_addition_is_waited_for(search):
    kept, steps = [], iter(range(10**6))

    def step():
        if next(steps) % 50 == 0:
            kept.append(item())

    (line,) = search(step, steps=200, traces=True)[0].kept_at
    assert line.text == "kept.append(item())"


def test_what_is_in_quotes_is_left_out(lines):
    kept = []

    def step():
        kept.append((item(), "hunter2", f"pw{len(kept)}", b"""secret"""))

    assert lines(step) == ['kept.append((item(), "...", f"...", b"""..."""))']


def test_a_file_edited_since_it_was_loaded_gives_a_number_and_no_text(lines, tmp_path):
    file, names = tmp_path / "job.py", {"kept": [], "torch": torch}
    source = "def step():\n    kept.append(torch.ones(1024))\n"
    exec(compile(source, file, "exec"), names)
    file.write_bytes(source.replace("\n", "\r\n").encode("utf-8-sig"))
    assert lines(names["step"]) == ["kept.append(torch.ones(1024))"]
    file.write_text(source.replace(":\n", ":\n    pass\n"))
    assert lines(names["step"]) == [""]


def test_a_cell_of_a_notebook(search, monkeypatch):
    cell = ["kept = []\n", "def step():\n", "    kept.append(item())\n"]
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, cell, "<cell>"))
    exec(compile("".join(cell), "<cell>", "exec"), names := {"item": item})
    (line,) = search(names["step"], traces=True)[0].kept_at
    assert (line.file, line.number, line.text) == ("<cell>", 3, "kept.append(item())")


def test_a_debugger_keeps_its_place(lines):
    kept, calls = [], []

    def debugger(frame, event, value):
        calls.extend([event] if frame.f_code is remember.__code__ else [])

    sys.settrace(debugger)
    try:
        assert lines(lambda: remember(kept, item())) == []
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(None)
    assert len(calls) == len(kept)


def test_a_debugger_that_starts_during_the_tracing_keeps_its_place(search):
    kept = []

    def debugger(frame, event, value):
        pass

    def step():
        kept.append(item())
        if sys.gettrace():
            sys.settrace(debugger)

    try:
        search(step, traces=True)
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(None)


def test_tracing_leaves_nothing_behind(lines):
    kept, callbacks = [], gc.callbacks.copy()
    assert lines(lambda: remember(kept, item()))
    assert (sys.gettrace(), threading.gettrace(), gc.callbacks) == (None, None, callbacks)


def test_a_holder_that_the_job_drops_while_it_is_traced_is_freed_at_once(search):
    box, was_freed = SimpleNamespace(kept=[]), []

    def step():
        box.kept.append(item())
        if sys.gettrace():
            first = weakref.ref(box.kept[0])
            box.kept = []
            was_freed.append(first() is None)

    search(step, traces=True)
    assert was_freed and all(was_freed)


def test_a_compiled_function_is_not_compiled_again(lines):
    graphs, kept = [], []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    @torch.compile(backend=backend)
    def double(x):
        return x * 2

    def step():
        kept.append(double(item()))

    assert lines(step) == ["kept.append(double(item()))"]
    assert len(graphs) == 1


def test_an_earlier_addition_that_is_taken_out_later_is_not_the_line(lines):
    table = {}

    def step():
        table[None] = True
        table[len(table)] = item()
        del table[None]

    assert lines(step) == ["table[len(table)] = item()"]


def test_a_comment_is_not_shown(lines):
    kept = []

    def step():
        kept.append(item())  # the old password was hunter2

    assert lines(step) == ["kept.append(item())"]
