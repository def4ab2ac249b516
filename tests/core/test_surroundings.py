"""What a process learns of its launcher and its limits, and a disk that fails under it."""

import errno
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from leakbench._base.ranks import current_rank
from leakbench._detect.endings import is_out_of_memory
from leakbench._meters import process
from leakbench._records.scalars import ScalarLog
from leakbench._runner.plan import Options
from leakbench._runner.run import _fitted, make_plans
from leakbench._scenario.catalogue import select_scenarios
from support import environ

MIB = 2**20
SRUN = "SLURM_PROCID=9 SLURM_STEP_NUM_TASKS=11"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("RANK=5 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4", 5),
        ("RANK=1 WORLD_SIZE=2", 1),
        (SRUN, 9),
        (f"{SRUN} RANK=9 WORLD_SIZE=11", 9),
        ("OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2", 3),
        ("RANK=5 WORLD_SIZE=8 LOCAL_SIZE=4", 5),  # DeepSpeed
        ("PMI_RANK=3 PMI_SIZE=4 MPI_LOCALNRANKS=2", 3),  # MPICH
        ("LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=2", 1),  # Lightning
        ("LOCAL_RANK=0 NODE_RANK=0 WORLD_SIZE=1", None),
        ("SLURM_PROCID=0 SLURM_NTASKS=8", None),  # a batch script
        ("RANK=0 WORLD_SIZE=1", None),
        ("RANK=captain WORLD_SIZE=2", None),
    ],
)
def test_ranks_are_found_under_each_launcher(monkeypatch, variables, expected):
    monkeypatch.setattr(os, "environ", dict(it.split("=") for it in variables.split()))
    rank = current_rank()
    assert (rank and rank.number) == expected


def test_on_a_later_machine_lightnings_rank_is_torchs(monkeypatch):
    monkeypatch.setattr(os, "environ", {"LOCAL_RANK": "1", "NODE_RANK": "2", "WORLD_SIZE": "12"})
    joined = SimpleNamespace(is_initialized=lambda: True, get_rank=lambda: 9)
    monkeypatch.setitem(sys.modules, "torch.distributed", joined)
    rank = current_rank()
    assert rank.number == 9


def test_lightnings_first_rank_and_those_that_it_starts_share_a_folder():
    name_it = "from leakbench._base.ranks import current_rank; print(current_rank().launch())"
    first = f"""import os, subprocess, sys
os.environ.update(LOCAL_RANK="0", NODE_RANK="0", WORLD_SIZE="2")
subprocess.run([sys.executable, "-c", {name_it!r}], env=os.environ | {{"LOCAL_RANK": "1"}})
{name_it}"""
    names = subprocess.check_output([sys.executable, "-c", first], env=environ()).split()
    assert names == [names[0]] * 2


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED", True),
        ("cuFFT error: CUFFT_ALLOC_FAILED", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR", False),
    ],
)
def test_a_cuda_librarys_failed_allocation_is_out_of_memory(message, expected):
    assert is_out_of_memory(RuntimeError(message)) == expected


@pytest.mark.parametrize(
    ("membership", "mount", "limit", "use"),
    [
        ("0::/slurm/job/step", "/ {} rw - cgroup2 none rw", "max", "current"),
        (
            "4:memory:/pod/slurm/job/step",
            "/pod {} rw - cgroup none rw,memory",
            "limit_in_bytes",
            "usage_in_bytes",
        ),
    ],
)
def test_a_limit_on_an_ancestor_cgroup_counts(tmp_path, monkeypatch, membership, mount, limit, use):
    files = {
        "self/cgroup": membership,
        "self/mountinfo": f"1 0 0:1 {mount.format(tmp_path)}",
        "meminfo": "MemTotal: 9999999 kB\nMemAvailable: 8888888 kB",
    }
    for folder, most in (("slurm/job", 100 * MIB), ("slurm/job/step", "max"), ("slurm/other", 1)):
        files |= {f"{folder}/memory.{limit}": most, f"{folder}/memory.{use}": 60 * MIB}
        files[f"{folder}/memory.stat"] = f"anon 1\ninactive_file {10 * MIB}"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(process, "_PROC", tmp_path)
    assert (process.memory_limit(), process.free_memory()) == (100 * MIB, 50 * MIB)


@pytest.mark.parametrize(("given", "ranks"), [({}, 8), ({"ranks": "1"}, 1)])
def test_a_tpu_gets_one_rank_a_chip_unless_the_user_chose(given, ranks):
    options = Options(backends=["xla"], settings=given)
    (plan,) = make_plans(select_scenarios(["xla_multiprocess"]), options)
    assert _fitted(plan, {"value": {"chips": 8}}).settings["values"]["ranks"] == ranks


def test_a_full_disk_ends_the_tensorboard_log_and_not_the_job(tmp_path, monkeypatch, capsys):
    def write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tensorboard.summary.writer.record_writer.RecordWriter.write", write)
    log = ScalarLog(tmp_path, [], share=1)
    log.log(1, {"heap": 1})
    assert capsys.readouterr().err.count("No space left") == 1
