"""Which variables may yet be read at each join and jump. Only those become results and states."""

from __future__ import annotations

import ast
from typing import NamedTuple

from . import syntax

Names = frozenset[str]
#: What is live where each kind of jump lands.
_Targets = dict[type, Names]


class Live(NamedTuple):
    #: Where a jump out of the statement may land.
    jumped: Names
    #: There, or after the statement.
    after: Names


class LoopLive(NamedTuple):
    #: Before a step, or the end of the loop.
    head: Names
    #: Once a step is sure to run.
    step: Names
    #: Where a `break` lands, if there is one.
    broken: Names


class Liveness:
    def __init__(self, body: list[ast.stmt]) -> None:
        self.statements: dict[ast.stmt, Live] = {}
        self.loops: dict[ast.stmt, LoopLive] = {}
        nodes = list(syntax.own_nodes(*body))
        later = (x for x in nodes if isinstance(x, syntax.Deferred | ast.GeneratorExp))
        catches = any(isinstance(x, ast.Try | ast.With) and _may_catch(x) for x in nodes)
        #: These may be read at any time.
        self._always = frozenset(syntax.read(*(body if catches else later)))
        self._block(body, self._always, {ast.Return: self._always})

    def _block(self, block: list[ast.stmt], live: Names, targets: _Targets) -> Names:
        for node in reversed(block):
            jumped = self._always.union(*(targets[kind] for kind in syntax.jumps(node)))
            self.statements[node] = Live(jumped, jumped | live)
            live = self._before(node, live, targets) | self._always
        return live

    def _before(self, node: ast.stmt, live: Names, targets: _Targets) -> Names:
        match node:
            case ast.Break() | ast.Continue() | ast.Return():
                return targets[type(node)] | syntax.read(node)
            case ast.Raise():
                return frozenset(syntax.read(node))
            case ast.For() | ast.While():
                return self._loop(node, live, targets)
            case ast.Assign(stores):
                return live - _certainly_bound(*stores) | syntax.read(node)
        blocks = syntax.blocks_of(node)
        inner = frozenset[str]().union(*(self._block(x, live, targets) for x in blocks))
        if isinstance(node, ast.If):
            return inner | syntax.read(node.test)
        if isinstance(node, ast.With):
            return inner | syntax.read(*node.items)
        return live | inner | syntax.read(node)

    def _loop(self, node: syntax.Loop, live: Names, targets: _Targets) -> Names:
        ended = self._block(node.orelse, live, targets)
        head = self._always if syntax.is_endless(node) else ended
        if isinstance(node, ast.While):
            head |= syntax.read(node.test)
        while True:
            step = self._block(node.body, head, targets | {ast.Break: live, ast.Continue: head})
            if isinstance(node, ast.For):
                step = step - _certainly_bound(node.target) | syntax.read(node.target)
            if step <= head:
                break
            head |= step
        broken = live if ast.Break in syntax.jumps(*node.body) else frozenset()
        self.loops[node] = LoopLive(head, step | self._always, broken)
        return head | syntax.read(node.iter) if isinstance(node, ast.For) else head


def _certainly_bound(*targets: ast.expr) -> set[str]:
    names = {x.id for x in targets if isinstance(x, ast.Name)}
    groups = (x for x in targets if isinstance(x, ast.Tuple | ast.List))
    return names.union(*(_certainly_bound(*x.elts) for x in groups))


def _may_catch(node: ast.Try | ast.With) -> bool:
    items = node.items if isinstance(node, ast.With) else ()
    return not items or not all("errstate" in ast.unparse(x.context_expr) for x in items)
