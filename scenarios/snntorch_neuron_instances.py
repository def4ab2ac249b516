"""snnTorch keeps every layer of neurons that was ever made, with its last membrane potentials.

Each layer adds itself to SpikingNeuron.instances, a list on the class through which snnTorch resets
hidden states, and nothing takes it off. Our reading is that this is the reported leak. Deleting a
network leaves its layers behind, each with the potentials of its last batch. SpikingNeuron.init()
empties the list. Call it between networks, since one still in use would no longer be reset.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import snntorch as snn
import torch
from torch import nn

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["snntorch==1.0.0"]},
    "tags": ["released"],
    "every": "trial",
    "symptom": "A new spiking network is built for each trial, and the old one is dropped.",
    "fix": "Call snntorch.SpikingNeuron.init() when done with a network.",
    "holder": "instances",
    "pattern": "class_level_list",
    "source": "https://github.com/jeshraghian/snntorch/issues/328",
    "sizes": {"small": {"steps": 120}},
}


@torch.no_grad()
def trial(currents: torch.Tensor) -> float:
    network = nn.Sequential(nn.Linear(64, 128), snn.Leaky(beta=0.9, init_hidden=True))
    spikes = torch.stack([network(current) for current in currents])
    return spikes.mean().item()


def leaky(run: Run) -> Iterator[float]:
    currents = torch.rand(4, 32, 64)  # time, batch, inputs
    for _ in range(run.steps):
        firing_rate = trial(currents)
        yield firing_rate


def fixed(run: Run) -> Iterator[float]:
    currents = torch.rand(4, 32, 64)  # time, batch, inputs
    for _ in range(run.steps):
        firing_rate = trial(currents)
        snn.SpikingNeuron.init()
        yield firing_rate
