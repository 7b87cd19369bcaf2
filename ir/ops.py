"""The structural ops: their operands, attributes and type rules.

Everything else that a user can write is a plain function over these.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from . import dtypes, shapes
from .dtypes import BOOL, I64, DType
from .errors import CHECK_ERRORS
from .expr import LoopCounter, Size, Symbol, symbols_of
from .graph import Region
from .scalar import REDUCTIONS, SCALAR_OPS
from .shapes import Require, Shape
from .sizes import maximum
from .types import TensorType

_T = TypeVar("_T")
Rule = Callable[..., "TensorType | list[TensorType]"]


class OpDefinition(NamedTuple):
    name: str
    #: `rule(require, *operand_types, **attributes)` gives the result types, or raises.
    rule: Rule
    #: The least and the greatest number of operands.
    operands: tuple[int, int | None]
    #: The kind of each attribute: int, ints, size, sizes, symbol, str, dtype, tensor or region.
    attributes: Mapping[str, str]
    #: A view only renumbers its operand's elements, so fusion makes it free.
    view: bool
    #: The first version of the text form that has it.
    since: int


OPS: dict[str, OpDefinition] = {}


def _op(
    operands: int, *, more: bool = False, view: bool = False, since: int = 1, **attributes: str
) -> Callable[[Rule], Rule]:
    def define(rule: Rule) -> Rule:
        name, count = rule.__name__.strip("_"), (operands, None if more else operands)
        OPS[name] = OpDefinition(name, rule, count, attributes, view, since)
        return rule

    return define


def _choice(table: Mapping[str, _T], name: str, what: str) -> _T:
    if name not in table:
        raise ValueError(f"unknown {what} {name!r}; the choices are {', '.join(table)}")
    return table[name]


def _one_dtype(what: str, *types: TensorType) -> DType:
    if any(type.dtype != types[0].dtype for type in types):
        raise TypeError(f"{what} must share a dtype, got {', '.join(map(str, types))}")
    return types[0].dtype


def _index_shapes(op: str, indices: tuple[TensorType, ...]) -> list[Shape]:
    if (dtype := _one_dtype(f"the indices of {op}", *indices)) != I64:
        raise TypeError(f"the indices of {op} must be i64, got {dtypes.name(dtype)}")
    return [index.shape for index in indices]


# Sources


@_op(0, value="tensor")
def _constant(require: Require, *, value: Any) -> TensorType:
    return TensorType(dtypes.supported(value.dtype), value.shape)


@_op(0, size="size")
def _iota(require: Require, *, size: Size) -> TensorType:
    """0, 1, ..., `size - 1`."""
    return TensorType(I64, shapes.valid(require, (size,)))


@_op(0, value="size")
def _size(require: Require, *, value: Size) -> TensorType:
    """A size as a 0-d tensor."""
    return TensorType(I64)


# Arithmetic


@_op(1, more=True, fn="str")
def _map(require: Require, *operands: TensorType, fn: str) -> TensorType:
    """A scalar op, element by element. The operands share a shape, except that any may be 0-d."""
    dtype = _choice(SCALAR_OPS, fn, "scalar op").result([x.dtype for x in operands])
    ranked = [x.shape for x in operands if x.shape] or [()]
    return TensorType(dtype, shapes.same(require, f"the shapes of {fn}'s operands", ranked))


@_op(1, dtype="dtype")
def _cast(require: Require, x: TensorType, *, dtype: DType) -> TensorType:
    return TensorType(dtype, x.shape)


@_op(1, fn="str", axes="ints")
def _reduce(require: Require, x: TensorType, *, fn: str, axes: tuple[int, ...]) -> TensorType:
    """Drops `axes`. With no elements, the result is the reduction's identity."""
    reduction = _choice(REDUCTIONS, fn, "reduction")
    if reduction.gives_index and len(axes) != 1:
        raise ValueError(f"{fn} reduces exactly one axis, got {list(axes)}")
    shape = shapes.reduce(require, x.shape, axes, fn, empty=not reduction.gives_index)
    return TensorType(reduction.result(x.dtype), shape)


