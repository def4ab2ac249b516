"""Each kind of holder is named, with the evidence and the bytes that it really has."""

import collections
import functools
import itertools
import logging
import queue
import threading
import types

import numpy as np
import pytest
import torch
from torch import nn

from leakbench._holders import Searcher
from leakbench._holders.explanation import explains
from leakbench._holders.holder import scaled_to

BLOCK = 64 * 1024
needs_saved_data = pytest.mark.skipif(
    not hasattr(torch._C._autograd.SavedTensor, "data"),
    reason="this torch shows a saved tensor only by unpacking it",
)


def block(**options):
    return torch.ones(BLOCK // 4, **options)


def assert_holds_a_block(holders, path, evidence):
    assert [(each.path, each.evidence) for each in holders] == [(path, evidence)]
    assert BLOCK <= holders[0].bytes_per_step < BLOCK + 4096


class Slotted:
    __slots__ = ("items", "unset")

    def __init__(self):
        self.items = []


@pytest.mark.parametrize(
    ("make", "add", "path"),
    [
        (list, lambda kept: kept.append(block()), "kept[*]"),
        (set, lambda kept: kept.add(block()), "kept[*]"),
        (collections.deque, lambda kept: kept.append(block()), "kept[*]"),
        (dict, lambda kept: kept.update({len(kept): block()}), "kept[*]"),
        (dict, lambda kept: kept.update({f"step {len(kept)}": block()}), "kept[*]"),
        (lambda: {"a": [], "b": []}, lambda kept: kept["b"].append(block()), "kept['b'][*]"),
        (Slotted, lambda kept: kept.items.append(block()), "kept.items[*]"),
        (queue.Queue, lambda kept: kept.put(block()), "kept.queue[*]"),
        (queue.SimpleQueue, lambda kept: kept.put(block()), "kept[*]"),
        (lambda: itertools.cycle(block() for _ in range(99)), next, "kept[*]"),
        (list, lambda kept: kept.append(np.ones(BLOCK // 8)), "kept[*]"),
        (list, lambda kept: kept.append(block().numpy()), "kept[*]"),
        (list, lambda kept: kept.append(block().untyped_storage()), "kept[*]"),
        (list, lambda kept: kept.extend(block().chunk(4)), "kept[*]"),
        (
            types.SimpleNamespace,
            lambda kept: setattr(kept, f"x{len(vars(kept))}", block()),
            "kept.*",
        ),
    ],
)
def test_containers(search, make, add, path):
    kept = make()
    assert_holds_a_block(search(lambda: add(kept)), path, "tensors")


def test_dict_that_outgrows_its_named_keys(search):
    kept = {}
    holders = search(lambda: kept.update({f"step {len(kept)}": block()}), steps=64)
    assert_holds_a_block(holders, "kept[*]", "tensors")


@pytest.mark.parametrize(
    "view", [lambda: block()[:4], lambda: block()[:4].numpy(), lambda: np.ones(BLOCK // 8)[:4]]
)
def test_view_pins_its_storage(search, view):
    features = []
    holders = search(lambda: features.append(view()))
    assert holders[0].path == "features[*]"
    assert_holds_a_block(holders, "features[*]", "view")


def test_buffer_that_grows_by_cat(search):
    net = nn.Sequential(nn.Identity(), nn.Linear(2, 2))
    net[1].register_buffer("bank", torch.empty(0))

    def step():
        net[1].bank = torch.cat([net[1].bank, block()])

    assert_holds_a_block(search(step), "net.1.bank", "tensors")


def test_sparse_tensors_count_their_parts(search):
    kept = []
    (holder,) = search(lambda: kept.append(torch.eye(1024).to_sparse()))
    assert holder.bytes_per_step == pytest.approx(1024 * (4 + 2 * 8), abs=1024)


def test_meta_tensors_have_no_data(search):
    kept = []
    (holder,) = search(lambda: kept.append(block(device="meta")))
    assert holder.bytes_per_step < 1024


def test_lru_cache(search):
    table = functools.lru_cache(maxsize=None)(lambda key: block())
    keys = itertools.count()
    assert_holds_a_block(search(lambda: table(next(keys))), "table[*]", "cache")


def test_class_attribute(search):
    class Logger:
        records = []  # noqa: RUF012

    logger = Logger()
    assert_holds_a_block(
        search(lambda: logger.records.append(block())), "Logger.records[*]", "tensors"
    )


def test_hook_table(search):
    layer = nn.Linear(2, 2)
    holders = search(lambda: layer.register_forward_hook(lambda *_, seen=block(): None))  # noqa: B008
    assert_holds_a_block(holders, "layer._forward_hooks[*].seen", "hooks")


def test_one_hook_registered_again_and_again(search):
    weight = torch.ones(2, requires_grad=True)
    (holder,) = search(lambda: weight.register_hook(print))
    assert (holder.path, holder.evidence) == ("weight._backward_hooks[*]", "hooks")
    assert holder.gain.startswith("+1 item")


def test_optimizer_state(search):
    optimizer = torch.optim.Optimizer.__new__(torch.optim.SGD)  # skips importing the compiler
    optimizer.state = {}

    def step():
        optimizer.state[torch.ones(1)] = {"momentum_buffer": block()}

    assert_holds_a_block(search(step), "optimizer.state[*]['momentum_buffer']", "optimizer")


def test_exceptions_keep_their_frames(search):
    errors = []

    def fail():
        activations = block()
        raise ValueError(len(activations))

    def step():
        try:
            fail()
        except ValueError as error:
            errors.append(error)

    path = "errors[*].__traceback__.tb_frame.f_locals['activations']"
    assert_holds_a_block(search(step), path, "traceback")


def test_threads(search):
    workers = []
    (holder,) = search(lambda: workers.append(threading.Thread(target=print)))
    assert (holder.path, holder.evidence) == ("workers[*]", "threads")
    assert holder.gain.startswith("+1 thread, ")


def test_shared_memory_descriptors(search):
    labels = []
    holders = search(lambda: labels.append(block().share_memory_()))
    assert_holds_a_block(holders, "labels[*]", "descriptors")
    assert "+1 descriptor" in holders[0].gain


def test_python_objects(search):
    history = []
    (holder,) = search(lambda: history.append(len(history) / 7))
    assert (holder.path, holder.evidence) == ("history[*]", "python-objects")
    assert 24 <= holder.bytes_per_step < 48


def test_linked_list(search):
    head = None

    def step():
        nonlocal head
        head = types.SimpleNamespace(previous=head, data=block())

    holders = search(step, steps=200)
    assert all(each.path.startswith("head.previous") and len(each.path) < 80 for each in holders)
    assert sum(each.bytes_per_step for each in holders) == pytest.approx(BLOCK, rel=0.02)


@needs_saved_data
def test_graphs_in_a_list_count_their_saved_tensors(search):
    weight, losses = block(requires_grad=True), []
    holders = search(lambda: losses.append(weight.exp().sum()))
    assert_holds_a_block(holders, "losses[*] -> grad_fn", "graph-list")
    assert holders[0].describe().startswith("losses[*] -> grad_fn: +2 nodes, +64.")


def test_chain_of_nodes_claims_no_bytes(search):
    weight, total = torch.ones(2, requires_grad=True), torch.zeros(())

    def step():
        nonlocal total
        total = total + weight.sum()

    (holder,) = search(step)
    assert holder.describe() == "total -> grad_fn: +2 nodes a step"
    assert (holder.bytes_per_step, holder.evidence) == (None, "graph-chain")
    assert explains([holder], 1200)
    assert not explains([holder], 2**26)


def test_chain_is_named_for_the_variable_that_carries_it(search):
    def loop():
        lstm, state = nn.LSTM(4, 4), None
        while True:
            out, state = lstm(torch.ones(3, 1, 4), state)
            loss = out.sum()  # noqa: F841
            yield

    paused = loop()
    (holder,) = search(paused.__next__, subject=paused)
    assert (holder.path, holder.evidence) == ("state[*] -> grad_fn", "graph-chain")


def test_largest_first_and_shortest_name(search):
    small, large = [], []
    wrapper = types.SimpleNamespace(alias=large)

    def step():
        small.append(torch.ones(1024))
        wrapper.alias.append(block())
        return large

    assert [str(each) for each in search(step)] == ["large[*]", "small[*]"]


def test_steady_loop_has_no_holder(search):
    net, recent, count = nn.Linear(8, 8), collections.deque(maxlen=2), 250

    def step():
        nonlocal count
        count += 1
        recent.append(net(torch.ones(8)).sum())
        recent[-1].backward()

    assert search(step) == []


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_tensors(search):
    kept = []
    assert_holds_a_block(search(lambda: kept.append(block(device="cuda"))), "kept[*]", "tensors")


def test_a_rare_gain_is_given_as_it_was_seen():
    searcher, checkpoints = Searcher(), []
    searcher.mark({"checkpoints": checkpoints})
    checkpoints.append({"weight": torch.empty(5 * 2**20)})
    (holder,) = searcher.compare({"checkpoints": checkpoints}, 2000)
    assert holder.describe() == "checkpoints[*]['weight']: +1 tensor, +20.0 MiB in 2,000 steps"


def test_pytests_own_capture_is_marked(search):
    log = logging.getLogger("train")
    holders = search(lambda: log.warning("loss"))
    assert {it.evidence for it in holders} == {"test-capture"}


def test_an_exact_size_stays_where_the_meters_see_few_of_the_bytes():
    kept, searcher = [], Searcher()
    searcher.mark({"kept": kept})
    kept += [bytearray(4096) for _ in range(100)]
    (holder,) = scaled_to(100, searcher.compare({"kept": kept}, 100))
    assert holder.gain == "+1 item, +4.1 KiB a step"
