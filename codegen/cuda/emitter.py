"""Kernel nodes as lines of Python, which call the functions in `device`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import NamedTuple

from ...ir import dtypes
from ...ir.dtypes import BOOL
from ...ir.expr import Call, Expr, Size, Symbol, bounds, product, symbols_of, terms
from ...ir.sizes import stride_of
from ..kernel_ir import nodes as k
from ..kernel_ir.analysis import extent, lane_stride
from ..kernel_ir.hoisting import Hoister
from ..kernel_ir.kernel import Kernel, Store
from ..kernel_ir.nodes import Apply, Const, Indexed, Load, Loop, Node, Reduce, limit
from ..scalar.ops import CONVERSIONS
from .recurrences import emit_loop
from .reductions import emit_reductions
from .source import DeviceKernel, Source
from .writer import conversion_name, literal

_CALLS = {"min": "minimum", "max": "maximum", "lt": "less", "le": "less_equal", "eq": "equal"}


class Lanes(NamedTuple):
    axis: Symbol
    width: int
    #: The variable that holds the number of each lane.
    name: str


class ThreadGroup(NamedTuple):
    """The threads that share a row, as variables: how many they are, and which this one is."""

    width: str
    member: str


class Emitter(Hoister[str, Lanes]):
    def __init__(self, kernel: Kernel, source: Source) -> None:
        super().__init__(kernel, {})
        self.w, self.parameter = source, source.parameter
        #: Set wherever all threads of a block are in step, so that a group can share a reduction.
        self.group: ThreadGroup | None = None
        self._vectors: set[str] = set()
        self._widest = 1
        self._calls: Mapping[Call, str] = {}

    def finish(self, blocks: Size) -> DeviceKernel:
        return self.w.finish(blocks, self._widest)

    # Loops

    @contextmanager
    def vector_at(self, axis: Symbol, position: str, width: int) -> Iterator[None]:
        """This thread's `width` elements along `axis`, from `position` on."""
        lanes, self._widest = None, max(self._widest, width)
        if width > 1:
            size = limit(axis)
            left = (
                width
                if isinstance(size, int) and not size % width
                else f"{self.index(size)} - {position}"
            )
            lanes = Lanes(axis, width, self.w.let("lanes", f"lanes({left}, {width})"))
        with self.at(axis, position, lanes):
            yield

    @contextmanager
    def at_point(self, point: str, axes: Sequence[Symbol], width: int = 1) -> Iterator[None]:
        """The row-major `point` of `axes`, along the last of which a point is `width` elements."""
        steps = [*[1] * (len(axes) - 1), width]
        extents = [extent(axis, step) for axis, step in zip(axes, steps, strict=False)]
        with ExitStack() as nest:
            for axis, step, index in zip(axes, steps, self.unravel(point, extents), strict=False):
                position = index if step == 1 else self.w.let("i", f"{index} * {step}")
                nest.enter_context(self.vector_at(axis, position, step))
            yield

    def unravel(self, point: str, extents: Sequence[Size]) -> list[str]:
        indices: list[str] = []
        for each in reversed(extents[1:]):
            size = (
                self.w.let("size", self.index(each)) if self.varies(each) else self.parameter(each)
            )
            outer = self.w.let("i", f"quotient({point}, {size})")
            indices.append(self.w.let("i", f"{point} - {outer} * {size}"))
            point = outer
        return [point, *reversed(indices)]

    def inside(self, axis: Symbol, position: str) -> str:
        """The position, or 0 if that is beyond the axis: one where any vector can be read."""
        return self.w.let("i", f"where({position} < {self.index(limit(axis))}, {position}, 0)")

    def invariant_calls(self, root: Node, loops: Iterable[Symbol]) -> dict[Call, str]:
        """Evaluate the divisions and the like in its indices that the `loops` do not change."""
        bound, found = self.symbols.keys() - set(loops), dict[Call, str]()
        indices = [x.index for x in k.walk([root]) if isinstance(x, Indexed)]
        while indices:
            for atom in (atom for monomial in terms(indices.pop()) for atom in monomial):
                if isinstance(atom, Call) and atom not in found and self.varies(atom):
                    if k.loop_variables(atom) <= bound:
                        found[atom] = self.w.let("i", self.index(atom))
                    else:
                        indices += atom.arguments
        return found

    @contextmanager
    def knowing(self, calls: Mapping[Call, str]) -> Iterator[None]:
        self._calls = calls
        yield
        self._calls = {}

    @contextmanager
    def alone(self) -> Iterator[None]:
        """A region in which the threads of a block go their own ways."""
        outside, self.group = self.group, None
        yield
        self.group = outside

    def lap(self) -> None:
        """Begins each step of a loop whose length memory does not bound."""

    # Values

    def reduce(self, nodes: list[Reduce]) -> None:
        emit_reductions(self, nodes)

    def iterate(self, loop: Loop) -> None:
        emit_loop(self, loop, ())

    def value(self, node: Node) -> str:
        if node not in self.values:
            if isinstance(node, Const):
                return literal(node.dtype, node.value)
            hint = node.buffer.name if isinstance(node, Load) else "v"
            self.values[node] = self.w.let(hint, self._compute(node))
        return self.values[node]

    def _compute(self, node: Node) -> str:
        if isinstance(node, Load):
            return self.load(node)
        if isinstance(node, Indexed):
            with self.looking_up(node):
                return f"i64({self.index(node.index, across=True)})"
        assert isinstance(node, Apply), "reductions are evaluated first"
        dtype = dtypes.name(node.dtype)
        name = conversion_name(node.fn, dtype) if node.fn in CONVERSIONS else node.fn
        return f"{name}({', '.join(map(self.value, node.operands))})"

    def index(self, x: Size, across: bool = False) -> str:
        """With `across`, a vector if it depends on the vector axis, and otherwise for lane 0."""
        if isinstance(x, int) or not self.varies(x):
            return self.parameter(x)
        if isinstance(x, Symbol):
            is_axis = across and self.lanes and x is self.lanes.axis
            return (
                f"add({self.symbols[x]}, {self.lanes.name})"
                if is_axis and self.lanes
                else self.symbols[x]
            )
        if isinstance(x, Call):
            return self._calls.get(x) or self.call(x, [self.index(y, across) for y in x.arguments])
        vector = across and any(self._is_vector(symbol) for symbol in k.loop_variables(x))
        # Numba's operators may assume that nothing wraps, which only indices into memory promise.
        may_wrap = any(symbol.limit is None and symbol in self.symbols for symbol in x.symbols)
        join = _nested if vector or may_wrap else _infix
        coefficients: dict[tuple[Expr, ...], Size] = {}
        for monomial, factor in terms(x).items():
            varying = tuple(atom for atom in monomial if self.varies(atom))
            fixed = product([factor, *(atom for atom in monomial if atom not in varying)])
            coefficients[varying] = coefficients.get(varying, 0) + fixed
        products = (
            join(
                "multiply", [self.index(f, across) for f in (*varying, c) if f != 1 or not varying]
            )
            for varying, c in coefficients.items()
        )
        return join("add", list(products))

    def varies(self, x: Size) -> bool:
        """Whether it is the thread that must compute it."""
        return any(s.limit is not None or s in self.symbols for s in symbols_of(x))

    def _is_vector(self, symbol: Symbol) -> bool:
        return self.symbols[symbol] in self._vectors or bool(
            self.lanes and symbol is self.lanes.axis
        )

    def call(self, call: Call, arguments: list[str]) -> str:
        if call.function == "select":
            return f"where(bool({arguments[0]}), {arguments[1]}, {arguments[2]})"
        if call.function in _CALLS:
            return f"i64({_nested(_CALLS[call.function], arguments)})"
        natural = all(bounds(argument)[0] >= 0 for argument in call.arguments)
        names = ("quotient", "rest") if natural else ("floor_divide", "remainder")
        return _nested(names[call.function == "mod"], arguments)

    # Pointer

    @contextmanager
    def looking_up(self, node: Indexed) -> Iterator[None]:
        raws = [self.value(operand) for operand in node.operands]
        with self.scope(self.lanes):
            for symbol, operand, raw in zip(node.lookups, node.operands, raws, strict=True):
                self.symbols[symbol] = self.w.let(
                    "i", f"inside({raw}, {self.index(limit(symbol))})"
                )
                self._vectors.update([self.symbols[symbol]] if self.width(operand) > 1 else [])
            yield

    def load(self, node: Load) -> str:
        return f"bool({self._load(node)})" if node.dtype == BOOL else self._load(node)

    def _load(self, node: Load) -> str:
        memory = self.parameter(node.buffer)
        if node.buffer.kind == "scalar":
            return memory
        with self.looking_up(node):
            stride = lane_stride(node, self.lanes.axis) if self.lanes else None
            if stride is None or stride == 0 or self.lanes is None:
                return f"gather({memory}, {self.index(node.index, across=True)})"
            return (
                f"load({memory}, {self.index(node.index)}, {self.index(stride)}, {self.lanes.name})"
            )

    def store(self, store: Store, value: str | None = None, wanted: str | None = None) -> None:
        memory, value = self.parameter(store.buffer), value or self.value(store.value)
        value = f"u8({value})" if store.buffer.dtype == BOOL else value
        stride = stride_of(store.offset, self.lanes.axis) if self.lanes else None
        if self.lanes and stride is not None and wanted is None:
            place = f"{self.index(store.offset)}, {self.index(stride)}, {self.lanes.name}"
            self.w.line(f"store({memory}, {place}, {value})")
        elif self.lanes or wanted:
            wanted = wanted or f"live({self.lanes.name if self.lanes else ''})"
            self.w.line(
                f"scatter({memory}, {self.index(store.offset, across=True)}, {value}, {wanted})"
            )
        else:
            self.w.line(f"{memory}[{self.index(store.offset)}] = {value}")

    def store_all(self) -> None:
        self.evaluate(self.kernel.roots)
        for store in self.kernel.stores:
            self.store(store)

    def bind_vector(self, symbol: Symbol, name: str) -> None:
        self.symbols[symbol] = name
        self._vectors.add(name)


def _nested(function: str, arguments: list[str]) -> str:
    return reduce(lambda x, y: f"{function}({x}, {y})", arguments)


def _infix(function: str, arguments: list[str]) -> str:
    return {"add": " + ", "multiply": " * "}[function].join(arguments)
