"""A container that fills to a capacity that it states has a bound, and no other has."""

import functools
import gc
import itertools
import queue
from collections import OrderedDict, deque
from types import SimpleNamespace

import pytest
import torch

from leakbench._holders.holder import Bound


def item():
    return torch.ones(1024)


class Ring:
    def __init__(self):
        self.memory, self.capacity, self.position = [], 500, 0

    def push(self, value):
        if len(self.memory) < self.capacity:
            self.memory.append(None)
        self.memory[self.position] = value
        self.position = (self.position + 1) % self.capacity


class ModuloRing(Ring):
    def push(self, value):
        if self.position >= len(self.memory):
            self.memory.append(value)
        else:
            self.memory[self.position] = value
        self.position = (self.position + 1) % self.capacity


class Evicting:
    def __init__(self):
        self.__table, self.__limit = OrderedDict(), 500

    def push(self, value):
        self.__table[id(value)] = value
        self.trim()

    def trim(self):
        while len(self.__table) > self.__limit:
            self.__table.popitem(last=False)


class Sliced:
    def __init__(self):
        self.memory, self.options = [], {"size": 5e2}

    def push(self, value):
        self.memory.append(value)
        if len(self.memory) > self.options["size"]:
            del self.memory[:1]


class WarmingUp:
    """It tests the length only to wait for enough items, and nothing calls `trim`."""

    def __init__(self):
        self.memory = []

    def push(self, value):
        self.memory.append(value)
        return None if len(self.memory) < 8 else self.memory[-1]

    def trim(self):
        while len(self.memory) > 500:
            self.memory.pop(0)


def pushing(cls):
    store = cls()
    return lambda: store.push(item())


def window():
    recent = deque(maxlen=500)
    return lambda: recent.append(item())


def cached():
    table, keys = functools.lru_cache(500)(lambda key: item()), itertools.count()
    return lambda: table(next(keys))


def queued():
    batches = queue.Queue(500)
    return lambda: batches.put(item())


def slots(make):
    store, index = make(), itertools.count()

    def step():
        store[next(index)] = item()

    return step


def own_graphs():
    weight, losses = item().requires_grad_(), deque(maxlen=500)
    return lambda: losses.append(weight.exp().sum())


@pytest.mark.parametrize(
    "make",
    [
        *(window, cached, queued, own_graphs),
        lambda: slots(lambda: [None] * 500),
        lambda: slots(lambda: dict.fromkeys(range(500), False)),
    ],
)
def test_bounded(search, make):
    assert search(make())[0].bound == Bound(capacity=500, items=19, items_per_step=1)


def chained_graphs():
    states = deque([item().requires_grad_()], maxlen=500)
    return lambda: states.append(states[-1].exp())


def chained_items():
    nodes = deque([None], maxlen=500)
    return lambda: nodes.append(SimpleNamespace(parent=nodes[-1], data=item()))


def full_but_gaining():
    rows = deque([[], []], maxlen=2)
    return lambda: rows[0].append(item())


def also_kept_in_a_list():
    recent, everything = deque(maxlen=500), []

    def step():
        recent.append(item())
        everything.append(recent[-1])

    return step


@pytest.mark.parametrize(
    "make",
    [chained_graphs, chained_items, full_but_gaining, also_kept_in_a_list],
)
def test_not_bounded(search, make):
    assert search(make())[0].bound is None


@pytest.mark.parametrize("cls", [Ring, ModuloRing, Evicting, Sliced])
def test_a_length_that_the_code_tests_is_noted_and_is_no_bound(search, cls):
    holder = search(pushing(cls), traces=True)[0]
    assert (holder.bound, holder.limit.capacity) == (None, 500)


def test_a_length_that_has_been_passed_is_not_noted(search):
    assert search(pushing(WarmingUp), traces=True)[0].limit is None


def test_a_bounded_holder_does_not_hide_a_far_smaller_leak(search):
    recent, log = deque(maxlen=500), []

    def step():
        recent.append(torch.empty(2**18))
        log.append(len(log) / 7)

    assert [(it.path, bool(it.bound)) for it in search(step)] == [
        ("recent[*]", True),
        ("log[*]", False),
    ]


def test_tracing_begins_again_after_a_full_collection(search):
    push, steps = pushing(Ring), itertools.count()

    def step():
        if next(steps) == 19:  # the first that is traced
            gc.collect()
        push()

    holder = search(step, traces=True)[0]
    assert holder.kept_at and holder.limit.capacity == 500
