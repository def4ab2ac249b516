"""A TensorDict that is reshaped at every step keeps all that it has ever been.

flatten(), unflatten() and their kind also work as context managers, which undo the change on the
way out. For that, each result remembers the TensorDict that it was made from, in tensordict 0.6.2
by a strong reference. A state that is carried from step to step is then the end of a chain, with
every earlier state and its tensors in it. The report shows the cycle that the same reference makes
on locking. The fix keeps a weak reference.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import torch
from tensordict import TensorDict

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["tensordict==0.6.2"], "fixed": ["tensordict==0.7.0"]},
    "needs": ["packaging==26.4"],  # which 0.6.2 imports, and does not declare
    "tags": ["released"],
    "symptom": "A TensorDict is reshaped, and carried to the next step.",
    "fix": "Upgrade tensordict.",
    "holder": "_last_op",
    "source": "https://github.com/pytorch/tensordict/issues/1187",
    "upstream_fix": "https://github.com/pytorch/tensordict/pull/1188",
    "sizes": {"small": {"steps": 120}},
}


def workload(run: Run) -> Iterator[float]:
    state = TensorDict({"position": torch.zeros(4, 8, 64)}, batch_size=[4, 8])  # worlds, agents
    for _ in range(run.steps):
        agents = state.flatten(0, 1)
        agents["position"] = agents["position"] + torch.randn(32, 64)
        state = agents.unflatten(0, (4, 8))
        yield state["position"].mean().item()
