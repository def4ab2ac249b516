"""A hook after every torch operator, which is how a peak inside a step is seen."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# It is given the operator, its arguments, its keyword arguments and its result.
OperatorCallback = Callable[[Any, Any, Any, Any], object]


class AfterEachOperator(TorchDispatchMode):
    """Within this context `callback` runs after each operator of this thread, backward too."""

    supports_higher_order_operators = True  # or torch.cond and flex_attention would raise

    def __init__(self, callback: OperatorCallback) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._callback = callback

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Let torch.compile compile. Under other modes it runs the eager code instead."""
        return True

    @torch.compiler.disable  # type: ignore[untyped-decorator]  # or torch 2.9 compiles this too
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A wrapper such as DTensor has no memory of its own. Declining makes it run the real
        # operators on the tensors inside it, and those come back to this hook.
        if any(hasattr(kind, "__tensor_flatten__") for kind in types):
            return NotImplemented
        result = func(*args, **(kwargs or {}))
        self._callback(func, args, kwargs, result)
        return result
