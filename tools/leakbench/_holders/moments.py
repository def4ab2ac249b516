"""When and on which thread leakbench may touch the job's objects."""

import _signal  # type: ignore[import-not-found]
import ctypes
import os
import sys
import traceback
from collections.abc import Callable
from types import CodeType

from .._base.unpatched import thread
from .._meters import cuda
from .raw import loaded_namespace

# These are on the stack while torch compiles or traces the job's code.
COMPILER_MODULES = frozenset(
    (
        *("torch._dynamo.convert_frame", "torch.jit._trace", "torch.fx._symbolic_trace"),
        *("torch.fx.experimental.proxy_tensor", "torch.export._trace"),
    )
)
own_threads: set[int] = set()
os.register_at_fork(after_in_child=own_threads.clear)
_python = ctypes.PyDLL(None)


def is_recording() -> bool:
    """Whether operators are being traced, compiled or captured, and not run. It is quick."""
    return bool(
        loaded_namespace("torch._C").get("_is_tracing", bool)()
        or loaded_namespace("torch.compiler").get("is_compiling", bool)()
        or (cuda.has_started() and sys.modules["torch.cuda"].is_current_stream_capturing())
    )


def is_safe() -> bool:
    """Whether this is a thread of the job's, on which torch is not recording nor a debugger paused.

    On any other, the search would keep alive what the job has dropped, and then run its finalizers.
    """
    if thread.get_ident() in own_threads or is_recording():
        return False
    return not any(
        frame.f_globals.get("__name__") in COMPILER_MODULES
        or frame.f_code.co_name == "trace_dispatch"  # in pdb and in pydevd
        for frame, _ in traceback.walk_stack(sys._getframe())
    )


def start_thread(function: Callable[[], object]) -> None:
    """A thread that takes no signal, and that a job which joins all its threads cannot see."""

    def run() -> None:
        own_threads.add(thread.get_ident())
        try:
            function()
        finally:
            own_threads.discard(thread.get_ident())

    # The public module makes an enum of each signal, which would triple what a fork costs.
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    try:
        thread.start_new_thread(run, ())
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


class MainThreadCall:
    """Has the main thread call a function between two of its instructions, as it would a handler.

    Python takes a C function for this. One made by ctypes would swallow what a signal handler
    raises inside it, so `PyObject_IsTrue` is given, which calls `__bool__`.
    """

    def __init__(self, function: Callable[[], object]) -> None:
        self._function, self._is_asked = function, False
        _python.Py_IncRef(ctypes.py_object(self))  # Python's queue takes no reference

    def ask(self) -> None:
        if not self._is_asked:
            self._is_asked = True
            hide_from_compiler(MainThreadCall.__bool__.__code__)
            if _python.Py_AddPendingCall(_python.PyObject_IsTrue, ctypes.py_object(self)):
                self._is_asked = False  # the queue is full

    def __bool__(self) -> bool:
        try:
            self._function()
        finally:
            # Not sooner: under a tracer, Python 3.11 spins for ever on a call that is asked for
            # during another.
            self._is_asked = False
        return False


def hide_from_compiler(code: CodeType) -> None:
    """Inside a compiled function torch compiles each frame that starts, ours too, unless told."""
    if dynamo := loaded_namespace("torch._C._dynamo.eval_frame"):
        skip = dynamo["_FrameAction"].SKIP
        dynamo["set_code_exec_strategy"](code, dynamo["_FrameExecStrategy"](skip, skip))
