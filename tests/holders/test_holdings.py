import traceback

import pytest
import torch
from torch import nn

from leakbench._holders import largest_holdings
from leakbench._holders.torch_objects import shows_saved_tensors

MIB = 2**20


def holdings_when_it_fails(job):
    try:
        job()
    except RuntimeError as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        return largest_holdings(reversed(frames[1:]))
    raise AssertionError("the job did not fail")


def test_largest_first_from_the_users_frames_and_the_libraries():
    def job():
        features = [torch.ones(MIB // 4) for _ in range(8)]
        first = features[0][:4]  # noqa: F841
        nn.Sequential(nn.Upsample(MIB), nn.Linear(3, 3))(torch.ones(1, 1, 1))

    found = holdings_when_it_fails(job)
    assert [(it.path.split(".")[-1], round(it.bytes / MIB), it.device) for it in found[:3]] == [
        ("features[*]", 7, "cpu"),
        ("forward:input", 4, "cpu"),
        ("first", 1, "cpu"),
    ]


@pytest.mark.skipif(not shows_saved_tensors(), reason="this torch hides saved tensors")
def test_graph_is_named_apart_from_its_variable():
    def job():
        losses = [torch.ones(MIB, requires_grad=True).exp().sum() for _ in range(2)]
        torch.cat(losses)

    largest = holdings_when_it_fails(job)[0]
    assert (largest.path, round(largest.bytes / MIB)) == ("losses[*] -> grad_fn", 16)
