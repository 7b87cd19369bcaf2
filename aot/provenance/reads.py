"""Finds, in a function's bytecode, what it reads from outside itself."""

from __future__ import annotations

import dis
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from types import CodeType
from typing import Any

#: A root, then the steps that lead on from it. Each is a list, as in JSON. A root is
#: `["global", name]`, `["cell", name]`, `["import", module, level, name or None]`, or
#: `["environ", name or None]`. A step is `["attribute", name]`, `["item", key]` for `[key]` and
#: `.get(key)`, or `["module", "__name__"]` for `[__name__]`. `["keyed", use]` says that
#: the value is only given keys.
Read = list[list[Any]]

_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_CELL = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_CONSTANT = ("LOAD_CONST", "LOAD_SMALL_INT")
_NAMING = (*_GLOBAL, "LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "LOAD_CONST", "IMPORT_FROM")
_METHODS = (["attribute", "get"], ["attribute", "setdefault"])
_STORES = {dis.opmap[name] for name in ("STORE_NAME", "STORE_GLOBAL", "STORE_ATTR")}
_REFLECTION = frozenset({"__dict__", "exec", "globals", "locals", "setattr", "vars"})
_NOISE = ("EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL", "SET_FUNCTION_ATTRIBUTE")


def reads_of(code: CodeType) -> list[Read]:
    """Those of the functions within it too. One that is never executed is still listed."""
    found: dict[str, Read] = {}
    for part in nested(code):
        steps = instructions(part)
        uses: list[tuple[Read, Read, str, object]] = []
        for n, step in enumerate(steps):
            is_cell = step.opname in _CELL and step.argval in code.co_freevars
            if is_cell or step.opname in _GLOBAL:
                path = list(path_from(steps, n + 1))
                reads = [[["cell" if is_cell else "global", step.argval], *path]]
                if use := _keyed_use(steps, n, reads[0]):
                    length = len(reads[0]) - (reads[0][-1] in _METHODS)
                    uses.append((reads[0][:length], reads[0][length:], *use))
                    continue
                end = n + 1 + sum(1 if kind == "attribute" else 2 for kind, _ in path)
                is_getattr = steps[n - 1].opname in _GLOBAL and steps[n - 1].argval == "getattr"
                is_module = reads[0][-1][0] == "module"
                if is_getattr and is_module and _asks_for_a_key(steps[end : end + 3], after=1):
                    reads[0].append(["attribute", steps[end].argval])
            elif step.opname == "IMPORT_NAME":
                level, names = steps[n - 2].argval, steps[n - 1].argval
                reads = [[["import", step.argval, level, name]] for name in names or [None]]
            else:
                continue
            found |= {repr(read): read for read in reads}
        for read, method, *_ in uses:
            how = _summary([use[2:] for use in uses if use[0] == read], catches(part))
            keyed = [*read, ["keyed", how], *method]
            found[repr(keyed)] = keyed
    return [found[key] for key in sorted(found)]


def names_in(code: CodeType) -> set[str]:
    """The attributes and globals that it loads, and the strings that may name one."""
    steps = (step for part in nested(code) for step in instructions(part))
    loaded = (step.argval for step in steps if step.opname.startswith(_NAMING))
    names = (name for x in loaded for name in (x if type(x) is tuple else [x]))
    return {name for name in names if type(name) is str and name.isidentifier()}


def catches(code: CodeType) -> bool:
    """Whether it may go on after an exception: a handler ends, and does not raise again."""
    names = (step.opname for step in instructions(code))
    return any(a == "POP_EXCEPT" and b != "RERAISE" for a, b in pairwise(names))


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
        elif _is_own_name(steps[n]) and _is_subscript(steps[n + 1]):
            yield ["module", "__name__"]
            n += 2
        else:
            return


def _keyed_use(steps: Sequence[dis.Instruction], n: int, read: Read) -> tuple[str, object] | None:
    """If the read at `n` cannot see a dict's order: what it does, and with which key's variable.

    An "index" fails for a missing key, a "probe" does not, and a "store" adds it.
    """
    if any(kind != "attribute" for kind, _ in read[1:]):
        return None

    def variable(step: dis.Instruction) -> object:
        return step.argval if step.opname.startswith("LOAD_FAST") else object()

    end = n + len(read)
    if read[-1] in _METHODS:
        return "probe" if read[-1][1] == "get" else "store", variable(steps[end])
    if steps[end].opname == "CONTAINS_OP":
        return "index" if _raises_if_missing(steps[end:]) else "probe", variable(steps[n - 1])
    is_argument = steps[n - 1].opname in _GLOBAL and (steps[end].opname, steps[end].arg) == (
        "CALL",
        1,
    )
    if is_argument and steps[n - 1].argval in ("len", "sorted"):
        return "probe", object()
    depth = 0
    for length, step in enumerate(steps[end:]):
        if depth == 1 and (_is_subscript(step) or step.opname == "STORE_SUBSCR"):
            key = variable(steps[end]) if length == 1 else object()
            return "index" if _is_subscript(step) else "store", key
        if not step.opname.startswith(("LOAD_", "BINARY_OP", "BUILD_TUPLE")):
            break
        if (depth := depth + dis.stack_effect(step.opcode, step.arg)) < 1:
            break
    return None


def _raises_if_missing(steps: Sequence[dis.Instruction]) -> bool:
    """Whether these are `if key not in ...: raise ...`."""
    ends = (
        x.opname
        for x in steps[2:]
        if x.opname.startswith(("RAISE", "RETURN")) or "JUMP" in x.opname
    )
    is_guard = steps[0].arg == 1 and steps[1].opname.endswith("IF_FALSE")
    return is_guard and next(ends, "") == "RAISE_VARARGS"


def _summary(uses: Sequence[tuple[str, object]], may_catch: bool) -> str:
    """A "memo" stores each key that it misses, a "probe" may not, and an "index" misses none."""
    stored = {key for use, key in uses if use == "store"}
    missed = {key for use, key in uses if use == "probe" or (use == "index" and may_catch)}
    return "probe" if missed - stored else "memo" if stored else "index"


def _stored(code: CodeType) -> Iterator[str]:
    """The globals and attributes that it binds. `dis` is too slow for a whole module."""
    argument = 0
    for opcode, byte in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        argument = argument << 8 | byte
        if opcode in _STORES:
            yield code.co_names[argument]
        if opcode != dis.EXTENDED_ARG:
            argument = 0


def _asks_for_a_key(steps: Sequence[dis.Instruction], after: int = 0) -> bool:
    """Whether these pass a constant key, `after` other arguments, and at most a simple default."""
    calls = [
        step.opname == "CALL" and step.arg == count + after for count, step in enumerate(steps)
    ]
    return _is_key(steps[0]) and any(calls[1:])


def _is_key(step: dis.Instruction) -> bool:
    return step.opname in _CONSTANT and type(step.argval) in (str, int)


def _is_own_name(step: dis.Instruction) -> bool:
    return step.opname in _GLOBAL and step.argval == "__name__"


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", "[]")
