"""Rewrites a function's statements, so that each block that a hook may run is a function.

Those share the function's variables, as cells. A jump sets flags in its `Frame`, and what follows a
statement that may jump runs only if they are clear:

    if x[i] > 0:              def block_0():
        for ...: return i         __flow__.for_loop(__frame__, ...)
    total += 1                __flow__.if_statement(__frame__, x[i] > 0, block_0, ...)
                              def block_1():
                                  nonlocal total
                                  total += 1
                              __flow__.unless_jumped(__frame__, block_1, ...)
"""

from __future__ import annotations

import ast
import copy
import sys
from itertools import count
from typing import Any

from . import syntax
from .expressions import Expressions, delayed, hook, parameters, placed
from .liveness import Liveness
from .lowering import simplified

#: Starts the name of each function that stands for a block.
BLOCK = "__block_"
_FRAME, _ITEM = "__frame__", "__item__"
_Control = ast.If | syntax.Loop


def rewritten(node: Any, joined: frozenset[str] = frozenset()) -> Any:
    """A `def` or a lambda. `joined` are the names that joins of enclosing functions may set."""
    if isinstance(node, ast.Lambda):
        node.body = Expressions(joined, {}, rewritten).visit(node.body)
    else:
        node.body = _Function(node, joined).body
    return node


