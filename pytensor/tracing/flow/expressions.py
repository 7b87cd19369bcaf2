"""Rewrites the expressions and simple statements of one function into calls of `hooks`."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from . import syntax

#: The name by which rewritten code reaches `hooks`.
HOOKS = "__flow__"
_ITEM, _STATE, _CONSUMER = "__element__", "__state__", "__consumer__"
#: These use up their first argument at once, unless the name has been given another meaning.
_CONSUMERS = ("sum", "any", "all", "min", "max", "list", "sorted", "fsum", "prod")
_ITERATORS = (
    "enumerate",
    "zip",
    "reversed",
    "ndindex",
    "ndenumerate",
    "range",
    "prange",
    "count",
    "product",
)
_ORDERS: dict[type, str] = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}

_N = TypeVar("_N", bound=ast.AST)
_IN_PLACE: dict[type, str] = {
    ast.Add: "iadd",
    ast.Sub: "isub",
    ast.Mult: "imul",
    ast.Div: "itruediv",
    ast.Mod: "imod",
    ast.FloorDiv: "ifloordiv",
    ast.Pow: "ipow",
    ast.MatMult: "imatmul",
    ast.BitOr: "ior",
    ast.BitAnd: "iand",
    ast.BitXor: "ixor",
    ast.LShift: "ilshift",
    ast.RShift: "irshift",
}
_CONTAINERS = ast.List | ast.Dict | ast.Set | ast.ListComp | ast.DictComp | ast.SetComp


def placed(node: _N, at: Any, shift: int = 0) -> _N:
    """At the start of `at`. It keeps to one line, as Python locates a method call by its last."""
    end = at.end_col_offset if at.end_lineno == at.lineno else 0
    start = at.col_offset + shift
    vars(node).update(lineno=at.lineno, end_lineno=at.lineno)
    vars(node).update(col_offset=start, end_col_offset=max(end, start + 1))
    return node


def hook(name: str, at: ast.AST, *arguments: Any, shift: int = 0) -> ast.Call:
    """An argument that is no tree is a constant."""
    trees = [x if isinstance(x, ast.expr) else ast.Constant(x) for x in arguments]
    function = ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load())
    return placed(ast.Call(function, trees, []), at, shift)


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def delayed(body: ast.expr, *names: str) -> ast.Lambda:
    return ast.Lambda(parameters(*names), body)


class Expressions(ast.NodeTransformer):
    def __init__(
        self,
        joined: frozenset[str],
        outer: dict[str, type],
        nested: Callable[[Any, frozenset[str]], ast.AST],
    ) -> None:
        """`joined` are the names that a join may set, and `outer` are `global` or `nonlocal`."""
        self._joined, self._outer, self._nested = joined, outer, nested

    def test(self, node: ast.expr) -> Any:
        """For an expression of which only the truth matters, so its parts may differ in type."""
        match node:
            case ast.BoolOp(values=values) if _can_delay(*values[1:]):
                return self._chain(node, [self.test(x) for x in values])
            case ast.UnaryOp(ast.Not(), operand):
                return hook("negation", node, self.test(operand))
        return hook("truth", node, self.visit(node))

    def iterable(self, node: ast.expr) -> Any:
        """For what a `for` goes through."""
        if not isinstance(node, ast.Call) or _called(node) not in _ITERATORS:
            return self.visit(node)
        node.func = hook("iterating", node, self.visit(node.func), shift=1)
        node.args = [self.iterable(x) for x in node.args]
        node.keywords = [self.visit(x) for x in node.keywords]
        return node

    def guards(self, node: ast.stmt) -> list[ast.stmt]:
        """What must run before a simple statement, which may change what lies outside its frame."""
        checks = []
        for name in sorted(syntax.bound(node) & self._outer.keys()):
            is_cell = self._outer[name] is ast.Nonlocal
            cell = delayed(ast.Name(name, ast.Load())) if is_cell else None
            checks.append(hook("rebinding", node, name, cell))
        for x in () if isinstance(node, ast.AugAssign) else syntax.own_nodes(node):
            if isinstance(x, ast.Attribute) and not isinstance(x.ctx, ast.Load):
                owner = delayed(self.visit(copy.deepcopy(x.value)))
                checks.append(hook("setting_attribute", node, owner, shift=1))
        return [placed(ast.Expr(x), node) for x in checks]

    def _chain(self, node: ast.BoolOp, values: Sequence[ast.expr]) -> ast.expr:
        if len(values) == 1:
            return values[0]
        name = "conjunction" if isinstance(node.op, ast.And) else "disjunction"
        return hook(name, node, values[0], delayed(self._chain(node, values[1:])))

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.Lambda) -> ast.AST:
        given = node.args
        given.defaults = [self.visit(x) for x in given.defaults]
        given.kw_defaults = [x and self.visit(x) for x in given.kw_defaults]
        return self._nested(node, self._joined)

    visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_MatchValue = visit_MatchClass = visit_ClassDef

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_read = node.id in self._joined and isinstance(node.ctx, ast.Load)
        return hook("read", node, node, node.id) if is_read else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        """A dotted name stays whole, as the watch for draws follows those."""
        if not isinstance(node.ctx, ast.Load):
            return self.generic_visit(node)  # type: ignore[return-value]
        path, root = [node.attr], node
        while isinstance(root.value, ast.Attribute):
            root = root.value
            path.insert(0, root.attr)
        if not isinstance(name := root.value, ast.Name):
            root.value = hook("getting", node, self.visit(name), tuple(path), shift=1)
            return node
        root.value = self.visit(copy.copy(name))
        check = hook("getting_later", node, delayed(self.visit(name)), tuple(path), shift=1)
        both = ast.Tuple([check, node], ast.Load())
        return placed(ast.Subscript(both, ast.Constant(1), ast.Load()), node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if _is_hook(node):
            node.args = [*map(self.visit, node.args)]
            return node
        method, source = node.func, _consumed(node)
        function = copy.deepcopy(method) if source else method
        twin = copy.deepcopy(source) if source and _can_fold(source) else None
        is_iterated = isinstance(method, ast.Name) and method.id in _CONSUMERS
        first = [self.iterable(node.args.pop(0))] if is_iterated and len(node.args) == 1 else []
        self.generic_visit(node)
        node.args[:0] = first
        if twin:
            given = self.visit(function), self._fold(twin), delayed(node.args[0])
            node.args[0] = hook("generated", twin, *given, shift=1)
        # The watch for draws pairs a name with the call that starts where it does.
        node.func = hook("callee", node, node.func, shift=1)
        if isinstance(method, ast.Attribute) and method.end_lineno != node.lineno:
            node.lineno = method.end_lineno or node.lineno
            node.col_offset = max((method.end_col_offset or 0) - len(method.attr), 0)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        is_constant = isinstance(node.ctx, ast.Load) and isinstance(node.slice, ast.Constant)
        node.value = hook("indexed", node, node.value, is_constant)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        can_delay = _can_delay(*node.values[1:])
        self.generic_visit(node)
        return self._chain(node, node.values) if can_delay else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        has_list = any(isinstance(x, ast.List) for x in (node.left, node.right))
        self.generic_visit(node)
        if has_list and isinstance(node.op, ast.Mult):
            return hook("repeated", node, node.left, node.right, shift=1)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        return self.test(node) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _can_delay(node.body, node.orelse):
            return self.generic_visit(node)
        arms = (delayed(self.visit(x)) for x in (node.body, node.orelse))
        return hook("choice", node, self.test(node.test), *arms)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        can_delay = _can_delay(*node.comparators[1:])
        self.generic_visit(node)
        if len(node.ops) == 1:
            return _comparison(node, node.left, node.ops[0], node.comparators[0])
        if not can_delay:
            return node
        left, right = (ast.Name(name, ast.Load()) for name in ("__left__", "__right__"))
        links = [delayed(_comparison(node, left, x, right), left.id, right.id) for x in node.ops]
        later = ast.Tuple([delayed(x) for x in node.comparators[1:]], ast.Load())
        first = node.left, node.comparators[0]
        return hook("comparisons", node, ast.Tuple([*links], ast.Load()), *first, later)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        self.generic_visit(node)
        if node.target.id in self._outer:
            node.value = hook("rebinding", node, node.target.id, None, node.value)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if not _can_fold(node):
            return self.generic_visit(node)
        return hook("collected", node, self._fold(node), shift=1)

    def _fold(self, node: ast.ListComp | ast.GeneratorExp) -> ast.expr:
        """A `comprehensions.Fold`, in which its loops and conditions are calls."""
        consumer, state = ast.Name(_CONSUMER, ast.Load()), ast.Name(_STATE, ast.Load())
        add = ast.Attribute(consumer, "add", ast.Load())
        body: ast.expr = placed(ast.Call(add, [state, self.visit(node.elt)], []), node)
        for loop in reversed(node.generators):
            for test in reversed(loop.ifs):
                body = hook("choice", test, self.test(test), delayed(body), delayed(state))
            one: ast.expr = ast.Name(_ITEM, ast.Load())
            if isinstance(target := loop.target, ast.Tuple | ast.List):
                one = hook("unpacked", target, one, _pattern(target))
            bind = ast.comprehension(loop.target, ast.Tuple([one], ast.Load()), [], 0)
            bound = ast.Subscript(ast.ListComp(body, [bind]), ast.Constant(0), ast.Load())
            step = delayed(placed(bound, node), _STATE, _ITEM)
            body = hook("folded", loop.iter, self.iterable(loop.iter), step, consumer, state)
        return delayed(body, _CONSUMER, _STATE)

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = hook("consumed", node.iter, node.iter)
        return node

    def visit_Starred(self, node: ast.Starred) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = hook("consumed", node, node.value)
        return node

    def visit(self, node: ast.AST) -> Any:
        is_new = isinstance(node, _CONTAINERS | ast.GeneratorExp)
        is_new = is_new and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        result = super().visit(node)
        return hook("made", node, result) if is_new else result

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        node.targets, node.value = [*map(self.visit, node.targets)], self._assigned(node.value)
        match node.targets:
            case [ast.Tuple() | ast.List() as target]:
                node.value = hook("unpacked", node, node.value, _pattern(target))
        return node

    def _assigned(self, node: ast.expr) -> Any:
        """An ndarray that an operator gives is new."""
        if isinstance(node, ast.Tuple):
            node.elts = [*map(self._assigned, node.elts)]
            return node
        is_computed = isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare)
        return hook("made", node, self.visit(node)) if is_computed else self.visit(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        operator, target, value = _IN_PLACE[type(node.op)], node.target, self.visit(node.value)
        place: ast.expr
        if isinstance(target, ast.Name):
            old = self.visit(ast.copy_location(ast.Name(target.id, ast.Load()), target))
            return placed(ast.Assign([target], hook("augmented", node, old, operator, value)), node)
        if isinstance(target, ast.Attribute):
            place = hook("attribute_place", node, self.visit(target.value), target.attr)
        else:
            items = hook("ItemPlaces", node, self.visit(target.value))
            place = placed(ast.Subscript(items, self.visit(target.slice), ast.Load()), target)
        return placed(ast.Expr(hook("update", node, place, operator, value)), node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        if node.exc:
            node.exc = hook("raising", node, node.exc)
        return node

    def visit_withitem(self, node: ast.withitem) -> ast.AST:
        self.generic_visit(node)
        manager = node.context_expr
        node.context_expr = hook("entering", manager, manager, manager.lineno)
        return node


def _can_delay(*nodes: ast.expr) -> bool:
    return not syntax.needs_own_frame(*nodes) and not syntax.bound(*nodes)


def _is_hook(node: ast.Call) -> bool:
    match node.func:
        case ast.Attribute(ast.Name(name)):
            return name == HOOKS
    return False


def _called(node: ast.Call) -> str:
    """The last part of the function's name, if it has a plain or a dotted one."""
    root = function = node.func
    while isinstance(root, ast.Attribute):
        root = root.value
    if not isinstance(root, ast.Name):
        return ""
    return function.attr if isinstance(function, ast.Attribute) else root.id


