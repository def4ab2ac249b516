"""A spiking network that was trained by STDP is never freed, not even by gc.collect().

STDPLearner records the spikes on both sides of a layer, computes a weight update from them, and
stores it as weight.grad. In spikingjelly 0.0.0.0.14 the recorded spikes have their graph, so the
update has one too. On our reading, that graph leads back to the weight, which owns the gradient:
a cycle in C++, where Python's collector cannot see it. A step here is one trial of a search, which
builds a network, trains it and drops it. The fix detaches the spikes as they are recorded.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import torch
from spikingjelly.activation_based import layer, learning, neuron

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["spikingjelly==0.0.0.0.14"], "fixed": ["spikingjelly==2.0.0"]},
    "needs": ["tensorboard==2.22.0"],  # which 0.0.0.0.14 imports, and does not declare
    "tags": ["released", "autograd", "cycle"],
    "pattern": "create_graph_cycle",
    "every": "new model",
    "symptom": "A search trains one network after another with STDPLearner.",
    "fix": "Upgrade spikingjelly.",
    "holder": "grad",
    "source": "https://github.com/fangwei123456/spikingjelly/issues/576",
    "upstream_fix": "https://github.com/fangwei123456/spikingjelly/pull/703",
    "sizes": {"small": {"steps": 120, "time_steps": 4}},
}


def trial(time_steps: int) -> float:
    synapses, neurons = layer.Linear(64, 32, bias=False), neuron.IFNode()
    learner = learning.STDPLearner("s", synapses, neurons, tau_pre=2.0, tau_post=2.0)
    optimizer = torch.optim.SGD(synapses.parameters(), lr=0.01)
    for spikes in torch.rand(time_steps, 8, 64).round():
        neurons(synapses(spikes))
    learner.step()
    optimizer.step()
    return float(synapses.weight.norm().item())


def workload(run: Run) -> Iterator[float]:
    for _ in range(run.steps):
        yield trial(run.settings["time_steps"])
