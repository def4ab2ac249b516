"""Hooks into torch for optimizers' steps and top-level forward calls."""

import functools
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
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


def hook_torch(stepped: Callable[[object], None], called: Callable[[int], None]) -> list[str]:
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


def _hook_optimizers(torch: Any, stepped: Callable[[object], None]) -> None:
    is_compiling = torch.compiler.is_compiling

    def hook(optimizer: object, args: object, kwargs: object) -> None:
        if not is_compiling():
            stepped(optimizer)

    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(hook)


def _hook_forward_calls(torch: Any, called: Callable[[int], None]) -> None:
    """Call back, with the model's id, before each call of a model that no other model made.

    torch's global module hooks would send every layer down a slow path, so `__call__` is wrapped.
    The compiler would trace that wrapper, so `torch.compile` moves it to what has been compiled.
    """
    plain_call, compile_ = torch.nn.Module.__call__, torch.compile
    is_compiling = torch.compiler.is_compiling
    is_inside = False

    def counted(function: Callable[..., Any], key: int | None = None) -> Any:
        @functools.wraps(function)
        def call_and_tell(*args: Any, **kwargs: Any) -> Any:
            nonlocal is_inside
            if is_compiling() or is_inside:
                return function(*args, **kwargs)
            is_inside = True
            try:
                called(key or id(args[0]))
                return function(*args, **kwargs)
            finally:
                is_inside = False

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
            function = counted(compiled, id(compiled))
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