@_op(1, fn="str", axis="int")
def _cumulative(require: Require, x: TensorType, *, fn: str, axis: int) -> TensorType:
    """Each element is the reduction of those up to it along `axis`, itself included."""
    _choice(dict.fromkeys(["sum", "prod"]), fn, "cumulative op")
    shapes.reduce(require, x.shape, [axis], fn, empty=True)
    return TensorType(x.dtype, x.shape)


@_op(2)
def _matmul(require: Require, left: TensorType, right: TensorType) -> TensorType:
    dtype = _one_dtype("the operands of matmul", left, right)
    return TensorType(dtype, shapes.matmul(require, left.shape, right.shape))


# Views


@_op(1, view=True, axis="int", start="size", step="int", size="size")
def _slice(
    require: Require, x: TensorType, *, axis: int, start: Size, step: int, size: Size
) -> TensorType:
    return TensorType(x.dtype, shapes.slice(require, x.shape, axis, start, step, size))


@_op(1, view=True, axes="ints")
def _permute(require: Require, x: TensorType, *, axes: tuple[int, ...]) -> TensorType:
    return TensorType(x.dtype, shapes.permute(x.shape, axes))


@_op(1, view=True, shape="sizes")
def _expand(require: Require, x: TensorType, *, shape: Shape) -> TensorType:
    return TensorType(x.dtype, shapes.expand(require, x.shape, shape))


@_op(1, view=True, shape="sizes")
def _reshape(require: Require, x: TensorType, *, shape: Shape) -> TensorType:
    return TensorType(x.dtype, shapes.reshape(require, x.shape, shape))


# Data movement


@_op(1, more=True, axis="int")
def _concat(require: Require, *pieces: TensorType, axis: int) -> TensorType:
    dtype = _one_dtype("the operands of concat", *pieces)
    return TensorType(dtype, shapes.concat(require, [x.shape for x in pieces], axis))


@_op(2, more=True, axis="int")
def _gather(require: Require, x: TensorType, *indices: TensorType, axis: int) -> TensorType:
    """A negative index counts from the end, and one still outside the axis is clamped to it.

    So a gather is pure and always safe. The IndexError that users see is a `check` beside it.
    """
    picks = _index_shapes("gather", indices)
    return TensorType(x.dtype, shapes.gather(require, x.shape, picks, axis))


@_op(2, starts="sizes", steps="ints")
def _insert(
    require: Require, x: TensorType, piece: TensorType, *, starts: Shape, steps: tuple[int, ...]
) -> TensorType:
    """`x` with `piece` in the place of a slice of every axis."""
    dtype = _one_dtype("the operands of insert", x, piece)
    return TensorType(dtype, shapes.insert(require, x.shape, piece.shape, starts, steps))


@_op(3, more=True, fn="str", axis="int")
def _scatter(
    require: Require, x: TensorType, values: TensorType, *indices: TensorType, fn: str, axis: int
) -> TensorType:
    """`x` after each value, in row-major order, has been put where a gather would take it from."""
    _choice(dict.fromkeys(["set", "add"]), fn, "scatter")
    dtype = _one_dtype("the target and the values of scatter", x, values)
    picks = _index_shapes("scatter", indices)
    return TensorType(dtype, shapes.scatter(require, x.shape, values.shape, picks, axis))


# Order. NaN comes after every number, and -0.0 equals 0.0.


@_op(1)
def _sort(require: Require, x: TensorType) -> TensorType:
    """The positions that put the last axis in ascending order. Equal elements keep theirs."""
    if x.dtype.kind == "c" or not x.shape:
        raise TypeError(f"sort needs a real tensor with at least one axis, got {x}")
    return TensorType(I64, x.shape)


@_op(2, side="str")
def _search(require: Require, table: TensorType, queries: TensorType, *, side: str) -> TensorType:
    """How many elements of a sorted table precede each query; on the right, those equal too."""
    _choice(dict.fromkeys(["left", "right"]), side, "side")
    if _one_dtype("the operands of search", table, queries).kind == "c" or table.rank != 1:
        raise TypeError(f"search needs a real table with one axis, got {table}")
    return TensorType(I64, queries.shape)


# Loops. The operands are the first states, and the first results are the last states.


