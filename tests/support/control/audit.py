"""Runs the plain function with probes, which decline a call that has no one right answer.

An op may fuse a product into an addition, and reorder a sum. Neither shows while products and the
terms of sums are small multiples of a quarter. Python's integers must fit 64 bits. The probes give
back what they are given, so the answer is still the plain function's.
"""

import ast
import math
import re
from collections import Counter
from copy import copy

import numpy as np
from exact import Unfit

_GRID = 4
#: NumPy and the probes take about as long over so many as over a step of a loop.
_ELEMENTS_IN_A_STEP = 200
#: The names that arrays have.
_ARRAY = re.compile(r"[abcguvxyz]|(new|view)\d+")
_CONVERSIONS = ("int", "round", "math.floor", "abs")


def probed(source):
    """The module's code, in which `audit` must be an `Audit`."""
    tree = ast.fix_missing_locations(_Probing().visit(ast.parse(source)))
    return compile(tree, "<probed>", "exec")


class Audit:
    def __init__(self, most_steps):
        self.steps, self._most_steps = 0, most_steps
        #: For each statement's target, the magnitudes of all the terms that it has been given.
        self._added = Counter()

    def step(self, count=1):
        self.steps += count
        if self.steps > self._most_steps:
            raise Unfit("too many steps")

    def array(self, x):
        if type(x) is np.ndarray:
            self.step(x.size // _ELEMENTS_IN_A_STEP)
        return x

    def integer(self, x):
        if type(x) is int and not -(2**63) < x < 2**63:
            raise Unfit("an integer of more than 64 bits")
        return x

    def product(self, x, y):
        self.factor(x, y)
        return x * y

    def factor(self, x, y):
        if limit := _limit(x, y):
            _require(_magnitude(x) * _magnitude(y) < limit / _GRID)
        elif type(x) is type(y) is int:
            self.integer(x * y)
        return y

    def term(self, target, total, x):
        if limit := _limit(total, x):
            self._added[target] += _magnitude(x)
            _require(_magnitude(total) + 2 * self._added[target] < limit)
        elif type(total) is type(x) is int:
            self.integer(abs(total) + abs(x))
        return x

    def terms(self, x):
        if limit := _limit(x, x):
            _require(_magnitude(x) * x.size < limit)
        return x

    def dot(self, x, y):
        if limit := _limit(x, y):
            _require(_magnitude(x) * _magnitude(y) * x.size < limit / _GRID)
        return x @ y


def _limit(x, y):
    """The bound below which multiples of a quarter are exact, or 0 for integers."""
    kinds = {z.dtype.type if type(z) is np.ndarray else type(z) for z in (x, y)}
    if np.float16 in kinds:
        return 2**11 / _GRID
    if np.float32 in kinds:
        return 2**24 / _GRID
    return 2**53 / _GRID if float in kinds or np.float64 in kinds else 0


def _magnitude(x):
    """The greatest finite one."""
    if type(x) is np.ndarray:
        scaled = np.abs(x[np.isfinite(x)].astype(float)) * _GRID
        _require((scaled == scaled.round()).all())
        return scaled.max(initial=0) / _GRID
    if not math.isfinite(x := abs(float(x))):
        return 0
    _require((x * _GRID).is_integer())
    return x


def _require(is_exact):
    if not is_exact:
        raise Unfit("a sum or a product may round")


def _probe(name, *arguments):
    method = ast.Attribute(ast.Name("audit", ast.Load()), name, ast.Load())
    return ast.Call(method, list(arguments), [])


class _Probing(ast.NodeTransformer):
    def visit_For(self, loop):
        self.generic_visit(loop).body.insert(0, ast.Expr(_probe("step")))
        return loop

    visit_While = visit_For

    def visit_Name(self, node):
        is_array = isinstance(node.ctx, ast.Load) and _ARRAY.fullmatch(node.id)
        return _probe("array", node) if is_array else node

    def visit_Subscript(self, node):
        """It costs what it selects, not what it selects from."""
        is_slice = any(isinstance(x, ast.Slice) for x in ast.walk(node.slice))
        node.slice = self.visit(node.slice)
        if not isinstance(node.value, ast.Name):
            node.value = self.visit(node.value)
        return _probe("array", node) if is_slice and isinstance(node.ctx, ast.Load) else node

    def visit_BinOp(self, node):
        match self.generic_visit(node).op:
            case ast.Mult():
                return _probe("product", node.left, node.right)
            case ast.MatMult():
                return _probe("dot", node.left, node.right)
            case ast.Add() | ast.Sub():
                return _probe("integer", node)
        return node

    def visit_AugAssign(self, node):
        name = ast.Constant(ast.unparse(node.target).partition("[")[0])
        old = copy(self.generic_visit(node).target)
        old.ctx = ast.Load()
        match node.op:
            case ast.Add() | ast.Sub():
                node.value = _probe("term", name, old, node.value)
            case ast.Mult():
                node.value = _probe("factor", old, node.value)
        return node

    def visit_Call(self, node):
        if ast.unparse(node.func).startswith(("len", "helper", "closure")):
            return node
        match self.generic_visit(node).func:
            case ast.Attribute(attr="sum"):
                node.func.value = _probe("terms", node.func.value)
            case function if ast.unparse(function) in _CONVERSIONS:
                return _probe("integer", node)
        return node
