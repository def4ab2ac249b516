"""The code that may have run between two snapshots, each piece with its live variables."""

import ast
import threading
from collections.abc import Iterator, Sequence
from types import FrameType, FunctionType
from typing import Any

from .origin import is_user_file
from .raw import attribute, class_namespace, named_items
from .resolve import Scope, function_scope, own_nodes
from .scopes import PAUSABLE, local_variables, paused_state, stack_variables, thread_frames
from .source import Sources
from .walk import Walk

_LOOPS = (ast.For, ast.AsyncFor, ast.While, ast.ListComp, ast.SetComp, ast.DictComp)


class Entries:
    def __init__(self, walk: Walk, subjects: Sequence[Any]) -> None:
        self.sources = Sources()
        self.users: list[Scope] = []
        # Libraries' running frames, each with the user's frame that it works for.
        self.libraries: list[tuple[Scope, Scope]] = []
        self._add_stacks([it for it in subjects if type(it) is FrameType])
        met = [*subjects, *walk.code]
        for paused in met:
            if issubclass(type(paused), PAUSABLE):
                frame, _ = paused_state(paused)
                if frame is not None and is_user_file(frame.f_code.co_filename):
                    self.users.append(self._frame_scope(frame, local_variables(frame), False))
        running = {scope.code for scope in self.users}
        functions: dict[int, tuple[FunctionType, list[list[Any]]]]
        functions = {id(it): (it, []) for it in met if type(it) is FunctionType}
        functions |= _methods(walk)
        for function, arguments in functions.values():
            code = function.__code__
            if is_user_file(code.co_filename) and (arguments or code not in running):
                self.users.append(function_scope(self.sources, function, arguments))
        spent = self._spent_names()
        self.users = [it for it in self.users if it.line or it.code.co_name not in spent]

    def _add_stacks(self, given: list[FrameType]) -> None:
        added: set[int] = set()
        stacks = [(it != threading.get_ident(), frame) for it, frame in thread_frames().items()]
        for in_other_thread, innermost in stacks + [(False, frame) for frame in given]:
            above: list[Scope] = []
            called: list[Scope] = []
            for frame, variables in stack_variables(innermost):
                if id(frame) in added:
                    break
                added.add(id(frame))
                scope = self._frame_scope(frame, variables, in_other_thread)
                if is_user_file(frame.f_code.co_filename):
                    # What a loop or a library calls is repeated as a whole, and not only its loop.
                    if _current_loop(scope) or above:
                        for callee in called:
                            callee.is_called_again = callee.code.co_name != "<module>"
                    called.append(scope)
                    self.users.append(scope)
                    self.libraries += [(it, scope) for it in above]
                    above = []
                else:
                    above.append(scope)

    def _frame_scope(self, frame: FrameType, variables: dict[str, Any], elsewhere: bool) -> Scope:
        known = {name: [value] for name, value in variables.items()}
        return Scope(self.sources, frame.f_code, frame.f_globals, known, frame.f_lineno, elsewhere)

    def _spent_names(self) -> set[str]:
        """Functions that only a script's set-up calls."""
        called: set[str] = set()
        used: set[str] = set()
        for scope in self.users:
            if scope.code.co_name != "<module>":
                used |= {*scope.code.co_names, *scope.code.co_freevars}
                continue
            current = {id(it) for it in repeated_nodes(scope)}
            calls = {id(it.func) for it in scope.nodes if isinstance(it, ast.Call)}
            for node in scope.nodes:
                if isinstance(node, ast.Name):
                    is_set_up = id(node) in calls and id(node) not in current
                    (called if is_set_up else used).add(node.id)
        return called - used


def _current_loop(scope: Scope) -> ast.AST | None:
    loops = (it for it in scope.nodes if isinstance(it, _LOOPS))
    return next(
        (it for it in loops if it.lineno <= (scope.line or 0) <= (it.end_lineno or 0)), None
    )


def repeated_nodes(scope: Scope) -> list[ast.AST]:
    """The part of running code that is being repeated: its outermost loop, if it is in one."""
    if scope.line is None or scope.is_called_again:
        return scope.nodes
    line, loops = scope.line, [it for it in scope.nodes if isinstance(it, _LOOPS)]
    if current := _current_loop(scope):
        return list(own_nodes([current]))
    if scope.code.co_name != "<module>":
        return scope.nodes
    # A script is inside a call that does the work, or its last loop has just ended.
    statements = [it for it in scope.nodes if isinstance(it, ast.Expr | ast.Assign)]
    here = [it for it in statements if it.lineno <= line <= (it.end_lineno or 0)]
    ended = [it for it in loops if it.lineno < line]
    return list(own_nodes([*here, *sorted(ended, key=lambda it: -(it.end_lineno or 0))[:1]]))


def _methods(walk: Walk) -> dict[int, tuple[FunctionType, list[list[Any]]]]:
    """The methods of the user's classes, with the instances that the walk has met as `self`."""
    methods = {}
    for cls, instances in walk.instances.values():
        for name, member in named_items(class_namespace(cls)):
            # `__init__` runs on none of those, and a new one has only the class's attributes.
            owners = [cls] if name == "__init__" or type(member) is classmethod else instances
            for function in _unwrapped(member):
                methods[id(function)] = function, [owners]
    return methods


def _unwrapped(member: Any) -> Iterator[FunctionType]:
    member = member.__func__ if type(member) is classmethod else member
    for _ in range(4):
        if type(member) is not FunctionType:
            return
        yield member
        member = attribute(member, "__wrapped__")
