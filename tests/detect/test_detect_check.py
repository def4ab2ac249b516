import collections
import contextlib
import copy
import ctypes
import gc
import itertools
import json
import logging
import mmap
import os
import random
import re
import signal
import subprocess
import sys
import time
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
import torch
from torch import nn

import leakbench
from leakbench._base.errors import UsageError
from leakbench._detect import checking, headroom
from leakbench._detect.sampler import JobMeters
from leakbench._holders import Searcher
from leakbench._holders.walk import Walk
from support import assert_replays, environ, load_records, run_python

KIB = 1024
PATIENT = {"max_seconds": 3000, "max_steps": 1000}


def check(step, **options):
    return leakbench.check(step, **PATIENT | options)


def hoarder(size=4 * KIB, maxlen=None):
    hoard = collections.deque(maxlen=maxlen)
    return lambda: hoard.append(bytearray(size))


def test_a_leak_has_a_rate_a_holder_an_outlook_and_a_record(tmp_path):
    net, losses = nn.Linear(64, 64), []

    def step():
        losses.append(net(torch.randn(64, 64)).square().mean())

    result = check(step)
    assert result.verdict == "leak"
    assert 32 * KIB < result.bytes_per_step < 40 * KIB
    assert str(result.holders[0]) == "losses[*] -> grad_fn"
    assert result.steps == len(losses)
    assert 0.5 < result.steps_left * result.bytes_per_step / headroom.free_memory() < 2
    assert "Keep loss.item()" in str(result) and "variable_accumulation" in str(result)
    assert "gc.collect() cannot free it" in str(result)

    (record,) = load_records(result.save(tmp_path))
    assert_replays(record)
    assert (record["origin"], record["status"]) == ("check", "unexpected_leak")
    assert record["variants"]["observed"]["holders"][0]["path"] == "losses[*] -> grad_fn"
    assert record["variants"]["observed"]["rule"] == "holder_keeps_gaining"


def test_a_queue_of_400_is_clean_and_says_what_would_have_shown():
    result = check(hoarder(maxlen=400))
    assert (result.verdict, result.holders) == ("clean", [])
    assert f"after {result.steps:,} steps" in str(result)
    assert "would have shown" in str(result)


@pytest.mark.parametrize(("kept", "verdict"), [(0, "clean"), (2 * KIB, "leak")])
def test_a_sawtooth_of_100_hides_no_leak_and_makes_none(kept, verdict):
    window, hoard = [], []

    def step():
        window.append(bytearray(64 * KIB))
        if len(window) == 100:
            window.clear()
        if kept:
            hoard.append(bytearray(kept))

    result = check(step)
    assert result.verdict == verdict
    assert [str(it) for it in result.holders] == (["hoard[*]"] if kept else [])


def test_allow_moves_the_line_both_ways():
    floats = []

    def log_a_float():
        floats.append(time.perf_counter())

    result = check(log_a_float)
    assert result.verdict == "clean"
    assert result.bytes_per_step > 10
    strict = check(log_a_float, allow=0)
    assert (strict.verdict, str(strict.holders[0])) == ("leak", "floats[*]")
    assert check(hoarder(), allow="5KiB").verdict == "clean"


def test_too_few_steps_are_inconclusive_and_still_name_the_holder():
    result = check(hoarder(), max_steps=100)
    assert (result.verdict, result.steps) == ("inconclusive", 100)
    assert "max_steps" in result.reason
    assert str(result.holders[0]) == "hoard[*]"
    assert check(lambda: None, max_steps=100).verdict == "inconclusive"


def test_a_slow_step_ends_at_the_time_budget():
    result = leakbench.check(lambda: time.sleep(0.05), max_seconds=0.01)
    assert (result.verdict, result.steps, result.bytes_per_step) == ("inconclusive", 1, None)
    assert "max_seconds" in str(result)


def test_a_fast_leak_is_stopped_while_there_is_memory_left(monkeypatch):
    hoard = []
    monkeypatch.setattr(headroom, "free_memory", lambda: (100 - len(hoard)) * 2**20)
    result = check(lambda: hoard.append(bytearray(2**20)))
    assert result.verdict == "leak"
    assert 30 < len(hoard) < 60
    assert str(result.holders[0]) == "hoard[*]"


