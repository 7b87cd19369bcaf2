"""If, Loop and Scan. A size that differs between paths, or between steps, is read from the data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count as naturals
from typing import Any, NamedTuple, cast

from ....ir import dtypes
from ....ir.dtypes import BOOL, I64, DType
from ....ir.expr import Size, product, symbols_of
from ....ir.graph import Value
from ....ir.sizes import maximum
from ...core.array import Array
from ...core.backend import current, tracing
from ...core.operands import tensor
from ...functions.creation import zeros
from ...functions.loops import scan
from ...functions.manipulation import flip, moveaxis, reshape, stack
from ...tracing.tracer import Trace
from .. import known
from .table import Body, Datum, Tensors, operator


class _Form(NamedTuple):
    """How a tensor crosses the edge of a region.

    If a size varies, and so is None here, it goes as a vector of any length, and then its shape.
    """

    dtype: DType
    shape: tuple[Size | None, ...]

    @staticmethod
    def of(x: Datum) -> _Form:
        if isinstance(x, Tensors):
            raise NotImplementedError("a sequence cannot depend on a run-time condition or count")
        return _Form(x.dtype, x._shape)

    def joined(self, other: _Form) -> _Form:
        if self.dtype != other.dtype:
            names = " and ".join(dtypes.name(x.dtype) for x in (self, other))
            raise TypeError(f"one value has the dtypes {names}")
        if len(self.shape) != len(other.shape):
            raise NotImplementedError("a value's rank cannot change from step to step")
        pairs = zip(self.shape, other.shape, strict=True)
        return self._replace(shape=tuple(n if n == m else None for n, m in pairs))

    def packed(self, x: Array) -> list[Value]:
        trace = _trace()
        if None not in self.shape:
            return [trace.value(x)]
        flat = trace.unsized(trace.value(reshape(x, product(x._shape))))
        return [flat] if x.ndim == 1 else [flat, trace.value(known.vector(x._shape))]

    def unpacked(self, values: Iterator[Value]) -> Array:
        trace = _trace()
        x = trace.scalar(trace.builder.measured(next(values)))._as_array()
        if None not in self.shape or len(self.shape) == 1:
            return x
        return reshape(x, self.sizes(trace.scalar(next(values))._as_array()))

    def sizes(self, shape: Array) -> list[Size]:
        return [
            maximum(known.size(shape[n]), 0) if size is None else size
            for n, size in enumerate(self.shape)
        ]


def _trace() -> Trace:
    return cast(Trace, current())


def _packed(forms: Sequence[_Form], xs: Sequence[Array]) -> tuple[Value, ...]:
    return tuple(value for form, x in zip(forms, xs, strict=True) for value in form.packed(x))


def _unpacked(forms: Sequence[_Form], values: Sequence[Value]) -> list[Array]:
    rest = iter(values)
    return [form.unpacked(rest) for form in forms]


def _flag(x: Array) -> Array:
    if x.dtype != BOOL:
        raise TypeError(f"a condition is a bool, got {dtypes.name(x.dtype)}")
    return reshape(x, ())


@operator("If")
def _if(condition: Array, *, then_branch: Body, else_branch: Body) -> list[Any]:
    test = _flag(condition)
    if (value := known.constant(test)) is not None:
        return (then_branch if value else else_branch).run()
    trace = _trace()
    blocks, results = [trace.block(is_statement=False) for _ in range(2)], []
    branches = then_branch, else_branch
    for n, block in enumerate(blocks):
        try:
            with trace.inside(block):
                results.append(branches[n].run())
        except (ValueError, IndexError) as error:  # It is meant for other sizes than these.
            kind = IndexError if isinstance(error, IndexError) else ValueError
            known.require(test if n else ~test, str(error).replace("{}", "{ }"), kind)
            return branches[1 - n].run()
    pairs = list(zip(*results, strict=True))
    if any(isinstance(x, Tensors) or isinstance(y, Tensors) or x.ndim != y.ndim for x, y in pairs):
        raise known.unknown(test, "condition decides a rank or a sequence, and so")
    forms = [_Form.of(x).joined(_Form.of(y)) for x, y in pairs]
    for block, own in zip(blocks, results, strict=True):
        with trace.inside(block):
            block.region.results = _packed(forms, own)
    regions = {"then": blocks[0].region, "otherwise": blocks[1].region}
    return _unpacked(forms, trace.builder.create("if", trace.value(test), **regions))


@operator("Loop")
def _loop(
    limit: Array | None, condition: Array | None = None, *states: Any, body: Body
) -> list[Any]:
    if limit is None and condition is None:
        raise ValueError("with neither a trip count nor a condition, it would never end")
    loop = _Loop(body, None if limit is None else reshape(limit, ()), condition is not None)
    first = tensor(True) if condition is None else _flag(condition)
    if tracing.get() and not any(isinstance(x, Tensors) for x in states):
        return loop.traced(first, states)
    return loop.unrolled(first, states)


class _Loop(NamedTuple):
    body: Body
    limit: Array | None
    #: If not, the body's own condition is ignored.
    has_condition: bool

    def step(self, number: Array, states: Sequence[Any]) -> tuple[Array, list[Any], list[Any]]:
        """The condition, the new states, and what is stacked."""
        again, *rest = self.body.run(number, tensor(True), *states)
        again = _flag(again) if self.has_condition else tensor(True)
        return again, rest[: len(states)], rest[len(states) :]

    def goes_on(self, number: Array, condition: Array) -> Array:
        return condition if self.limit is None else condition & (number < self.limit)

    def unrolled(self, condition: Array, states: Sequence[Any]) -> list[Any]:
        """For sequences, which only the import can hold."""
        rows = []
        for number in map(tensor, naturals()):
            if not known.required(self.goes_on(number, condition), "trip count, for a sequence,"):
                break
            condition, states, row = self.step(number, states)
            rows.append(row)
        if not rows and self.body.output_count > 1 + len(states):
            return [*states, *(x[None][:0] for x in self.step(number, states)[2])]
        return [*states, *map(stack, zip(*rows, strict=True))]

    def traced(self, condition: Array, states: Sequence[Array]) -> list[Array]:
        """The body is traced until the forms have settled. It stacks into vectors that grow."""
        trace, forms, stacked = _trace(), list(map(_Form.of, states)), list[_Form]()
        while True:
            start, count = trace.builder.operation_count, tensor(0)
            stacks = [x for f in stacked for x in (zeros(0, f.dtype), zeros(len(f.shape), I64))]
            carried = [_Form.of(count), *forms, *(x for f in stacked for x in _stack_forms(f))]
            first = [trace.value(self.goes_on(count, condition))]
            first += _packed(carried, [count, *states, *stacks])
            block = trace.block([x.type for x in first], is_statement=False)
            with trace.inside(block):
                number, *old = _unpacked(carried, block.region.arguments[1:])
                again, new, row = self.step(number, old[: len(states)])
                is_counted = all(map(_is_true, (condition, again)))
                found = [f.joined(_Form.of(x)) for f, x in zip(forms, new, strict=True)]
                inner = block.region.symbols()
                rows = [_outside(x, inner) for x in row]
                if settled := (found, rows) == (forms, stacked):
                    grown = _appended(old[len(states) :], row, number)
                    packed = _packed(carried, [number + 1, *new, *grown])
                    block.region.results = (trace.value(self.goes_on(number + 1, again)), *packed)
            if settled:
                break
            forms, stacked = found, rows
            trace.builder.forget_operations(start)
        count, *last = _unpacked(carried, trace.builder.create("while", *first, body=block.region))
        steps = maximum(
            known.size(self.limit if is_counted and self.limit is not None else count), 0
        )
        parts = zip(stacked, last[len(states) :: 2], last[len(states) + 1 :: 2], strict=True)
        return [
            *last[: len(states)],
            *(reshape(x, (steps, *f.sizes(shape))) for f, x, shape in parts),
        ]


def _is_true(x: Array) -> bool:
    return bool(known.constant(x))


def _outside(x: Array, inner: Any) -> _Form:
    """Its form, without the sizes that have names only inside the region."""
    form = _Form.of(x)
    return form._replace(
        shape=tuple(n if symbols_of(n).isdisjoint(inner) else None for n in x._shape)
    )


def _stack_forms(row: _Form) -> tuple[_Form, _Form]:
    """The elements of all rows so far, and the shape of one."""
    return _Form(row.dtype, (None,)), _Form(I64, (len(row.shape),))


def _appended(stacks: Sequence[Array], rows: Sequence[Array], number: Array) -> Iterator[Array]:
    for flat, shape, row in zip(stacks[::2], stacks[1::2], rows, strict=True):
        own, text = known.vector(row._shape), "a Loop's scan output changes its shape"
        if symbols_of(*row._shape):
            known.require((number == 0) | (own == shape), text)
        yield _trace().apply("splice", flat, reshape(row, product(row._shape)), keep=flat._shape[0])
        yield own


@operator("Scan")
def _scan(
    *inputs: Array,
    body: Body,
    version: int,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Array]:
    if version < 9:
        raise NotImplementedError("opkiln has Scan from opset 9")
    count = len(inputs) - num_scan_inputs
    if not 0 <= count < len(inputs):
        raise ValueError(f"num_scan_inputs is {num_scan_inputs}, and it has {len(inputs)} inputs")

    def step(states: list[Array], items: list[Array]) -> tuple[list[Array], list[Array]]:
        results = body.run(*states, *items)
        return results[:count], results[count:]

    given = _with_axes(inputs[count:], scan_input_axes, scan_input_directions)
    xs = [flip(moveaxis(x, axis, 0), [0] * reverse) for x, axis, reverse in given]
    states, stacks = scan(step, list(inputs[:count]), xs)
    found = _with_axes(stacks, scan_output_axes, scan_output_directions)
    return [*states, *(moveaxis(flip(y, [0] * reverse), 0, axis) for y, axis, reverse in found)]


def _with_axes(
    xs: Sequence[Array], axes: Sequence[int], directions: Sequence[int]
) -> Iterator[tuple[Array, int, bool]]:
    axes, directions = axes or [0] * len(xs), directions or [0] * len(xs)
    if {len(axes), len(directions)} != {len(xs)}:
        raise ValueError(f"it needs an axis and a direction for each of {len(xs)} tensors")
    return zip(xs, axes, map(bool, directions), strict=True)
