"""Runs each program that it is sent in a fork, made after importing torch and before CUDA starts.

A program fills `seen`, which is printed as JSON. It has the names below without importing them.
"""

import contextlib
import ctypes
import gc
import io
import json
import os
import sys
import traceback

import torch

import leakbench

MIB = 2**20
mock = ctypes.CDLL(None)
mock.mock_has_context.restype = ctypes.c_bool
mock.mock_malloc.argtypes = [ctypes.c_size_t]
mock.mock_another_process_takes.argtypes = [ctypes.c_int, ctypes.c_size_t]


def contexts():
    return [gpu for gpu in range(8) if mock.mock_has_context(gpu)]


def leak(device="cuda", size=MIB):
    kept = []
    return lambda: kept.append(torch.empty(size, dtype=torch.uint8, device=device))


def check(step, **options):
    """With limits that do not depend on how busy the machine is."""
    result = leakbench.check(step, **{"max_steps": 1000, "max_seconds": 3000} | options)
    names = "verdict", "meter", "bytes_per_step", "steps", "steps_left"
    fields = {name: getattr(result, name) for name in names}
    return fields | {"text": str(result), "holders": list(map(str, result.holders))}


def _run(program, variables):
    os.environ.update(variables)
    names = globals() | {"seen": {}}
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        try:
            exec(program, names)
        except BaseException:
            return {"raised": traceback.format_exc()}
    return names["seen"] | {"stderr": errors.getvalue()}


if __name__ == "__main__":
    gc.freeze()  # so that no search for a holder walks all of torch
    for line in sys.stdin:
        if not (child := os.fork()):
            print(json.dumps(_run(*json.loads(line))), flush=True)
            os._exit(0)
        if status := os.waitpid(child, 0)[1]:
            print(json.dumps({"raised": f"it ended with status {status}"}), flush=True)
