"""Questions about one function's syntax tree: what it binds and reads, and where it jumps."""

from __future__ import annotations

import ast
from collections.abc import Iterator

Loop = ast.For | ast.While
Jump = ast.Break | ast.Continue | ast.Return
#: These run their bodies later, if at all.
Deferred = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef
#: These look at the frame that they are called from.
_REFLECTIVE = ("super", "locals", "vars", "eval", "exec", "dir")


def own_nodes(*roots: ast.AST) -> Iterator[ast.AST]:
    """Those that the function's own frame runs, or a comprehension in it."""
    for node in roots:
        yield node
        if isinstance(node, ast.comprehension):
            yield from own_nodes(node.iter, *node.ifs)
        elif not isinstance(node, Deferred):
            yield from own_nodes(*ast.iter_child_nodes(node))


def bound(*roots: ast.AST) -> set[str]:
    names: set[str] = set()
    for node in own_nodes(*roots):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) | ast.MatchMapping(rest=str(name)):
                names.add(name)
            case ast.alias(name, other):
                names.add(other or name.partition(".")[0])
            case _ if own := getattr(node, "name", None):  # A definition, handler or pattern.
                names.add(own)
    return names


def read(*roots: ast.AST) -> set[str]:
    names: set[str] = set()
    for node in (node for root in roots for node in ast.walk(root)):
        match node:
            case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
                names.add(name)
    return names


def blocks_of(node: ast.stmt) -> list[list[ast.stmt]]:
    if isinstance(node, Deferred):
        return []
    holders = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    fields = ("body", "orelse", "finalbody")
    return [getattr(x, name) for x in holders for name in fields if hasattr(x, name)]


def jumps(*statements: ast.stmt) -> set[type]:
    """The kinds of jump that may leave them."""
    found: set[type] = set()
    for node in statements:
        if isinstance(node, Jump):
            found.add(type(node))
        elif isinstance(node, Loop):
            found |= jumps(*node.body) & {ast.Return} | jumps(*node.orelse)
        else:
            found |= jumps(*(x for block in blocks_of(node) for x in block))
    return found


def is_endless(node: ast.stmt) -> bool:
    """Whether it is `while True`, or goes through `itertools.count`."""
    match node:
        case ast.While(ast.Constant(value)):
            return bool(value)
        case ast.For(iter=ast.Call(ast.Attribute(ast.Name("itertools"), "count"))):
            return True
    return False


def completes(*statements: ast.stmt) -> bool:
    """Whether what follows them may run."""
    for node in statements:
        if isinstance(node, Loop):
            ends = not is_endless(node) and completes(*node.orelse)
            if not ends and ast.Break not in jumps(*node.body):
                return False
        elif isinstance(node, ast.If):
            if not completes(*node.body) and not completes(*node.orelse):
                return False
        elif isinstance(node, Jump | ast.Raise):
            return False
    return True


def needs_own_frame(*roots: ast.AST) -> bool:
    """Whether it would do something else in a nested function, whatever that declares."""
    for node in own_nodes(*roots):
        match node:
            case ast.Yield() | ast.YieldFrom() | ast.Await() | ast.TryStar():
                return True
            case ast.Call(ast.Name(name)) if name in _REFLECTIVE:
                return True
            case ast.Try(finalbody=last) if any(
                isinstance(x, Loop | Jump) for x in own_nodes(*last)
            ):
                return True
    return False


def totals(loop: Loop) -> set[str]:
    """The names that a loop adds to."""
    sums = (x for x in own_nodes(loop) if isinstance(x, ast.AugAssign) and type(x.op) is ast.Add)
    return {x.target.id for x in sums if isinstance(x.target, ast.Name)}


def accumulators(loop: Loop) -> set[str]:
    """The names that a loop reads only as the targets of augmented assignments."""
    loaded = (x for x in ast.walk(loop) if isinstance(x, ast.Name) and type(x.ctx) is ast.Load)
    return read(loop) - {x.id for x in loaded}
