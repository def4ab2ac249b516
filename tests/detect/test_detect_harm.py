"""Each job here checks for itself that `leakbench watch` has not changed it, and else fails."""

import sys

import pytest

from support import leakbench

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")

JOBS = {
    "exit handlers keep their order": """
import atexit, os, time
def late():
    time.sleep(0.5)
    open("part", "w").close()
atexit.register(lambda: os.path.exists("part") and os.path.exists("logged") or os._exit(1))
import logging, multiprocessing
handler = logging.Handler()
handler.close = lambda: open("logged", "w").close()
multiprocessing.get_context("fork").Process(target=late).start()
""",
    "a mocked clock is not called": """
import time
from unittest import mock
end = time.process_time() + 0.5
with mock.patch.multiple(time, sleep=mock.DEFAULT, monotonic=mock.DEFAULT) as mocks:
    while time.process_time() < end:
        pass
assert not any(each.called for each in mocks.values())
""",
    "no folder appears in a data set": """
import multiprocessing, os, subprocess, sys
os.makedirs("data/cat"), os.chdir("data")
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(abs, [1])
subprocess.run([sys.executable, "-c", "pass"])
assert (os.listdir(), sorted(os.listdir(".."))) == (["cat"], ["data", "job.py"])
""",
    "a model's layers have only torch's frames between them": """
import torch, traceback
class Tree(torch.nn.Module):
    def forward(self, depth):
        return self(depth - 1) if depth else [it.filename for it in traceback.extract_stack()]
assert set(Tree()(220)) == {__file__, torch.nn.modules.module.__file__}
""",
    "dynamo compiles a model without torch.compile": """
import torch
model = torch._dynamo.optimize("eager")(torch.nn.Sequential(torch.nn.Linear(8, 8)))
[model(torch.ones(8)) for _ in range(3)]
""",
    "a folder that is added later has its own statistics": """
import os, sys
os.mkdir("src"), sys.path.insert(0, "src")
with open("src/statistics.py", "w") as file:
    file.write("OWN = True")
from statistics import OWN
""",
    "a finalizer may wait for a thread that calls a model": """
import faulthandler, gc, threading, time, torch
faulthandler.dump_traceback_later(200, exit=True)
lock, is_over = threading.RLock(), threading.Event()
model, served = torch.nn.Linear(8, 1), torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
class Cycle:
    def __init__(self):
        self.me, self.data = self, bytearray(2**16)
    def __del__(self):
        with lock:
            pass
def serve():
    while not is_over.wait(0.001):
        with lock:
            time.sleep(0.002)
            [served(torch.ones(8)) for _ in range(3)]
threading.Thread(target=serve).start()
gc.set_threshold(100_000)  # so that it is leakbench that collects
for _ in range(300):
    model(torch.ones(8)).backward()
    optimizer.step()
    Cycle()
    time.sleep(0.002)
is_over.set()
""",
    "a worker does not copy the objects that it has inherited": """
import gc, psutil, random, torch
class Cached(torch.utils.data.Dataset):
    index, cache = [[str(number)] for number in range(1_500_000)], {}
    def __len__(self):
        return 400
    def __getitem__(self, number):
        self.cache[number] = torch.ones(25_000)
        return psutil.Process().memory_full_info().uss if number == 399 else 0
random.shuffle(Cached.index)
gc.freeze()
loader = torch.utils.data.DataLoader(Cached(), num_workers=1, multiprocessing_context="fork")
assert (most := int(max(loader))) < 170 * 2**20, most  # a copy of the index alone is 220 MiB
""",
}


@pytest.mark.parametrize("name", JOBS)
def test_the_job_is_as_it_would_be_without_us(tmp_path, name):
    (tmp_path / "job.py").write_text(JOBS[name])
    done = leakbench("watch", "job.py", cwd=tmp_path)
    assert (done.returncode, "stopped watching" in done.stderr) == (0, False), done.stderr
