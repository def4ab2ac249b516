"""Fits any interpreter that has a CUDA build of torch to the mock."""

import os
import sys


class WithoutCudnn:
    """The mock has none, so it is switched off while torch is imported."""

    def find_spec(self, name, path=None, target=None):
        if name == "torch.nn":  # torch._C is ready by then
            sys.modules["torch._C"]._set_cudnn_enabled(False)


sys.meta_path.insert(0, WithoutCudnn())
# The XLA environment lends its torch. With torch_xla in sight, asv would measure XLA alone.
sys.modules["torch_xla"] = None
# What it lacks, such as typer and pynvml, comes from the environment of the tests.
sys.path.append(os.environ["MOCK_MORE_PACKAGES"])