IN_A_FRESH_PROCESS = """
import collections, gc, leakbench
from leakbench._detect import headroom
headroom.free_memory = lambda: {free}
gc.enable() if {collects} else gc.disable()
class Knot:
    def __init__(self):
        self.me, self.load = self, bytes({size})
recent, kept = collections.deque(maxlen={lives}), []
def step():
    recent.append(Knot())
    scratch = [[] for _ in range({churn})]
    kept.extend([bytes({kept})] if {kept} else [])
print(leakbench.check(step, max_steps=2000, max_seconds=3000))
assert gc.isenabled() == {collects}
"""


@pytest.mark.parametrize(
    ("loop", "words"),
    [
        ({"kept": 0}, ["clean after"]),
        ({"size": 2**20, "lives": 0, "churn": 0}, ["clean after", "Knot.me -> Knot"]),
        ({"collects": False}, ["leak after", "<unrooted Knot>", "gc.collect() frees it"]),
        ({"kept": 1024}, ["leak after", "heap in use +1.", "holder  kept[*]"]),
        (
            {"size": 2**23, "lives": 1, "churn": 0, "free": 2**30},
            ["leak after", "memory runs out before the collector", "Knot.me -> Knot"],
        ),
    ],
)
def test_garbage_is_no_leak_while_the_collector_keeps_up(loop, words):
    usual = {"size": 16 * KIB, "lives": 50, "churn": 800, "kept": 0, "free": 2**36}
    program = IN_A_FRESH_PROCESS.format(**{"collects": True} | usual | loop)
    done = run_python("-c", program)
    assert all(it in done.stdout for it in words), done.stdout + done.stderr
    assert done.returncode == 0, done.stderr


MAPS_A_PAGE = """
import functools, mmap, multiprocessing, leakbench
def work(pipe):
    kept = mmap.mmap(-1, 2**26, flags=mmap.MAP_PRIVATE)
    while pipe.recv():
        pipe.send(kept.write(bytes(4096)))
@functools.cache
def worker():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=work, args=[theirs], daemon=True).start()
    return ours
def step():
    worker().send(True)
    worker().recv()
print(leakbench.check(step, max_steps=1500, max_seconds=3000))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_workers_leak_of_a_page_a_step_is_found_outside_malloc_too():
    output = subprocess.check_output([sys.executable, "-c", MAPS_A_PAGE], env=environ(), text=True)
    # A page that the parent writes to becomes the worker's own too, which can add a jump.
    assert output.startswith("leak after") and re.search(r"pages \+4\.\d KiB a step", output), (
        output
    )


STAYS_AWAY = """
import gc, itertools, leakbench
gc.set_threshold(10_000)
class Knot:
    def __init__(self):
        self.me, self.load = self, bytes({size})
steps = itertools.count()
def step():
    Knot()
    if next(steps) == 450:
        gc.collect()
print(leakbench.check(step, max_steps=2000, max_seconds=3000))
"""


@pytest.mark.parametrize("size", [16 * KIB, 100 * KIB])
def test_garbage_is_no_leak_when_the_collector_comes_once_and_then_stays_away(size):
    """As the incremental collector of Python 3.14.4 does. The larger size also fills pages."""
    program = STAYS_AWAY.format(size=size)
    output = subprocess.check_output([sys.executable, "-c", program], env=environ(), text=True)
    assert output.startswith("clean after"), output


def test_an_epoch_or_a_least_number_of_steps_is_taken_at_its_word(monkeypatch):
    monkeypatch.setattr(checking, "PATIENCE_STEPS", 1)

    def gathering():
        outputs = []
        return lambda: outputs.append(bytes(4 * KIB)) if len(outputs) < 900 else outputs.clear()

    assert check(gathering()).verdict == "inconclusive"
    assert check(gathering(), epoch=900, max_steps=None).verdict == "clean"
    assert check(int, min_steps=700).steps >= 700


def test_a_step_that_runs_out_after_a_verdict_ends_the_check_and_before_one_raises():
    result = check(iter(range(700)).__next__)
    assert (result.verdict, result.steps) == ("clean", 700)
    assert "Step 701 raised StopIteration" in str(result)
    with pytest.raises(StopIteration):
        check(iter(range(100)).__next__)


def test_running_out_of_memory_is_raised_however_late():
    def steps():
        yield from range(700)
        raise MemoryError

    with pytest.raises(MemoryError):
        check(steps().__next__)


def test_native_growth_is_searched_where_the_heap_is_read_in_parts():
    program = """