def _consumed(node: ast.AST) -> ast.GeneratorExp | None:
    """The generator expression that a call evidently uses up."""
    match node:
        case ast.Call(args=[ast.GeneratorExp() as source, *_]) if _called(node) in _CONSUMERS:
            return source
    return None


def _can_fold(node: ast.ListComp | ast.GeneratorExp) -> bool:
    """Whether no name in it changes its meaning if each step has a frame of its own."""
    inner = [x for x in ast.walk(node) if x is not node]
    at_once = [*map(_consumed, inner)]
    later = (x for x in inner if isinstance(x, ast.Lambda | ast.GeneratorExp) and x not in at_once)
    return not any(later) and not any(x.is_async for x in node.generators) and _can_delay(node)


def _pattern(target: ast.expr) -> Any:
    """A tuple with one for each value that it takes, if their number is fixed. Otherwise None."""
    parts = target.elts if isinstance(target, ast.Tuple | ast.List) else []
    is_fixed = parts and not any(isinstance(x, ast.Starred) for x in parts)
    return tuple(map(_pattern, parts)) if is_fixed else None


def _comparison(at: ast.Compare, left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
    if isinstance(op, ast.Is | ast.IsNot):
        same = hook("identical", at, left, right)
        return same if isinstance(op, ast.Is) else hook("negation", at, same)
    if isinstance(op, ast.In | ast.NotIn):
        inside = hook("contained", at, left, right)
        return inside if isinstance(op, ast.In) else hook("negation", at, inside)
    is_simple = any(isinstance(x, ast.Constant) for x in (left, right))
    if isinstance(op, ast.Eq | ast.NotEq) and not is_simple:
        return hook("equal", at, left, right, isinstance(op, ast.Eq))
    if type(op) in _ORDERS and not is_simple:
        return hook("ordered", at, left, right, _ORDERS[type(op)])
    return ast.copy_location(ast.Compare(left, [op], [right]), at)
