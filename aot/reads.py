"""Finds, in a function's bytecode, what it reads from outside itself."""

from __future__ import annotations

import dis
from collections import Counter
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

#: A root, then the steps that lead on from it. Each is a list, as in JSON. A root is
#: `["global", name]`, `["cell", name]` or `["import", module, level, name or None]`. A step is
#: `["attribute", name]`, or `["item", key]` for `[key]` and `.get(key)`.
Read = list[list[Any]]

_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_CELL = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_CONSTANT = ("LOAD_CONST", "LOAD_SMALL_INT")
_STORES = {dis.opmap[name] for name in ("STORE_NAME", "STORE_GLOBAL", "STORE_ATTR")}
_REFLECTION = frozenset({"__dict__", "exec", "globals", "locals", "setattr", "vars"})
_NOISE = ("EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL", "SET_FUNCTION_ATTRIBUTE")


def reads_of(code: CodeType) -> list[Read]:
    """Those of the functions within it too. One that is never executed is still listed."""
    found: dict[str, Read] = {}
    for part in nested(code):
        steps = instructions(part)
        for n, step in enumerate(steps):
            if step.opname in _GLOBAL:
                reads = [[["global", step.argval], *path_from(steps, n + 1)]]
            elif step.opname in _CELL and step.argval in code.co_freevars:
                reads = [[["cell", step.argval], *path_from(steps, n + 1)]]
            elif step.opname == "IMPORT_NAME":
                level, names = steps[n - 2].argval, steps[n - 1].argval
                reads = [[["import", step.argval, level, name]] for name in names or [None]]
            else:
                continue
            found |= {repr(read): read for read in reads}
    return [found[key] for key in sorted(found)]


def fixed_globals(module: CodeType) -> dict[str, Any]:
    """The names that a module binds just once, to a constant or to a plain function's code."""
    steps = instructions(module)
    has_star = any(step.opname == "LOAD_CONST" and step.argval == ("*",) for step in steps)
    if has_star or any(_REFLECTION.intersection(part.co_names) for part in nested(module)):
        return {}
    stores = Counter(name for part in nested(module) for name in _stored(part))
    fixed = {}
    for n, step in enumerate(steps):
        if step.opname == "STORE_NAME" and stores[step.argval] == 1 and not step.is_jump_target:
            value = steps[n - 1 - (steps[n - 1].opname == "MAKE_FUNCTION")]
            if value.opname in _CONSTANT:
                fixed[step.argval] = value.argval
    return fixed


def nested(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions, classes and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in _NOISE]


def path_from(steps: Sequence[dis.Instruction], n: int) -> Iterator[list[Any]]:
    """The steps that instruction `n` and those after it take from the value before them."""
    while True:
        if steps[n].opname in ("LOAD_ATTR", "LOAD_METHOD"):
            if steps[n].argval in ("get", "getenv") and _asks_for_a_key(steps[n + 1 : n + 4]):
                yield from [["attribute", "getenv"]] * (steps[n].argval == "getenv")
                yield ["item", steps[n + 1].argval]
                return
            yield ["attribute", steps[n].argval]
            n += 1
        elif _is_key(steps[n]) and _is_subscript(steps[n + 1]):
            yield ["item", steps[n].argval]
            n += 2
        else:
            return


def _stored(code: CodeType) -> Iterator[str]:
    """The globals and attributes that it binds. `dis` is too slow for a whole module."""
    argument = 0
    for opcode, byte in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        argument = argument << 8 | byte
        if opcode in _STORES:
            yield code.co_names[argument]
        if opcode != dis.EXTENDED_ARG:
            argument = 0


def _asks_for_a_key(steps: Sequence[dis.Instruction]) -> bool:
    """Whether these call a method with a constant key, and at most a simple default."""
    calls = [step.opname == "CALL" and step.arg == count for count, step in enumerate(steps)]
    return _is_key(steps[0]) and any(calls[1:])


def _is_key(step: dis.Instruction) -> bool:
    return step.opname in _CONSTANT and type(step.argval) in (str, int)


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", "[]")
