"""The search runs none of the user's code, and leaves the process as it was."""

import gc
import os
import signal
import subprocess
import sys
import threading
import traceback
import weakref

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from leakbench._base.harmless import collector_paused, suppress
from leakbench._holders import Searcher, count_instances
from leakbench._holders.raw import MISSING, attribute
from leakbench._holders.whole_process import census_candidates
from support import environ


def with_traps(base, calls, metaclass=type):
    def trap(name):
        def record(*args, **kwargs):
            calls.append(name)
            raise AssertionError(name)

        return record

    methods = [
        "getattribute",
        "getattr",
        "len",
        "iter",
        "repr",
        "eq",
        "hash",
        "bool",
        "sizeof",
        "getitem",
    ]
    body = {f"__{name}__": trap(name) for name in methods}
    body |= {name: trap(name) for name in ("items", "values", "keys", "untyped_storage")}
    body |= {name: property(trap(name)) for name in ("__class__", "grad_fn", "grad", "value")}
    if base is torch.Tensor:
        body["__torch_function__"] = classmethod(trap("torch_function"))
    elif base is not type:
        body["__dict__"] = property(trap("dict"))
    return metaclass(f"Trapped{base.__name__}", (base,), body)


def test_no_override_is_called():
    calls = []
    metaclass = with_traps(type, calls)
    trapped = [with_traps(base, calls, metaclass)() for base in (object, list, dict, set, tuple)]
    list.append(trapped[1], torch.ones(2))
    dict.update(trapped[2], key=torch.ones(2))
    trapped.append(
        torch.ones(2, requires_grad=True).sin().as_subclass(with_traps(torch.Tensor, calls))
    )
    trapped += [weakref.proxy(trapped[0]), type(trapped[0])]

    class Spy(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            calls.append(func)
            return func(*args, **(kwargs or {}))

    calls.clear()
    try:
        with Spy():
            Searcher().mark({"trapped": trapped}, whole_process=True)
            count_instances(["Tensor", "dict"])
        assert calls == []
    finally:
        trapped.clear()
        gc.collect()  # the classes would trip up any later code that lists all subclasses


def test_saved_tensors_are_neither_unpacked_nor_recomputed():
    calls, weight = [], torch.ones(4, requires_grad=True)

    def body(x):
        calls.append("forward")
        return x.sin().exp()

    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, calls.append):
        hooked = weight.sin()
    recomputed = checkpoint(body, weight, use_reentrant=False)
    Searcher().mark({"hooked": hooked, "recomputed": recomputed})
    assert calls == ["forward"]
    recomputed.sum().backward()
    assert torch.equal(weight.grad, weight.detach().sin().exp() * weight.detach().cos())


@pytest.mark.parametrize("whole_process", [False, True])
def test_nothing_is_kept_alive_and_nothing_is_collected(whole_process):
    """The collector is on, and the search makes many times the objects that would set it off."""
    searcher, collections, threshold = Searcher(), [], gc.get_threshold()
    tensor = torch.ones(4, requires_grad=True).sin()
    alive = weakref.ref(tensor)
    roots = {f"kept{number}": [[tensor]] for number in range(5 * threshold[0])}

    def note(phase, info):
        frames = traceback.walk_stack(sys._getframe())
        collections.extend(phase for frame, _ in frames if frame.f_code.co_name == "_snapshot")

    gc.callbacks.append(note)
    try:
        searcher.mark(roots, whole_process=whole_process)
    finally:
        gc.callbacks.remove(note)
    del tensor, roots
    assert alive() is None
    assert collections == []
    assert (gc.isenabled(), gc.get_threshold()) == (True, threshold)


def test_deep_chains_are_walked_and_can_still_be_freed():
    total, nested = torch.zeros((), requires_grad=True), None
    first = weakref.ref(total)
    searcher = Searcher()
    searcher.mark({"total": total, "nested": nested})
    for step in range(100_000):
        total = total.neg()
        nested = [nested] if step % 10 == 0 else nested
    holders = searcher.compare({"total": total, "nested": nested}, 100_000)
    assert holders[0].describe() == "total -> grad_fn: +1 node a step"
    del total  # without the relays, torch 2.13 overflows the C stack here
    assert first() is None


def test_containers_that_another_thread_changes():
    searcher, table, members, done = Searcher(), {}, set(), threading.Event()

    def churn():
        while not done.is_set():
            for key in range(2000):
                table[key] = [key]
                members.add(str(key))
            table.clear()
            members.clear()

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        searcher.mark(roots := {"table": table, "members": members})
        found = {it.path for _ in range(30) for it in searcher.compare(roots, 1)}
        assert all(path.startswith(("table", "members")) for path in found)
    finally:
        done.set()
        thread.join()


def test_a_wrapper_subclass_is_not_asked_anything():
    calls = []

    class Wrapper(torch.Tensor):
        def __new__(cls, inner):
            asked = {"dispatch_device": True, "dispatch_layout": True}
            self = cls._make_wrapper_subclass(
                cls, inner.shape, dispatch_sizes_strides_policy="sizes", **asked
            )
            self.inner = inner
            return self

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            calls.append(func)
            return NotImplemented

    searcher, kept = Searcher(), [Wrapper(torch.ones(1024))]
    searcher.mark({"kept": kept})
    kept.append(Wrapper(torch.ones(1024)))
    (holder,) = searcher.compare({"kept": kept}, 1)
    assert calls == []
    assert 4096 < holder.bytes_per_step < 2 * 4096


def test_a_tuple_under_construction_is_not_held():
    held = []

    def items():
        held.append(census_candidates())
        yield 1

    assert tuple(items()) == (1,)  # which shrinks the tuple, and fails if another refers to it


def test_a_child_forked_during_a_search_has_its_collector():
    threshold = gc.get_threshold()
    with collector_paused():
        if (child := os.fork()) == 0:
            os._exit(gc.get_threshold() != threshold)
    assert os.waitpid(child, 0)[1] == 0


def test_a_collector_that_the_job_turns_off_during_a_search_stays_off():
    with collector_paused():
        gc.disable()
    is_enabled = gc.isenabled()
    gc.enable()
    assert not is_enabled


def test_only_errors_of_the_searchs_own_calls_are_swallowed():
    def handler(number, frame):
        raise AttributeError

    before = signal.signal(signal.SIGUSR1, handler)
    with pytest.raises(AttributeError), suppress(AttributeError):
        signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)
    assert attribute(type("Slotted", (), {"__slots__": ("unset",)})(), "unset") is MISSING


ASKS_TWICE = """
import sys, threading, time
from leakbench._holders.moments import MainThreadCall
def trace_briefly():
    sys.settrace(lambda *_: None)
    asker = threading.Thread(target=call.ask)
    asker.start()
    asker.join()
    sys.settrace(None)
    done.append(True)
done, call = [], MainThreadCall(lambda: done or trace_briefly())
call.ask()
while not done:
    time.sleep(0.01)
"""


def test_the_timer_may_ask_again_while_the_main_thread_starts_to_trace():
    subprocess.run([sys.executable, "-c", ASKS_TWICE], env=environ(), check=True, timeout=120)