class _Function:
    def __init__(self, node: ast.FunctionDef, joined: frozenset[str]) -> None:
        declarations = (
            x for x in syntax.own_nodes(*node.body) if isinstance(x, ast.Global | ast.Nonlocal)
        )
        self._outer = {name: type(x) for x in declarations for name in x.names}
        self._locals = syntax.bound(*node.body) - self._outer.keys()
        self._numbers = count()
        body = simplified([*node.body, placed(ast.Return(None), node)])
        self._locals |= syntax.bound(*body) - self._outer.keys()
        controls = [x for x in syntax.own_nodes(*body) if isinstance(x, _Control)]
        self._has_frame = bool(controls) and not syntax.needs_own_frame(*node.body)
        if syntax.needs_own_frame(*node.body):
            body.append(placed(ast.Expr(ast.Tuple(_unreachable(node), ast.Load())), node))
        own = frozenset(syntax.bound(*body) & self._locals if self._has_frame else ())
        self._joined = own & _bound_under_control(body)
        self._expressions = Expressions(joined | self._joined, self._outer, rewritten)
        start: list[ast.stmt] = [ast.Expr(ast.Constant(ast.get_docstring(node, clean=False)))]
        start += self._declarations(set(self._outer))
        if self._locals:  # A name is local only if the function's own code binds it.
            stores: list[ast.expr] = [ast.Name(x, ast.Store()) for x in sorted(self._locals)]
            start.append(ast.If(ast.Constant(False), [ast.Assign(stores, ast.Constant(0))], []))
        if self._has_frame:
            self._live = Liveness(body)
        variables = hook("Frame", node, _cells(self._joined), _cells(self._locals, node))
        end: list[ast.stmt] = []
        if self._has_frame or any(isinstance(x, ast.Nonlocal) for x in ast.walk(node)):
            start.append(ast.Assign([ast.Name(_FRAME, ast.Store())], variables))
        if self._has_frame:
            end.append(placed(ast.Return(hook("result", node, _frame())), node))
        self.body = [*(placed(x, node) for x in start), *self._block(body), *end]

    def _declarations(self, names: set[str]) -> list[ast.stmt]:
        return [self._outer.get(name, ast.Nonlocal)([name]) for name in sorted(names)]

    def _block(self, block: list[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for n, node in enumerate(block):
            may_jump = self._has_frame and syntax.jumps(node)  # Rewriting leaves it none.
            result += self._statement(node)
            if may_jump and (rest := block[n + 1 :]):
                return result + self._unless_jumped(node, rest)
        return result

    def _unless_jumped(self, node: ast.stmt, rest: list[ast.stmt]) -> list[ast.stmt]:
        live = self._live.statements
        after = live[rest[-1]].after.union(*(live[x].jumped for x in (node, *rest)))
        out: list[ast.stmt] = []
        arguments = self._thunk(out, rest, rest[0]), self._names(live[node].jumped)
        return [*out, _call("unless_jumped", rest[0], *arguments, self._names(after))]

    def _thunk(
        self, out: list[ast.stmt], block: list[ast.stmt], at: ast.stmt, *names: str
    ) -> ast.expr:
        """Defines a function in `out` that runs `block`."""
        if not block:
            return ast.Constant(None)
        binds = self._declarations(syntax.bound(*block) | self._globals)
        return self._defined(out, [*binds, *self._block(block)], at, *names)

    def _defined(
        self, out: list[ast.stmt], body: list[ast.stmt], at: ast.stmt, *names: str
    ) -> ast.expr:
        name = f"{BLOCK}{next(self._numbers)}__"
        fields: dict[str, Any] = {"decorator_list": [], "returns": None}
        if sys.version_info >= (3, 12):
            fields["type_params"] = []
        out.append(placed(ast.FunctionDef(name, parameters(*names), body, **fields), at))
        return ast.Name(name, ast.Load())

    @property
    def _globals(self) -> set[str]:
        return {name for name, kind in self._outer.items() if kind is ast.Global}

    def _names(self, names: Any) -> frozenset[str]:
        return frozenset(names) & self._joined

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        visit, out = self._expressions.visit, list[ast.stmt]()
        match node:
            case ast.If(test, body, orelse) if self._has_frame:
                arms = self._thunk(out, body, node), self._thunk(out, orelse, node)
                live = self._names(self._live.statements[node].after)
                return [
                    *out,
                    _call("if_statement", node, self._expressions.test(test), *arms, live),
                ]
            case ast.For() | ast.While() if self._has_frame:
                return self._loop(node)
            case ast.Break() | ast.Continue() | ast.Return() if self._has_frame:
                live = self._names(self._live.statements[node].jumped)
                value = visit(node.value) if isinstance(node, ast.Return) and node.value else None
                kind = type(node).__name__.lower()
                is_display = isinstance(node, ast.Return) and isinstance(node.value, ast.Dict)
                return [_call("jump", node, kind, live, value, is_display)]
        blocks = syntax.blocks_of(node)
        if not blocks:
            return [*self._expressions.guards(node), visit(node)]
        # A jump skips the `else` of a `try`. There, the same names are live at every statement.
        is_try = self._has_frame and isinstance(node, ast.Try)
        jump = next(filter(syntax.jumps, blocks[0]), None) if is_try else None
        rewritten_blocks = [
            self._unless_jumped(jump, x)
            if jump and x and x is getattr(node, "orelse", None)
            else self._block(x)
            for x in blocks
        ]
        caught = _caught_types(node)
        for block in blocks:
            block.clear()
        visit(node)
        for block, new in zip(blocks, rewritten_blocks, strict=True):
            block += new
        if isinstance(node, ast.Try) and self._has_frame:
            for handler in node.handlers:
                handler.body.insert(0, _call("cancel_jumps", node))
        if isinstance(node, ast.Match):
            node.subject = hook("matched", node.subject, node.subject, _tested_types(node))
        if isinstance(node, ast.For):
            node.iter = hook("consumed", node.iter, node.iter)
        if isinstance(node, ast.Try) and node.handlers:
            node.body = [_within(hook("catching", node, node.lineno, caught), node.body)]
            return [_within(hook("trying", node), [node])]
        return [node]

    def _loop(self, node: syntax.Loop) -> list[ast.stmt]:
        live, kinds, out = self._live.loops[node], syntax.jumps(*node.body), list[ast.stmt]()
        header = node.target if isinstance(node, ast.For) else node.test
        assigned = syntax.bound(header, *node.body)
        after = self._live.statements[node].after
        sets = assigned, live.head, live.step, live.broken, after
        sums = syntax.accumulators(node), syntax.totals(node)
        leaves = bool(kinds - {ast.Continue})
        facts = hook("LoopFacts", node, *map(self._names, (*sets, *sums)), leaves)
        if isinstance(node, ast.For):
            item = placed(ast.Name(_ITEM, ast.Load()), node.target)
            bind = placed(ast.Assign([node.target], item), node.target)
            source = self._expressions.iterable(node.iter)
            body = self._thunk(out, [bind, *node.body], node, _ITEM)
        else:
            binds = self._declarations(syntax.bound(node.test) | self._globals)
            test = placed(ast.Return(self._expressions.test(node.test)), node.test)
            source = self._defined(out, [*binds, test], node)
            body = self._thunk(out, node.body, node)
        orelse = self._thunk(out, node.orelse, node)
        name = "for_loop" if isinstance(node, ast.For) else "while_loop"
        return [*out, _call(name, node, source, body, orelse, facts)]


def _within(manager: ast.expr, body: list[ast.stmt]) -> ast.stmt:
    return placed(ast.With([ast.withitem(manager)], body), manager)


def _caught_types(node: ast.stmt) -> ast.expr:
    """A function that gives the classes in its `except` clauses."""
    anything = ast.Name("BaseException", ast.Load())
    classes = [copy.deepcopy(x.type or anything) for x in getattr(node, "handlers", ())]
    return delayed(ast.Tuple(classes, ast.Load()))


def _tested_types(node: ast.Match) -> ast.expr:
    """A function that gives the classes in its patterns, and `bool` for `True` and `False`."""
    found: list[ast.expr] = []
    for x in (x for case in node.cases for x in ast.walk(case.pattern)):
        if isinstance(x, ast.MatchClass):
            found.append(copy.deepcopy(x.cls))
        elif isinstance(x, ast.MatchSingleton) and x.value is not None:
            found.append(ast.Attribute(ast.Constant(True), "__class__", ast.Load()))
    return delayed(ast.Tuple(found, ast.Load()))


def _frame() -> ast.expr:
    return ast.Name(_FRAME, ast.Load())


def _call(name: str, at: ast.stmt, *arguments: Any) -> ast.stmt:
    return placed(ast.Expr(hook(name, at, _frame(), *arguments)), at)


def _cells(names: Any, function: ast.FunctionDef | None = None) -> ast.expr:
    """A function whose closure is those variables, and the parameters of `function`."""
    given = [x.arg for x in ast.walk(function.args) if isinstance(x, ast.arg)] if function else []
    loads: list[ast.expr] = [ast.Name(x, ast.Load()) for x in sorted({*names, *given})]
    return delayed(ast.Tuple(loads, ast.Load()))


def _unreachable(node: ast.FunctionDef) -> list[ast.expr]:
    """A generator stays one, even if its only `yield` was dead code."""
    yields = any(isinstance(x, ast.Yield | ast.YieldFrom) for x in syntax.own_nodes(*node.body))
    return [ast.Yield(None)] if yields else []


def _bound_under_control(block: list[ast.stmt]) -> set[str]:
    names: set[str] = set()
    for n, node in enumerate(block):
        if isinstance(node, _Control):
            names |= syntax.bound(node)
        else:
            names = names.union(*map(_bound_under_control, syntax.blocks_of(node)))
        if syntax.jumps(node):
            return names | syntax.bound(*block[n:])
    return names
