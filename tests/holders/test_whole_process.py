"""Holders that the user's names do not reach, all planted at once in a fresh process."""

import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import leakbench

SCRIPT = """
import dataclasses, gc, json, linecache, sys, threading
import torch
from leakbench._holders import Searcher, count_instances

def block(kib):
    return torch.ones(kib * 256)

class Pair(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.both = x + 1, x + 2
        return ctx.both

class Cyclic:
    def __init__(self):
        self.me, self.table = self, block(32)

def wait(ready):
    batch = block(48)
    ready.set()
    threading.Event().wait()

def fail():
    history = []
    raise ValueError

def step(index):
    Pair.apply(block(8).requires_grad_())
    Cyclic()
    linecache.cache[index] = block(64)
    _oh[index] = globals()[f"_{index}"] = block(80)
    sys.last_traceback.tb_next.tb_frame.f_locals["history"].append(block(96))
    ready = threading.Event()
    threading.Thread(target=wait, args=(ready,), daemon=True).start()
    ready.wait()

def keep_error():
    try:
        fail()
    except ValueError as error:
        sys.last_traceback = error.__traceback__

_oh = Out = {}
old = [Cyclic(), Cyclic()]
keep_error()
step(0)
gc.disable()
gc.freeze()
searcher = Searcher()
searcher.mark({}, whole_process=True)
for index in range(1, 21):
    step(index)
growing = searcher.compare({}, 20)
searcher.mark({}, whole_process=True)
idle = searcher.compare({}, 20)
print(json.dumps({
    "growing": [dataclasses.asdict(each) for each in growing],
    "idle": [each.describe() for each in idle],
    "frozen": count_instances(["Cyclic"]),
}))
"""


@pytest.fixture(scope="module")
def found():
    environment = {**os.environ, "PYTHONPATH": str(Path(leakbench.__file__).parent.parent)}
    command = [sys.executable, "-c", SCRIPT]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("path", "evidence", "kib"),
    [
        ("sys.last_traceback.tb_frame.f_locals['history'][*]", "traceback", 96),
        ("Out[*]", "notebook", 80),
        ("linecache.cache[*]", "tensors", 64),
        ("<thread in wait>.batch", "threads", 48),
        ("<unrooted Cyclic>.table", "unrooted", 32),
        ("<unrooted PairBackward>.both", "unrooted", 24),
    ],
)
def test_holder_is_named(found, path, evidence, kib):
    holders = {each["path"]: each for each in found["growing"]}
    assert holders[path]["evidence"] == evidence
    assert holders[path]["bytes"] / 20 == pytest.approx(kib * 1024, abs=2048)


def test_the_search_does_not_find_itself(found):
    assert found["idle"] == []


def test_frozen_instances_are_counted(found):
    # The one that became garbage before the freeze is beyond reach.
    assert found["frozen"]["Cyclic"] == 2 + 20


def test_what_no_root_reaches_is_counted_though_libraries_use_up_the_budget(monkeypatch):
    from leakbench._holders import Searcher, walk

    class Tangle:
        def __init__(self):
            self.me, self.load = self, bytes(2**16)

    monkeypatch.setattr(walk, "MOST_WORK", 1000)
    searcher = Searcher()
    gc.collect()
    gc.freeze()  # stands for the libraries
    gc.disable()
    try:
        searcher.mark({}, whole_process=True)
        for _ in range(50):
            Tangle()
        found = searcher.compare({}, 50)
    finally:
        gc.enable()
        gc.unfreeze()
    assert "Tangle" in found[0].path
