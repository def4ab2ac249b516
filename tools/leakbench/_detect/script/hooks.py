"""Hooks for optimizers' steps, forward calls and batches, and which of those calls end a step."""

import functools
import importlib.util
import os
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from threading import get_ident
from types import FunctionType, ModuleType
from typing import Any


class AfterImport:
    """Calls back once the program has imported torch.

    Importing it earlier would make it miss what the program sets first, such as OMP_NUM_THREADS.
    """

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._is_searching = False
        if "torch" in sys.modules:  # as a sitecustomize.py may see to
            callback()
        else:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return spec
        loader, execute = spec.loader, spec.loader.exec_module

        def execute_then_call_back(module: ModuleType) -> None:
            del loader.exec_module
            execute(module)
            sys.meta_path.remove(self)
            self._callback()

        loader.exec_module = execute_then_call_back  # type: ignore[method-assign]
        return spec


def hook_torch(stepped: Callable[[object], None], called: Callable[[object], None]) -> list[str]:
    """Returns a note for each hook that this torch has no place for."""
    torch = sys.modules["torch"]
    notes = []
    for what, hook in (
        ("Optimizers' steps", functools.partial(_hook_optimizers, torch, stepped)),
        ("Forward calls", functools.partial(_hook_forward_calls, torch, called)),
    ):
        try:
            hook()
        except (AttributeError, KeyError):
            notes.append(f"{what} cannot be counted with this torch.")
    return notes


def hook_batches(fetched: Callable[[], None]) -> None:
    """Call back before each batch that this process makes as a DataLoader's worker."""
    utils = sys.modules["torch.utils.data._utils"]

    def counted(fetch: Callable[..., Any]) -> Any:
        @functools.wraps(fetch)
        def tell_and_fetch(*args: Any) -> Any:
            if utils.worker.get_worker_info():
                fetched()
            return fetch(*args)

        return tell_and_fetch

    for name in ("_MapDatasetFetcher", "_IterableDatasetFetcher"):
        if fetcher := getattr(utils.fetch, name, None):
            fetcher.fetch = counted(fetcher.fetch)


def _hook_optimizers(torch: Any, stepped: Callable[[object], None]) -> None:
    is_compiling = torch.compiler.is_compiling

    def hook(optimizer: object, args: object, kwargs: object) -> None:
        if not is_compiling():
            stepped(optimizer)

    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(hook)


def _hook_forward_calls(torch: Any, called: Callable[[object], None]) -> None:
    """Call back, with the model, before each call of a model that no other model made.

    torch's global module hooks would send every layer down a slow path, so `__call__` is wrapped.
    The compiler would trace that wrapper, so `torch.compile` moves it to what has been compiled.
    """
    plain_call, compile_ = torch.nn.Module.__call__, torch.compile
    is_compiling = torch.compiler.is_compiling
    inside: set[int] = set()  # the threads that are in a model
    os.register_at_fork(after_in_child=inside.clear)

    def counted(function: Callable[..., Any], model: object = None) -> Any:
        @functools.wraps(function)
        def call_and_tell(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or (thread := get_ident()) in inside:
                return function(*args, **kwargs)
            inside.add(thread)
            try:
                called(args[0] if model is None else model)
                return function(*args, **kwargs)
            finally:
                inside.discard(thread)

        return call_and_tell

    hooked_call = counted(plain_call)
    hooked_classes = set()

    @functools.wraps(compile_)
    def compile_and_hook(model: Any = None, *args: Any, **kwargs: Any) -> Any:
        if torch.nn.Module.__call__ is hooked_call:
            torch.nn.Module.__call__ = plain_call
        compiled = compile_(model, *args, **kwargs)
        if model is None or compiled is model:  # a decorator, or compiling is switched off
            return compiled
        if isinstance(compiled, FunctionType):
            function = counted(compiled, compiled)
            # By this mark torch sees through its own wrapper, when that is compiled again.
            if hasattr(function, "_torchdynamo_wrapper_id"):
                function._torchdynamo_wrapper_id = id(function)
            return function
        wrapper = type(compiled)
        if isinstance(compiled, torch.nn.Module) and wrapper not in hooked_classes:
            hooked_classes.add(wrapper)
            wrapper.__call__ = counted(wrapper.__call__)
        return compiled

    torch.nn.Module.__call__, torch.compile = hooked_call, compile_and_hook


_MOST_CALLS_A_ROUND = 256


class Rounds:
    """Each method gives the number of rounds that a call completes."""

    def __init__(self) -> None:
        self._known: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        self._stepped: set[int] = set()  # the optimizers of this round
        self._first: int | None = None  # the model whose calls are counted
        self._calls: Counter[int] = Counter()  # of the others, since its last
        self._callers: set[tuple[int, int]] = set()  # each of those, with its thread

    def _is_new(self, subject: object) -> bool:
        is_new = id(subject) not in self._known
        if is_new:
            self._known[id(subject)] = subject
        return is_new

    def after_step(self, optimizer: object) -> int:
        """A loop has come round when an optimizer steps again, so a GAN's two make one step.

        A new optimizer that follows a forward call begins a new trial or phase.
        """
        has_called = self._first is not None or bool(self._calls)
        begins = self._is_new(optimizer) and (has_called or not self._stepped)
        self._count_calls_of(None)
        is_round = begins or id(optimizer) in self._stepped
        if is_round := is_round or len(self._stepped) > _MOST_CALLS_A_ROUND:
            self._stepped.clear()
        self._stepped.add(id(optimizer))
        return int(is_round)

    def before_call(self, model: object) -> int:
        """Only one model's calls count, so that a model and its loss make one, on any threads.

        Models that are each called once, as when every request builds one, count as one model.
        """
        if "_is_replica" in vars(model):  # DataParallel's, inside the call of the model itself
            return 0
        if not self._is_new(model):
            return self._count(id(model))
        rounds = self._count(id(type(model)))
        self._calls[id(model)] = 1
        self._callers.add((id(model), get_ident()))
        return rounds

    def _count(self, key: int) -> int:
        if key == self._first:
            self._count_calls_of(key)
            return 1
        calls, caller = self._calls[key], (key, get_ident())
        if caller in self._callers or len(self._callers) > _MOST_CALLS_A_ROUND:
            self._count_calls_of(key)
            return max(calls, 1)
        self._calls[key] += 1
        self._callers.add(caller)
        return 0

    def _count_calls_of(self, key: int | None) -> None:
        self._first = key
        self._calls.clear()
        self._callers.clear()
