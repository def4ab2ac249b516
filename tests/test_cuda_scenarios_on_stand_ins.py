"""The CUDA-only scenarios' own logic, run on the CPU with stand-ins for torch.cuda.

This shows that each file runs, and that its fix keeps the result. It says nothing about memory.
"""

import contextlib
import math
import runpy
from itertools import islice
from unittest import mock

import pytest
import torch
from torch._inductor import config as inductor_config
from torch.utils._python_dispatch import TorchDispatchMode

from leakbench import Run
from leakbench._scenario.catalogue import catalogue

STEPS = 9  # far enough for two new shapes or captures
# Nothing runs in these, but a call must fit the real signature.
CHECKED = ("Stream", "Event", "current_stream", "set_device", "synchronize")


class StandInGraph(TorchDispatchMode):
    """Like a CUDA graph, it repeats the captured operators on the same tensors."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls.append((operator, args, result := operator(*args)))
        return result

    def capture_begin(self, pool=None):
        self.calls = []
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def replay(self):
        for operator, args, result in self.calls:
            result.copy_(operator(*args))

    def pool(self):
        return 0, 0


@contextlib.contextmanager
def capturing(graph):
    graph.capture_begin()
    yield
    graph.capture_end()


@pytest.fixture
def stand_ins(monkeypatch):
    for name in CHECKED:
        monkeypatch.setattr(torch.cuda, name, mock.create_autospec(getattr(torch.cuda, name)))
    torch.cuda.Event.return_value.elapsed_time.return_value = 1.0
    monkeypatch.setattr(torch.cuda, "CUDAGraph", StandInGraph)
    monkeypatch.setattr(torch.cuda, "graph", capturing)
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(torch._C, "_cuda_record_memory_history", mock.Mock(), raising=False)
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    monkeypatch.setattr(torch.Tensor, "record_stream", mock.Mock())
    monkeypatch.setattr(torch, "compile", lambda function, mode, dynamic: function)
    # A tensor that is pickled on the CPU would wait in a thread to hand over its descriptor.
    monkeypatch.setattr("multiprocessing.reduction.DupFd", int)
    with torch.backends.cudnn.flags(), inductor_config.patch(compile_threads=1):
        yield


def cuda_only(*, controls):
    chosen = [
        it for it in catalogue() if it.facts.backends == ["cuda"] and it.is_control == controls
    ]
    return pytest.mark.parametrize("scenario", chosen, ids=lambda it: it.name)


def results_of(scenario, variant):
    function = runpy.run_path(str(scenario.path))[variant]
    settings = dict(scenario.facts.sizes["small"])
    run = Run(torch.device("cpu"), steps=settings.pop("steps"), settings=settings)
    torch.manual_seed(0)
    results = list(islice(function(run), STEPS))
    assert [type(it) for it in results] == [float] * STEPS
    return results


@cuda_only(controls=False)
def test_it_runs_and_its_fix_keeps_the_result(stand_ins, scenario):
    assert results_of(scenario, "fixed") == pytest.approx(results_of(scenario, "leaky"), rel=1e-4)


@cuda_only(controls=True)
def test_a_control_runs_and_gives_real_numbers(stand_ins, scenario):
    assert all(map(math.isfinite, results_of(scenario, "healthy")))
