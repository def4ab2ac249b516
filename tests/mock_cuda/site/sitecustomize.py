"""Fits any interpreter that has a CUDA build of torch to the mock."""

import os
import sys


class Adjust:
    """Changes torch's settings while it is imported, each once its module is there."""

    def find_spec(self, name, path=None, target=None):
        if name == "torch.nn":  # the mock has no cuDNN
            sys.modules["torch._C"]._set_cudnn_enabled(False)
        if name == "torch.distributions.beta":  # every check of values would read back False
            base = sys.modules["torch.distributions.distribution"].Distribution
            base.set_default_validate_args(False)


sys.meta_path.insert(0, Adjust())
# The XLA environment lends its torch. With torch_xla in sight, asv would measure XLA alone.
sys.modules["torch_xla"] = None
# What it lacks, such as typer and pynvml, comes from the environment of the tests.
sys.path.append(os.environ["MOCK_MORE_PACKAGES"])