import ctypes, leakbench
from leakbench._meters import heap
heap.is_whole = lambda: False
malloc = ctypes.CDLL(None).malloc
print(leakbench.check(lambda: malloc(8192), max_steps=1000, max_seconds=3000))
"""
    done = run_python("-c", program)
    assert done.stdout.startswith("leak after"), done.stdout + done.stderr
    assert "likely native" in done.stdout


@pytest.mark.parametrize(("native", "verdict"), [(0, "clean"), (2048, "inconclusive")])
@pytest.mark.parametrize(("maxlen", "ignore"), [(9000, []), (None, ["buffer"])])
def test_a_filling_buffer_hides_no_native_leak(maxlen, ignore, native, verdict):
    program = f"""
import collections, ctypes, leakbench
from leakbench._detect import headroom
headroom.free_memory = lambda: 2**36
malloc, buffer = ctypes.CDLL(None).malloc, collections.deque(maxlen={maxlen})
def step():
    buffer.append(bytes(25_000))
    {native} and malloc({native})
print(leakbench.check(step, ignore={ignore}, max_steps=6000, max_seconds=3000))
"""
    done = run_python("-c", program)
    assert done.stdout.startswith(f"{verdict} after"), done.stdout + done.stderr


def test_a_filling_buffer_of_arrays_that_view_tensors_is_clean():
    buffer = collections.deque(maxlen=5000)
    result = check(lambda: buffer.append([torch.ones(1, 64).numpy()[0] for _ in range(4)]))
    assert result.verdict == "clean", result


def trimmed(capacity, added=1):
    memory = []

    def step():
        for _ in range(added):
            memory.append(bytearray(1000))
        if len(memory) > capacity:
            memory.pop(0)

    return step


@pytest.mark.parametrize("step", [trimmed(100_000), trimmed(1e5), trimmed(100_000, added=4)])
def test_a_buffer_that_is_trimmed_by_hand_is_in_doubt_while_it_fills(step):
    result = check(step)
    assert (result.verdict, result.measured.decision.rule) == (
        "inconclusive",
        "buffer_may_be_trimmed",
    )
    assert result.holders[0].kept_at[0].text == "memory.append(bytearray(1000))"
    assert "`ignore`" in str(result) and "pass max_steps=" in str(result)


def test_a_trimming_is_judged_by_what_is_seen_past_its_length():
    assert check(trimmed(700), max_steps=2000).verdict == "clean"
    assert check(trimmed(700 * 4, added=4), max_steps=2000).verdict == "leak"


UNHELD = """
import ctypes, torch, leakbench
libc = ctypes.CDLL(None)
def lose():
    scratch = torch.ones(2**16)
    libc.malloc(8192)
    return scratch.sum().item()
def native():
    batch = torch.ones(2048)
    lose()
def strings():
    text = str(id(object())) * 100
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(text))
def cycle():
    weight = torch.nn.Parameter(torch.ones(4096))
    weight.grad = weight.exp()
for step in (native, strings, cycle):
    print(leakbench.check(step, max_steps=800, max_seconds=3000), end="\\n\\n")