@_op(0, more=True, body="region", count="size", counter="symbol", axes="ints")
def _for(
    require: Require,
    *states: TensorType,
    body: Region,
    count: Size,
    counter: Symbol,
    axes: tuple[int, ...],
) -> list[TensorType]:
    """Runs `count` times, if that is positive. The body takes the states, and gives new ones.

    It then gives one more value for each of `axes`, along which those of all steps are stacked.
    """
    if not isinstance(counter, LoopCounter) or counter.count != count:
        raise ValueError(f"{counter} is not a counter of {count} steps")
    kept, given = [x._replace(scalar=False) for x in states], _yielded(body)
    _check_states("take", [x.type for x in body.arguments], kept)
    if len(given) != len(kept) + len(axes):
        raise TypeError(
            f"the body must yield {len(kept)} states and a value for each of {len(axes)} axes, "
            f"got {len(given)} values"
        )
    _check_states("yield", given[: len(kept)], kept)
    for y, axis in zip(given[len(kept) :], axes, strict=True):
        if not 0 <= axis <= y.rank:
            raise ValueError(f"cannot stack {y} along axis {axis}")
        if not symbols_of(*y.shape).isdisjoint({counter, *body.symbols()}):
            raise ValueError(f"cannot stack {y}, whose shape may change from step to step")
        shape = (*y.shape[:axis], maximum(count, 0), *y.shape[axis:])
        kept.append(TensorType(y.dtype, shapes.valid(require, shape)))
    return kept


@_op(1, more=True, body="region")
def _while(
    require: Require, running: TensorType, *states: TensorType, body: Region
) -> list[TensorType]:
    """Runs while any element of `running` is true. The body takes that and the states.

    It gives new ones, which take effect only in the elements that were running.
    """
    if running.dtype != BOOL:
        raise TypeError(f"the first operand of while must be bool, got {running}")
    for state in states:
        if state.shape[: running.rank] != running.shape:
            raise ValueError(f"the shape of {running} must be a prefix of that of {state}")
    kept = [x._replace(scalar=False) for x in (running, *states)]
    _check_states("take", [x.type for x in body.arguments], kept)
    _check_states("yield", _yielded(body), kept)
    return kept[1:]


def _yielded(body: Region) -> list[TensorType]:
    return [x.type._replace(scalar=False) for x in body.results]


def _check_states(verb: str, got: list[TensorType], states: list[TensorType]) -> None:
    if got != states:
        wanted, found = (", ".join(map(str, types)) for types in (states, got))
        raise TypeError(f"the body must {verb} the states ({wanted}), got ({found})")


# From data to sizes, and from sizes to errors


@_op(1, symbol="symbol")
def _nonzero(require: Require, mask: TensorType, *, symbol: Symbol) -> list[TensorType]:
    """The positions of the true elements, one result for each axis. `symbol` is their number."""
    if mask.dtype != BOOL or not mask.shape:
        raise TypeError(f"nonzero needs a bool tensor with at least one axis, got {mask}")
    return [TensorType(I64, (symbol,))] * mask.rank


@_op(1, symbol="symbol")
def _read(require: Require, x: TensorType, *, symbol: Symbol) -> list[TensorType]:
    """Names the value of a 0-d integer `symbol`, for use in sizes."""
    if x.shape or x.dtype.kind not in "biu" or x.dtype == dtypes.U64:
        raise TypeError(f"read needs a 0-d integer that fits i64, got {x}")
    return []


@_op(1, since=2, axis="int", symbol="symbol")
def _stride(require: Require, x: TensorType, *, axis: int, symbol: Symbol) -> list[TensorType]:
    """Names the stride in bytes of an axis of an argument, as the caller passed it."""
    if not 0 <= axis < x.rank:
        raise ValueError(f"stride: {x} has no axis {axis}")
    return []


@_op(0, since=2, name="symbol", value="size")
def _let(require: Require, *, name: Symbol, value: Size) -> list[TensorType]:
    """Gives a size a short name."""
    return []


@_op(0, condition="size", error="str", message="str", sizes="sizes")
def _check(
    require: Require, *, condition: Size, error: str, message: str, sizes: Shape
) -> list[TensorType]:
    """Raises unless `condition` holds. This is the only op with an effect."""
    if message.count("{}") != len(sizes):
        raise ValueError(f"the message of a check needs one {{}} for each of {len(sizes)} sizes")
    require(
        condition, _choice({e.__name__: e for e in CHECK_ERRORS}, error, "error"), message, *sizes
    )
    return []
