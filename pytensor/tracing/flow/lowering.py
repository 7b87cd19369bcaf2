"""Simplifies a function's statements, before they are rewritten."""

from __future__ import annotations

import ast
import sys
from typing import Any

from . import syntax
from .expressions import hook, placed

_SUBJECT = "__subject__"


def simplified(block: list[ast.stmt]) -> list[ast.stmt]:
    """With fewer kinds of statement, no dead code, and what follows `if c: jump` as its `else`."""
    result: list[ast.stmt] = []
    for n, node in enumerate(block):
        result.append(node := _lowered(node))
        if isinstance(node, ast.Raise):
            _mark_message(*result[-2:])
        if isinstance(node, ast.If) and syntax.jumps(node):
            arms = [x for x in (node.body, node.orelse) if syntax.completes(*x)]
            if len(arms) == 1:
                arms[0] += block[n + 1 :]
                node.body, node.orelse = simplified(node.body), simplified(node.orelse)
                break
        for inner in syntax.blocks_of(node):
            inner[:] = simplified(inner)
        if not syntax.completes(node):
            break
    return result


def _lowered(node: ast.stmt) -> ast.stmt:
    match node:
        case ast.Assert(test, message) if not sys.flags.optimize:
            kind = ast.Name("AssertionError", ast.Load())
            error = placed(ast.Call(kind, [message] if message else [], []), node)
            failed = placed(ast.UnaryOp(ast.Not(), test), test)
            return placed(ast.If(failed, [placed(ast.Raise(error, None), node)], []), node)
        case ast.AnnAssign(target, value=ast.expr() as value):
            return ast.copy_location(ast.Assign([target], value), node)
        case ast.Assert() | ast.AnnAssign() | ast.Global() | ast.Nonlocal():
            return placed(ast.Pass(), node)
        case ast.Match(_, cases) if all(_only_compares(x.pattern) for x in cases):
            return _as_branches(node)
    return node


def _only_compares(pattern: ast.pattern) -> bool:
    match pattern:
        case ast.MatchValue() | ast.MatchAs(None, None):
            return True
    return isinstance(pattern, ast.MatchOr) and all(map(_only_compares, pattern.patterns))


def _as_branches(node: ast.Match) -> ast.stmt:
    def test(pattern: ast.pattern) -> ast.expr:
        if isinstance(pattern, ast.MatchOr):
            return placed(ast.BoolOp(ast.Or(), [*map(test, pattern.patterns)]), pattern)
        if not isinstance(pattern, ast.MatchValue):
            return placed(ast.Constant(True), pattern)
        subject = placed(ast.Name(_SUBJECT, ast.Load()), pattern)
        return placed(ast.Compare(subject, [ast.Eq()], [pattern.value]), pattern)

    rest: list[ast.stmt] = []
    for case in reversed(node.cases):
        holds = test(case.pattern)
        if case.guard:
            holds = placed(ast.BoolOp(ast.And(), [holds, case.guard]), case.guard)
        rest = [placed(ast.If(holds, case.body, rest), case.pattern)]
    first = placed(ast.Assign([placed(ast.Name(_SUBJECT, ast.Store()), node)], node.subject), node)
    return placed(ast.If(placed(ast.Constant(True), node), [first, *rest], []), node)


def _mark_message(*statements: ast.stmt) -> None:
    """Of a `raise`, which may be in the statement before it."""
    *before, last = statements
    for node in before:
        if isinstance(node, ast.Assign) and syntax.bound(node) & syntax.read(last):
            _Message().visit(node)
    match last:
        case ast.Raise(ast.Call(args=[ast.Name()]) as call):
            call.args = [_shown(call.args[0])]
    _Message().visit(last)


class _Message(ast.NodeTransformer):
    """Marks each value that becomes text."""

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        node.value = _shown(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node.func:
            case ast.Name("str" | "repr") | ast.Attribute(ast.Constant(str()), "format"):
                node.args = [*map(_shown, node.args)]
                for keyword in node.keywords:
                    keyword.value = _shown(keyword.value)
                return node
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        match node:
            case ast.BinOp(ast.Constant(str()), ast.Mod()):
                return hook("interpolated", node, node.left, _shown(node.right))
        return self.generic_visit(node)


def _shown(node: Any) -> Any:
    if isinstance(node, ast.Tuple):
        node.elts = [*map(_shown, node.elts)]
    if isinstance(node, ast.Tuple | ast.Starred):
        return node
    return hook("shown", node, node, ast.unparse(node))