"""


def test_memory_that_no_variable_holds_has_a_line(tmp_path):
    (tmp_path / "job.py").write_text(UNHELD)
    output = subprocess.check_output(
        [sys.executable, "job.py"], cwd=tmp_path, env=environ(), text=True
    )
    native, strings, cycle, _ = output.split("\n\n")
    assert "likely native" in native and "libc.malloc(8192)" in native, native
    assert "<unrooted str>" in strings and "text = str(" in strings, strings
    assert "<unrooted Parameter>" in cycle and re.search("line .* weight", cycle), cycle


def test_no_secret_is_printed_or_stored_and_a_variable_keeps_the_users_name(tmp_path, monkeypatch):
    token = "hf_" + "aB3" * 11
    for name, value in {"HF_TOKEN": token, "USER": "runner", "LOGNAME": "runner"}.items():
        monkeypatch.setenv(name, value)
    runner = {token: []}

    def step():
        runner[token].append((bytearray(5000), "correct horse"))

    result = check(step)
    for text in (str(result), repr(result), result.save(tmp_path).read_text()):
        assert "runner[token].append(" in text and "runner[*][*]" in text
        assert token not in text and "horse" not in text


@pytest.mark.parametrize(
    ("key", "is_shown"),
    [
        *((key, True) for key in ("loss", "val/top5", "last_hidden_state", "lastStep", "GPU0")),
        ("0c1d2e3f4a5b6c7d8e9f0a1b2c3d4e5f", False),
        ("QmFzZTY0IGlzIG5vIG5hbWU", False),
        ("live_4eC39HqLyjW", False),
        ("zqxjkvbwpfmdghtrlsncy", False),
        ("ada@example.invalid", False),
        ("Ada Lovelace", False),
        ("Winter2026", False),
        ("three-plain-words", False),
        ("4111111111111111", False),
        ("10.0.0.7", False),
    ],
)
def test_a_key_is_shown_only_if_it_is_plainly_a_name(key, is_shown):
    searcher, calls = Searcher(), {key: [], "other": []}
    searcher.mark({"calls": calls})
    calls[key] += [bytearray(9000) for _ in range(10)]
    (holder,) = searcher.compare({"calls": calls}, 10)
    assert holder.path == (f"calls[{key!r}][*]" if is_shown else "calls[*][*]")


def test_a_failed_search_leaves_the_verdict_and_is_logged(monkeypatch, caplog):
    monkeypatch.setattr(Searcher, "compare", lambda *_: {}["no such key"])
    result = check(hoarder())
    assert (result.verdict, result.holders) == ("leak", [])
    assert "KeyError" in str(result)
    assert "Traceback" in caplog.text and "no such key" in caplog.text


def test_pytests_own_capture_is_not_the_users_leak():
    log = logging.getLogger("train")
    result = check(lambda: log.warning("loss %.3f", random.random()))
    assert result.verdict == "clean", result
    assert "pytest's own capture" in str(result)


@pytest.fixture
def slowly(monkeypatch):
    """Checks a step as if each call took a quarter of a second, and gives the time too."""
    clock = SimpleNamespace(now=0, process_time=time.process_time)
    clock.perf_counter = lambda: clock.now
    monkeypatch.setattr(checking, "time", clock)

    def run(step, **options):
        def slow_step():
            step()
            clock.now += 0.25

        return leakbench.check(slow_step, **options), clock.now

    return run


def test_a_slow_flat_step_is_soon_clean_and_says_what_it_has_not_ruled_out(slowly):
    result, seconds = slowly(lambda: None)
    assert (result.verdict, seconds <= 11) == ("clean", True)
    assert "would have shown, unless it starts later or comes less than once in" in str(result)


@pytest.mark.parametrize(("size", "verdict"), [(256 * KIB, "leak"), (8 * KIB, "inconclusive")])
def test_a_slow_leak_soon_has_its_holder_and_line(slowly, size, verdict):
    result, seconds = slowly(hoarder(size))
    assert (result.verdict, seconds <= 11) == (verdict, True), result
    assert "hoard.append(" in result.holders[0].kept_at[0].text
    assert ("pass max_seconds=" in str(result)) == (verdict == "inconclusive")


@pytest.mark.parametrize("size", [700, 1000, 1500])
def test_a_slow_leak_that_is_still_within_the_noise_is_not_clean(slowly, size):
    result, _ = slowly(hoarder(size))
    assert result.verdict == "inconclusive", result


@pytest.mark.parametrize("size", [300, 380, 460])
def test_a_slow_leak_of_one_small_object_a_step_is_not_clean(slowly, size):
    hoard = []
    result, _ = slowly(lambda: hoard.append(bytes(size)))
    assert result.verdict == "inconclusive", result


def test_graphs_that_pile_up_leak_however_few_and_small_they_are(slowly):
    net, losses = nn.Linear(4, 4), []
    result, _ = slowly(lambda: losses.append(net(net(torch.ones(4))).square().mean()))
    assert result.verdict == "leak", result


def test_a_few_steps_that_ran_out_of_time_say_which_argument_to_raise(slowly):
    result, _ = slowly(lambda: None, max_seconds=4)
    assert result.verdict == "inconclusive"
    assert re.search(r"next    For \d+ steps, pass max_seconds=", str(result))


def test_a_clean_result_names_what_piled_up_and_what_is_bounded():
    pile, recent = [], collections.deque(maxlen=30)

    def step():
        recent.append(bytearray(256 * KIB))
        pile.append(bytearray(512 * KIB))
        if len(pile) == 50:
            pile.clear()

    result = check(step)
    lines = {str(it): it.kept_at[0].text for it in result.harmless}
    assert (result.verdict, result.holders) == ("clean", [])
    assert lines == {
        "pile[*]": "pile.append(bytearray(512 * KIB))",
        "recent[*]": "recent.append(bytearray(256 * KIB))",
    }
    assert "recent[*] stops at 30 items" in str(result)
    assert 20 < float(re.search(r"pile\[\*\] piled up ([\d.]+) MiB", str(result))[1]) < 33


class Registered:
    everyone = []  # noqa: RUF012


def keeps_probabilities(net):
    scores = []
    return lambda: scores.append(net(torch.ones(64, 64)).softmax(-1))


def registers(net):
    Registered.everyone = []
    return lambda: Registered.everyone.append(net(torch.ones(64, 64)))


def leaves_a_hook(net):
    recorded = []
    net.register_forward_hook(lambda layer, inputs, output: recorded.append(output))
    return lambda: (net(torch.ones(64, 64)), recorded)


def links(net):
    head = SimpleNamespace(state=None)

    def step():
        head.state = SimpleNamespace(before=head.state, load=torch.ones(4096))

    return step


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (keeps_probabilities, "Clear or reset"),
        (registers, "belongs to a class"),
        (leaves_a_hook, "remove()"),
        (links, "the one before it"),
    ],
)
def test_advice_cures_what_was_found(build, words):
    report = str(check(build(nn.Linear(64, 64)), max_steps=300))
    assert words in report and "loss.item()" not in report, report


def test_advice_is_for_the_graphs_where_they_are_nearly_all_of_it():
    """The result of mse_loss has the storage of all its terms, which detaching would keep."""
    net, losses = nn.Sequential(nn.Linear(4, 512), nn.ReLU(), nn.Linear(512, 1)), []

    def step():
        losses.append(nn.functional.mse_loss(net(torch.ones(256, 4)), torch.ones(256, 1)))

    assert "Keep loss.item()" in str(check(step, max_steps=60))


def test_memory_outside_malloc_is_never_clean():
    kept, addresses = [], []

    def maps():
        kept.append(mmap.mmap(-1, 32 * KIB, flags=mmap.MAP_PRIVATE))
        kept[-1].write(bytes(32 * KIB))

    result = check(maps)
    assert (result.verdict, result.meter, str(result.holders[0])) == (
        "leak",
        "unexplained",
        "kept[*]",
    )

    # As an allocator does that has reserved its space, and that Python knows nothing of.
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    addresses.append(libc.mmap(None, 2**26, 3, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0))
    pages = itertools.count(addresses[0], 32 * KIB)
    result = check(lambda: ctypes.memset(next(pages), 1, 32 * KIB))
    libc.munmap(ctypes.c_void_p(addresses[0]), 2**26)
    assert result.verdict == "inconclusive"
    assert "address space that a library had reserved" in result.reason


def test_in_a_notebook_a_result_shows_its_curve():
    page = check(hoarder(), max_steps=100)._repr_html_()
    assert "hoard[*]" in page
    assert "<polyline" in unquote(page) or "<path" in unquote(page)


def test_pages_touched_late_are_reported_and_are_no_leak():
    with mmap.mmap(-1, 2**28, flags=mmap.MAP_PRIVATE) as buffer:
        result = check(lambda: buffer.write(bytes(64 * KIB)))
    assert result.verdict == "clean"
    assert "Resident memory rises" in str(result)


def test_the_generators_are_put_back():
    def state():
        return random.getstate(), torch.get_rng_state().tolist(), gc.get_threshold(), sys.gettrace()

    before = state()
    check(lambda: (random.random(), torch.rand(1)))
    assert state() == before


def test_assert_no_leak_passes_only_what_is_clean():
    assert leakbench.assert_no_leak(hoarder(maxlen=3), **PATIENT).verdict == "clean"
    with pytest.raises(AssertionError, match=r"hoard\[\*\]"):
        leakbench.assert_no_leak(hoarder(), **PATIENT)
    with pytest.raises(AssertionError, match="inconclusive"):
        leakbench.assert_no_leak(lambda: None, max_steps=5)


def test_lines_show_which_line_keeps_the_memory():
    kept = []

    def step():
        scratch = torch.ones(2**18)
        kept.append(scratch[: 2**14].clone())

    result = check(step, max_steps=20, lines=True)
    rows = {row.source.split()[0][:4]: row for row in result.lines}
    assert rows["scra"].peak_bytes >= 2**20
    assert rows["kept"].peak_bytes >= 2**16
    assert "Heap kept" in str(result)


def test_tensorboard_gets_meters_and_instances(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    class Sample:
        pass

    samples = []
    check(lambda: samples.append(Sample()), max_steps=10, tensorboard=tmp_path, count=[Sample])
    events = EventAccumulator(str(tmp_path)).Reload()
    tags = events.Tags()["scalars"]
    assert {"meters/heap", "instances/torch.Tensor"} <= set(tags)
    counts = events.Scalars(next(tag for tag in tags if tag.endswith("Sample")))
    assert [it.value for it in counts] == [it.step for it in counts]
    assert counts[-1].step == 10


def generator_step():
    yield


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (None, {}, r"pass step, not step\(\)"),
        (generator_step, {}, "never ran"),
        (int, {"allow": -1}, "allow"),
        (int, {"allow": "lots"}, "not a size"),
        (int, {"max_steps": 0}, "max_steps"),
        (int, {"epoch": 1.5}, "epoch"),
        (int, {"min_steps": 10, "max_steps": 5}, "below"),
        (int, {"ignore": [3]}, "ignore"),
        (int, {"max_seconds": float("nan")}, "max_seconds"),
        (int, {"count": "Tensor"}, "TensorBoard"),
        (os.getpid, {"lines": True}, "written in Python"),
    ],
)
def test_bad_arguments_are_refused(step, options, message):
    with pytest.raises(UsageError, match=message):
        leakbench.check(step, **options)


def test_in_ipython_out_can_be_the_holder_and_a_line_names_its_cell(tmp_path):
    pytest.importorskip("IPython")
    program = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.displayhook.write_format_data = shell.displayhook.write_output_prompt = lambda *_: None
shell.run_cell("import leakbench\\nclass Big(bytearray):\\n  __repr__ = lambda self: ''")
shell.run_cell("def step(): get_ipython().run_cell('Big(2**16)', store_history=True)")
shell.run_cell("result = leakbench.check(step, max_steps=60, max_seconds=3000)")
shell.run_cell("kept = []\\ndef keep(): kept.append(bytes(2**16))", store_history=True)
cell = shell.execution_count - 1
shell.run_cell("other = leakbench.check(keep, max_steps=60, max_seconds=3000)")
assert f"line    Cell In[{cell}]:2" in str(shell.user_ns["other"])
print(json.dumps([str(it) for it in shell.user_ns["result"].holders]), file=sys.stderr)
"""
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=environ(IPYTHONDIR=str(tmp_path)),
        capture_output=True,
        text=True,
    )
    assert json.loads(done.stderr.splitlines()[-1])[0] == "Out[*]"


