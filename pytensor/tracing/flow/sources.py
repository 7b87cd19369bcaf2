"""Finds the syntax tree of a code object, and makes sure that it is that code's."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import linecache
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

from ....aot.provenance.reads import nested

Definition = ast.FunctionDef | ast.Lambda
#: These differ with what else the file has, and say nothing that the others do not.
_INCIDENTAL = (
    *("JUMP", "NOP", "PUSH_NULL", "EXTENDED_ARG", "NOT_TAKEN", "RESUME", "RETURN", "MAKE_CELL"),
    *("COPY_FREE_VARS", "PRECALL"),
)


class NoSource(Exception):
    """Its message says why, as the end of a sentence."""


def definition_of(code: CodeType) -> Definition:
    """A tree that the caller may change."""
    why = f"the source of {code.co_name} cannot be found"
    for text in filter(None, _texts(code.co_filename)):
        if code.co_filename != "<string>":
            why = f"{code.co_filename} has changed since {code.co_name} was defined"
        try:
            tree, module = _compiled(text, future_flags(code))
        except (SyntaxError, ValueError):
            continue
        twins = [x for x in nested(module) if x.co_firstlineno == code.co_firstlineno]
        node = _node(tree, code)
        if node and any(_agree(code, twin, node) for twin in twins):
            return copy.deepcopy(node)
    raise NoSource(why)


def future_flags(code: CodeType) -> int:
    return code.co_flags & __future__.annotations.compiler_flag


def _texts(file: str) -> Iterator[str]:
    if file == "<string>" and sys.argv[:1] == ["-c"]:
        yield "".join(sys.orig_argv[-len(sys.argv) :][:1])
    yield "".join(linecache.getlines(file))
    linecache.checkcache(file)
    yield "".join(linecache.getlines(file))


@lru_cache(maxsize=16)
def _compiled(text: str, flags: int) -> tuple[ast.Module, CodeType]:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        return tree, compile(tree, "<source>", "exec", flags, dont_inherit=True)


def _node(tree: ast.Module, code: CodeType) -> Definition | None:
    lambdas = []
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if min([node.lineno, *(x.lineno for x in node.decorator_list)]) == code.co_firstlineno:
                return node
        elif isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
            lambdas += [node] * (code.co_name == "<lambda>")
    holders = [x for x in lambdas if len(lambdas) == 1 or _holds(x.body, code)]
    return holders[-1] if holders else None  # The walk meets the innermost last.


def _holds(node: ast.expr, code: CodeType) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    places: list[Any] = [step.positions for step in _essential(code)]
    return bool(places) and all(
        None not in at and start <= (at[0], at[2]) and (at[1], at[3]) <= end for at in places
    )


def _agree(code: CodeType, twin: CodeType, node: Definition) -> bool:
    """pytest rewrites each `assert`, so of those we compare just the names and the constants."""
    if _parameters(code) != _parameters(twin):
        return False
    ours, theirs = _steps(code), _steps(twin)
    if not any(step[1] == "'@pytest_ar'" for step in ours):
        return ours == theirs
    asserts = (x for x in ast.walk(node) if isinstance(x, ast.Assert))
    lines = {line for x in asserts for line in range(x.lineno, (x.end_lineno or 0) + 1)}
    operands = {step[1] for step in ours}
    return all(
        at[0] in lines and (operand in operands or not name.startswith("LOAD"))
        for name, operand, at in ours ^ theirs
        if at[0] is not None and operand != "None"
    )


def _parameters(code: CodeType) -> object:
    count = code.co_argcount + code.co_kwonlyargcount
    return code.co_name, code.co_argcount, code.co_varnames[:count]


def _steps(code: CodeType) -> set[tuple[str, str, Any]]:
    """Each instruction with its place in the source, which implies their order."""
    return {
        (step.opname.replace("METHOD", "ATTR"), _operand(step), step.positions)
        for part in nested(code)
        for step in _essential(part)
    }


def _essential(code: CodeType) -> Iterator[dis.Instruction]:
    return (x for x in dis.get_instructions(code) if not x.opname.startswith(_INCIDENTAL))


def _operand(step: dis.Instruction) -> str:
    if step.opcode in dis.hasjrel or isinstance(step.argval, CodeType):
        return ""
    is_set = isinstance(step.argval, frozenset)
    return repr(sorted(map(repr, step.argval)) if is_set else step.argval)
