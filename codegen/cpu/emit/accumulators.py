"""The running state of a reduction.

A reduction's loop is cut into blocks. Within one, a cheap partial state takes in an element at each
step. After it, that state is folded into a total. The order is fixed by sizes alone, so results do
not depend on threads.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from ....ir import dtypes
from ....ir.dtypes import is_half
from ....ir.scalar import REDUCTIONS
from ... import abi
from ...kernel_ir import nodes as k
from ...kernel_ir.nodes import Reduce
from ...llvm import I64, U8, Function, Type, Value, Variable, packed
from ...scalar.ops import compensated_sum, is_better
from ..planning.vectors import narrow_term
from .scalar import lower_scalar

State: TypeAlias = "Sequence[Value]"


def accumulator(
    b: Function, node: Reduce, lanes: int, kept: int, single_block: bool
) -> Accumulator:
    """The loop has `lanes` lanes, which fold into `kept` results."""
    kind = _kind(node)
    lanes = kept if kind in (Extreme, NarrowSum, OrderedProduct) else lanes
    return (Accumulator if kind is FloatSum and single_block else kind)(b, node, lanes)


def block_steps(node: Reduce) -> int:
    """How many steps a block may have."""
    if _kind(node) in (FloatSum, ComplexSum):
        # NumPy's pairwise sum also adds 16 in a row, and BLAS a few hundred.
        return 256 if node.dot else 16
    if term := narrow_term(node):
        return 1 << 8 * term.dtype.itemsize
    return 1 << (min(_step_type(node).bits, 24) if _kind(node) is Extreme else 30)


def _step_type(node: Reduce) -> Type:
    """For a step's number in its block: as narrow as the values, so as to share their mask."""
    dtype = node.body.dtype
    return Type("uint", 32 if is_half(dtype) else min(8 * dtype.itemsize, 64))


def _kind(node: Reduce) -> type[Accumulator]:
    if REDUCTIONS[node.fn].gives_index:
        return Extreme
    if node.is_ordered:
        return OrderedProduct
    if narrow_term(node):
        return NarrowSum
    if node.dtype.kind == "b":
        return Truth
    sums = {"f": FloatSum, "c": ComplexSum} if node.fn == "sum" else {}
    return sums.get(node.dtype.kind, Accumulator)


def read(variables: Sequence[Variable]) -> State:
    return [variable.value for variable in variables]


def write(variables: Sequence[Variable], state: State) -> None:
    for variable, value in zip(variables, state, strict=True):
        variable.value = value


