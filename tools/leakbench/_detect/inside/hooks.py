"""Hooks in torch for optimizers' steps, forward calls and a DataLoader worker's batches."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import FrameType, FunctionType, ModuleType
from typing import Any

from ..._base.harmless import suppress
from ..._base.unpatched import thread
from ..._holders.moments import hide_from_compiler
from .steps import StepCounter


class Hooks:
    def __init__(self, counter: StepCounter) -> None:
        self.counter = counter  # a forked child replaces it
        self._undo: list[Callable[[], object]] = []
        self._after_import = _AfterImport(lambda: self.counter.session.guarded(self._add))

    def remove(self) -> None:
        with suppress(ValueError):  # torch has been imported
            sys.meta_path.remove(self._after_import)
        while self._undo:
            self._undo.pop()()

    def _add(self) -> None:
        torch = sys.modules["torch"]
        for what, hook in (
            ("Optimizers' steps", self._hook_optimizers),
            ("Forward calls", self._hook_forward_calls),
            ("Workers' batches", self._hook_batches),
        ):
            try:
                hook(torch)
            except (AttributeError, KeyError):
                self.counter.session.notes.append(f"{what} cannot be counted with this torch.")

    def _replace(self, owner: object, name: str, ours: object) -> Callable[[], None]:
        """Set an attribute. Return what puts the old one back, unless the job has set its own."""
        theirs = getattr(owner, name)

        def undo() -> None:
            if vars(owner).get(name) is ours:
                setattr(owner, name, theirs)

        setattr(owner, name, ours)
        self._undo.append(undo)
        return undo

    def _hook_optimizers(self, torch: Any) -> None:
        is_compiling = torch.compiler.is_compiling

        def hook(optimizer: object, args: object, kwargs: object) -> None:
            if not is_compiling():
                self.counter.optimizer_stepped(optimizer)

        handle = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(hook)
        self._undo.append(handle.remove)

    def _hook_batches(self, torch: Any) -> None:
        utils = sys.modules["torch.utils.data._utils"]

        def counted(fetch: Callable[..., Any]) -> Any:
            @functools.wraps(fetch)
            def tell_and_fetch(*args: Any) -> Any:
                if utils.worker.get_worker_info():
                    self.counter.batch_fetched()
                return fetch(*args)

            return tell_and_fetch

        for fetcher in (utils.fetch._MapDatasetFetcher, utils.fetch._IterableDatasetFetcher):
            self._replace(fetcher, "fetch", counted(fetcher.fetch))

    def _hook_forward_calls(self, torch: Any) -> None:
        """Tell of each call of a model that no other model made.

        The compiler would trace the hook, so `torch.compile` moves it to what has been compiled.
        """
        plain_compile = torch.compile
        is_compiling = torch.compiler.is_compiling
        lookup = _CallLookup(torch, lambda model: self.counter.model_called(model))
        unhook_modules = self._replace(torch.nn.Module, "_call_impl", lookup)
        hooked_classes = set()
        inside: set[int] = set()  # the threads that are in a compiled model
        os.register_at_fork(after_in_child=inside.clear)

        def counted(function: Callable[..., Any], model: object = None) -> Any:
            @functools.wraps(function)
            def call_and_tell(*args: Any, **kwargs: Any) -> Any:
                if is_compiling() or (ident := thread.get_ident()) in inside:
                    return function(*args, **kwargs)
                inside.add(ident)
                try:
                    self.counter.model_called(args[0] if model is None else model)
                    return function(*args, **kwargs)
                finally:
                    inside.discard(ident)

            return call_and_tell

        @functools.wraps(plain_compile)
        def compile_and_hook(model: Any = None, *args: Any, **kwargs: Any) -> Any:
            unhook_modules()
            compiled = plain_compile(model, *args, **kwargs)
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
                self._replace(wrapper, "__call__", counted(wrapper.__call__))
            return compiled

        self._replace(torch, "compile", compile_and_hook)


class _CallLookup:
    """Stands for `Module._call_impl`, and tells of a call as `Module.__call__` looks that up.

    So it has returned before the model runs, and adds no frame to a recursion or a traceback.
    torch's global module hooks would send every layer down a slow path.
    """

    def __init__(self, torch: Any, called: Callable[[object], None]) -> None:
        self._plain = torch.nn.Module._call_impl
        self._call_code = torch.nn.Module.__call__.__code__
        self._is_compiling = torch.compiler.is_compiling
        self._called = called
        hide_from_compiler(_CallLookup.__get__.__code__)  # which has other doors than torch.compile

    def __get__(self, model: object, owner: type | None = None) -> Any:
        if model is not None and not self._is_compiling():
            call_code = self._call_code
            frame: FrameType | None = sys._getframe(1)
            if frame and frame.f_code is call_code:
                frame = frame.f_back
                while frame and frame.f_code is not call_code:
                    frame = frame.f_back
                if frame is None:
                    self._called(model)
        return self._plain.__get__(model, owner)


class _AfterImport:
    """Calls back once the program has imported torch.

    Importing it earlier would make it miss what the program sets first, such as OMP_NUM_THREADS.
    """

    def __init__(self, callback: Callable[[], object]) -> None:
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
