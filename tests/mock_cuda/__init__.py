"""A mock of the CUDA runtime, driver, cuBLAS and NVML, preloaded under a real CUDA build of torch.

torch's allocators, streams, graph pools and autograd are real. **It is no GPU**: kernels do
nothing, every value that is read back is 0, and there is no cuDNN, cuFFT or Triton.

    MOCK_GPUS=2           how many GPUs, up to 8; 1 by default
    MOCK_GPU_MIB=1024     the memory of each; 16 GiB by default, of which a context takes 512 MiB
    MOCK_NVML=container   NVML lists other pids; `mig` denies the list, and `absent` does not start

A call that the mock lacks reaches the real library, which finds no driver and fails. Add it to the
C file of its subject. To run any command on the mock:

    PYTHONPATH=tests .venv/bin/python -m mock_cuda .venv-xla/bin/python train.py
"""

import atexit
import functools
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from support import ROOT

HERE = Path(__file__).parent
GPU_NAME = "Mock GPU"
# Any interpreter with a CUDA build of torch. `make xla` installs one, with torch 2.9.
PYTHON = os.environ.get("LEAKBENCH_MOCK_PYTHON") or str(ROOT / ".venv-xla" / "bin" / "python")


def why_not():
    if not shutil.which(PYTHON):
        return "the mock needs a CUDA build of torch: run `make xla`, or set LEAKBENCH_MOCK_PYTHON"
    return None if shutil.which("cc") else "the mock needs a C compiler"


@functools.cache
def variables():
    """Builds the mock, and returns the environment variables that put it under PYTHON."""
    folder = Path(tempfile.mkdtemp(prefix="mock-cuda-"))
    atexit.register(shutil.rmtree, folder)
    library = folder / "libmock_cuda.so"
    headers = _cuda_headers()
    version = re.search(
        r"define CUDART_VERSION +(\d+)", (headers / "cuda_runtime_api.h").read_text()
    )
    flags = ["-shared", "-fPIC", "-Wall", "-Werror", f"-DMOCK_CUDA_VERSION={version[1]}"]
    command = ["cc", *flags, "-I", HERE, "-isystem", headers, *HERE.glob("*.c"), "-o", library]
    subprocess.run(command, check=True)
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):  # these two are opened by name
        (folder / name).symlink_to(library)
    return {
        "LD_PRELOAD": str(library),
        "LD_LIBRARY_PATH": str(folder),
        "PYTHONPATH": os.pathsep.join(map(str, (ROOT / "tools", HERE / "site"))),
        "MOCK_MORE_PACKAGES": sysconfig.get_path("purelib"),
        "PYTHONDONTWRITEBYTECODE": "",  # or each worker compiles what it imports of torch
    }


def _cuda_headers():
    code = "import importlib.util; print(importlib.util.find_spec('torch').origin)"
    torch = Path(subprocess.check_output([PYTHON, "-c", code], text=True).strip())
    return next(torch.parents[1].glob("nvidia/*/include/driver_types.h")).parent