@pytest.mark.parametrize("steps", [70, 100, 130])
def test_graphs_that_are_gathered_and_let_go_of_are_no_leak(steps):
    net, losses = nn.Linear(64, 64), []

    def step():
        losses.append(net(torch.ones(64, 64)).square().mean())
        if len(losses) == 17:
            losses.clear()

    assert check(step, max_steps=steps).verdict != "leak"


def test_a_handler_that_raises_during_our_collection_still_reaches_the_job():
    class Cycle:
        def __del__(self):
            signal.raise_signal(signal.SIGUSR1)

    def preempt(number, frame):
        raise InterruptedError

    before = signal.signal(signal.SIGUSR1, preempt)
    try:
        cycle = Cycle()
        cycle.itself = cycle
        gc.collect()  # it is old now
        del cycle
        with pytest.raises(InterruptedError):
            leakbench.check(lambda: None, allow=0)
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_a_search_that_is_interrupted_leaves_no_fall_in_the_trace(monkeypatch):
    def interrupt(walk):
        raise InterruptedError

    meters, roots = JobMeters(), {"blocks": [[bytearray(2**20)] for _ in range(64)]}
    monkeypatch.setattr(Walk, "snapshot", interrupt)
    before = meters.read_afresh()["heap"]
    with contextlib.suppress(InterruptedError), meters.exclude_own_memory():
        # Only the search's frames hold this copy.
        Searcher().mark(copy.deepcopy(roots))
    assert abs(meters.read_afresh()["heap"] - before) < 2**24


def test_a_holder_of_descriptors_is_given_its_own_bytes_and_not_their_count():
    opened = []
    try:
        result = leakbench.check(lambda: opened.append(os.dup(1)), max_steps=700)
    finally:
        for descriptor in opened:
            os.close(descriptor)
    assert result.verdict == "leak"
    assert str(result.holders[0]) == "opened[*]"
    assert result.holders[0].bytes_per_step > 4  # a list's slot alone takes 8
