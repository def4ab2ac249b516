"""List what a batch of objects of one class refers to, under the step that leads there."""

import gc
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any

from .budget import MAX_ITEMS
from .layout import Layout, Reader, Shape
from .origin import is_own_file
from .paths import END, ITEM
from .raw import named_items, refusal
from .scopes import function_variables, local_variables, paused_state

Steps = defaultdict[str, list[Any]]

# A small dict with string keys is a record, and its keys are worth naming.
_MAX_NAMED_KEYS = 32
_MAX_KEY_LENGTH = 60
_MAX_NAMES_AT_A_PATH = 128
_NO_TABLE = refusal(AttributeError, TypeError)
NETWORK_TABLES = ("_modules", "_parameters", "_buffers")


def add_variables(steps: Steps, variables: Iterable[tuple[str, Any]], form: str = ".{}") -> None:
    for name, value in variables:
        steps[form.format(name).replace(END, "")].append(value)


def add_attributes(steps: Steps, batch: list[Any], layout: Layout) -> list[Any]:
    """Add slots and attributes, and return the dicts that the attributes live in."""
    for name, read in layout.slots:
        for each in batch:
            with refusal(AttributeError):  # an empty slot
                value = read(each)
                steps[f".{name}"].append(value)
    if layout.dict_of is None:
        return []
    tables = []
    for each in batch:
        table: Any = None
        with _NO_TABLE:
            table = layout.dict_of(each)
        if not issubclass(type(table), dict):
            continue
        tables.append(table)
        for name, value in named_items(table):
            # `net.head.weight`, as the user writes it, not `net._modules['head']._parameters...`.
            is_table = layout.shape is Shape.NETWORK and name in NETWORK_TABLES
            if is_table and issubclass(type(value), dict):
                tables.append(value)
                add_variables(steps, named_items(value))
            else:
                steps[f".{name}".replace(END, "")].append(value)
    return tables


def add_items(steps: Steps, batch: list[Any], iterator_of: Reader) -> None:
    """In order, and in one call into C, which no other thread can interrupt."""
    steps[ITEM] += islice(chain.from_iterable(map(iterator_of, batch)), MAX_ITEMS)


def add_entries(steps: Steps, mappings: list[Any]) -> list[Any]:
    """Add the entries of dicts, and return the keys that became steps."""
    by_key: Steps = defaultdict(list)
    keys, others = [], []
    for mapping in mappings:
        entries = list(dict.items(mapping)) if dict.__len__(mapping) <= _MAX_NAMED_KEYS else []
        if entries and all(type(key) is str and len(key) <= _MAX_KEY_LENGTH for key, _ in entries):
            for key, value in entries:
                by_key[key].append(value)
                keys.append(key)
        else:
            others.append(mapping)
        if len(by_key) > _MAX_NAMES_AT_A_PATH:  # the keys are data, such as words
            by_key, keys, others = defaultdict(list), [], mappings
            break
    for key, values in by_key.items():
        steps[f"[{key!r}]"] += values
    entries_in_order = chain.from_iterable(chain.from_iterable(map(dict.items, others)))
    steps[ITEM] += islice(entries_in_order, MAX_ITEMS)
    return keys


def add_scopes(steps: Steps, batch: list[Any], shape: Shape) -> None:
    """Add the variables of functions, generators, frames and tracebacks."""
    for each in batch:
        if shape is Shape.FUNCTION:
            if not is_own_file(each.__code__.co_filename):
                add_variables(steps, function_variables(each).items())
        elif shape is Shape.TRACEBACK:
            while each is not None:
                steps[".tb_frame"].append(each.tb_frame)
                each = each.tb_next
        elif shape is Shape.FRAME:
            if not is_own_file(each.f_code.co_filename):
                add_variables(steps, local_variables(each).items(), ".f_locals[{!r}]")
        else:
            frame, _ = paused_state(each)
            if frame is not None and not is_own_file(frame.f_code.co_filename):
                variables = local_variables(frame)
                add_variables(steps, variables.items())
                # The rest is its value stack: the iterators of its loops, and its delegate.
                known = {*map(id, variables.values()), id(frame), id(frame.f_globals)}
                known |= {id(frame.f_builtins), id(frame.f_back)}
                referents = gc.get_referents(each, frame)
                # A dict there is the frame's copy of its locals, which nothing must hold on to.
                steps[ITEM] += [
                    value
                    for value in referents
                    if id(value) not in known and type(value) is not dict
                ]