class Accumulator:
    """For a reduction that loses nothing by its order. The total has `lanes` lanes."""

    def __init__(self, b: Function, node: Reduce, lanes: int) -> None:
        self.b, self.lanes, self.reduction = b, lanes, REDUCTIONS[node.fn]
        type = abi.register_type(node.body.dtype)
        self.identity = b.const(type, self.reduction.identity(node.body.dtype))
        self.total = [b.variable(x.splat(lanes)) for x in self._empty_total()]

    def start(self) -> State:
        """The partial state of one lane at the start of a block."""
        return [self.identity]

    def step(self, state: State, x: Value, number: Value) -> State:
        """Take in `x` at the block's step `number`."""
        return self._merge(state, [x])

    def finish_block(self, state: State, first: Value, step: int) -> None:
        """`first` is the position at step 0, and a step advances by `step`."""
        write(self.total, self._merge(read(self.total), self._folded(state, self.lanes)))

    def finish_in_row(self, state: State, first: Value, step: int) -> None:
        """The same where there is only one row, so that `first` is 0 just once."""
        self.finish_block(state, first, step)

    def finish_tail(self, state: State, first: Value, step: int) -> None:
        """The same for the few steps that end that row."""
        self.finish_block(state, first, step)

    def result(self, lanes: int) -> Value:
        return self._folded(read(self.total), lanes)[-1]

    def _empty_total(self) -> State:
        return [self.identity]

    def _merge(self, x: State, y: State) -> State:
        return [lower_scalar(self.b, self.reduction.combine, x[0], y[0])]

    def _folded(self, state: State, lanes: int) -> State:
        while (half := state[0].type.lanes // 2) >= lanes:
            low, high = ([x.shuffle(range(n, n + half)) for x in state] for n in (0, half))
            state = self._merge(low, high)
        return state


class Truth(Accumulator):
    """In bytes, as LLVM takes a vector of bits apart to carry it round a loop."""

    def __init__(self, b: Function, node: Reduce, lanes: int) -> None:
        fn = "max" if node.fn in ("max", "sum") else "min"
        as_bytes = k.reduce(fn, node.axes, k.cast(node.body, dtypes.U8))
        assert isinstance(as_bytes, Reduce)
        super().__init__(b, as_bytes, lanes)

    def step(self, state: State, x: Value, number: Value) -> State:
        return super().step(state, x.to(U8), number)

    def result(self, lanes: int) -> Value:
        return super().result(lanes).ne(0)


class NarrowSum(Accumulator):
    """A block is too short to overflow twice the width of its terms, so more lanes fit."""

    def __init__(self, b: Function, node: Reduce, lanes: int) -> None:
        super().__init__(b, node, lanes)
        term = narrow_term(node)
        assert term
        self._partial = Type("int" if term.dtype.kind == "i" else "uint", 16 * term.dtype.itemsize)

    def start(self) -> State:
        return [self.b.const(self._partial, 0)]

    def step(self, state: State, x: Value, number: Value) -> State:
        return [state[0] + x.to(self._partial)]

    def finish_block(self, state: State, first: Value, step: int) -> None:
        wider = Type(self._partial.kind, 2 * self._partial.bits)
        (total,) = self._folded([state[0].to(wider)], self.lanes)
        self.total[0].value += total.to(self.identity.type)


class FloatSum(Accumulator):
    """The total is compensated, so its error does not grow with the number of blocks."""

    def _empty_total(self) -> State:
        return [self.identity, self.identity]

    def finish_block(self, state: State, first: Value, step: int) -> None:
        total, carried = read(self.total)
        write(self.total, compensated_sum(total, carried, self._folded(state, self.lanes)[0]))

    def finish_in_row(self, state: State, first: Value, step: int) -> None:
        """Most rows are one block, which has no error to carry."""
        with self.b.if_(first.eq(0)):
            self.total[0].value = self._folded(state, self.lanes)[0]
        with self.b.else_():
            self.finish_block(state, first, step)

    def finish_tail(self, state: State, first: Value, step: int) -> None:
        self.total[1].value = self._merge(read(self.total[1:]), self._folded(state, self.lanes))[0]

    def result(self, lanes: int) -> Value:
        total, carried = read(self.total)
        return self._folded(self._merge([total], [carried]), lanes)[0]


class ComplexSum(Accumulator):
    """In parts, as LLVM takes a vector of complex numbers apart to carry it round a loop."""

    def __init__(self, b: Function, node: Reduce, lanes: int) -> None:
        part = k.reduce("sum", node.axes, k.apply("real", node.body))
        assert isinstance(part, Reduce)
        self._sums = [FloatSum(b, part, lanes) for _ in range(2)]
        self.total = [x for each in self._sums for x in each.total]

    def start(self) -> State:
        return [each.identity for each in self._sums]

    def step(self, state: State, x: Value, number: Value) -> State:
        return [total + part for total, part in zip(state, packed.parts(x), strict=True)]

    def finish_block(self, state: State, first: Value, step: int) -> None:
        for each, part in zip(self._sums, state, strict=True):
            each.finish_block([part], first, step)

    def result(self, lanes: int) -> Value:
        return packed.from_parts(*(each.result(lanes) for each in self._sums))


class OrderedProduct(Accumulator):
    """It has no partial state, and a lane for each result. Vectors only compute its factors."""

    def _empty_total(self) -> State:
        """In parts, as a `ComplexSum` is."""
        return _parts(self.identity)

    def start(self) -> State:
        return []

    def multiply(self, x: Value, live: Value | None) -> None:
        """By `x`, or by each of its lanes that is `live` in turn if there is just one result."""
        for n, factor in enumerate([x] if self.lanes > 1 else map(x.lane, range(x.type.lanes))):
            product = _parts(lower_scalar(self.b, "multiply", self.result(self.lanes), factor))
            for total, new in zip(self.total, product, strict=True):
                total.value = new if live is None else self.b.select(live.lane(n), new, total.value)

    def finish_block(self, state: State, first: Value, step: int) -> None:
        pass

    def result(self, lanes: int) -> Value:
        real, *imag = read(self.total)
        return packed.from_parts(real, *imag) if imag else real


def _parts(x: Value) -> State:
    return packed.parts(x) if x.type.kind == "complex" else [x]


class Extreme(Accumulator):
    """The position of the first extreme, or of the first NaN. In a block, a step's number."""

    def __init__(self, b: Function, node: Reduce, lanes: int) -> None:
        super().__init__(b, node, lanes)
        self._step_type = _step_type(node)

    def _empty_total(self) -> State:
        return [self.identity, self.b.const(I64, 0)]

    def start(self) -> State:
        return [self.identity, self.b.const(self._step_type, 0)]

    def step(self, state: State, x: Value, number: Value) -> State:
        best, at = state
        better = self._beats(x, best)
        return [
            self.b.select(better, x, best),
            self.b.select(better, number.to(at.type.scalar), at),
        ]

    def finish_block(self, state: State, first: Value, step: int) -> None:
        best, at = state if step == 1 else self._across_lanes(*state)
        found = best, at.to(I64) + first
        better = self._beats(best, self.total[0].value)
        for total, new in zip(self.total, found, strict=True):
            total.value = self.b.select(better, new, total.value)

    def _across_lanes(self, values: Value, numbers: Value) -> State:
        """The extreme, and then the least position at which a lane is as good."""
        b, step, (best,) = self.b, values.type.lanes, self._folded([values], 1)
        type = Type("uint", 16 if numbers.type.bits == 8 else max(numbers.type.bits, 32))
        places = numbers.to(type) * step + b.vector(type, range(step))
        places = b.select(self._beats(best.splat(step), values), (1 << type.bits) - 1, places)
        name = f"llvm.vector.reduce.umin.{places.type.mangled}"
        return best, b.extern(name, type, [places.type], places)

    def _beats(self, x: Value, best: Value) -> Value:
        return is_better(self.reduction.combine, x, best)
