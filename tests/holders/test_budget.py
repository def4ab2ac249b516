"""Large groups are sampled, and what grows in or beside them is still named."""

import random

import pytest
import torch

from leakbench._holders import Searcher, walk
from leakbench._holders.snapshot import LARGE

BLOCK = 64 * 1024


def records(count):
    vocabulary = list(range(5000))
    return [{"path": f"{i}.jpg", "log": [], "vocabulary": vocabulary} for i in range(count)]


@pytest.mark.parametrize("name", ["kept", "dataset"])
def test_leak_beside_or_at_the_end_of_a_data_set(name):
    searcher, roots = Searcher(), {"dataset": records(2 * LARGE), "kept": []}
    searcher.mark(roots)
    random.Random(0).shuffle(roots["dataset"])
    roots[name].extend(torch.ones(BLOCK // 4) for _ in range(64))
    (holder,) = searcher.compare(roots, 64)
    assert holder.path == f"{name}[*]"
    assert holder.bytes_per_step == pytest.approx(BLOCK, rel=0.02)


def test_leak_inside_the_records_of_a_data_set():
    searcher, roots = Searcher(), {"dataset": records(2 * LARGE)}
    searcher.mark(roots)
    for record in roots["dataset"][::4]:
        record["log"].append(bytes(4096))
    (holder,) = searcher.compare(roots, LARGE // 2)
    assert holder.path == "dataset[*]['log'][*]"
    assert holder.bytes_per_step == pytest.approx(4096, rel=0.25)


@pytest.mark.parametrize("rows_a_storage", [1, 64])
def test_a_long_list_is_estimated_from_a_sample_and_says_so(rows_a_storage):
    searcher, kept = Searcher(), []
    searcher.mark({"kept": kept})
    while len(kept) < 2.5 * LARGE:
        kept += torch.empty(rows_a_storage, 256).split(1)
    (holder,) = searcher.compare({"kept": kept}, len(kept))
    assert 1024 <= holder.bytes_per_step < 1400
    assert "estimated kept[*] from a sample" in searcher.cut_short


@pytest.mark.parametrize("kind", [list, dict.fromkeys])
def test_items_that_are_too_many_to_list_are_still_counted(kind):
    def gain(*most_items):
        searcher, kept = Searcher(*most_items), []
        searcher.mark({"kept": kept})
        kept += [kind(random.randbytes(200) for _ in range(500)) for _ in range(200)]
        return searcher.compare({"kept": kept}, len(kept))[0].bytes_per_step

    assert gain(30_000) == pytest.approx(gain(), rel=0.25)


def test_what_is_left_out_is_said(monkeypatch):
    monkeypatch.setattr(walk, "MOST_WORK", 1000)
    searcher, roots = Searcher(), {"dataset": records(1000)}
    searcher.mark(roots)
    assert searcher.compare(roots, 1) == []
    assert "left out all or part of dataset[*]" in searcher.cut_short


def test_the_loss_of_a_private_class_of_torch_is_said(monkeypatch):
    monkeypatch.delattr(torch._C, "_FunctionBase")
    searcher = Searcher()
    searcher.mark({})
    searcher.compare({}, 1)
    assert "no torch._C._FunctionBase" in searcher.cut_short
