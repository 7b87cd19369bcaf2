"""The ops that make elements and compute with them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import dtypes, shapes
from ..definition import Trait
from ..dtypes import BOOL, F32, I64, DType, is_half
from ..expr import Size, product
from ..scalar import REDUCTIONS, SCALAR_OPS, cast
from ..shapes import Require
from ..slices import span
from ..terms import Term
from ..types import TensorType
from .registry import choice, define, one_dtype

# Sources


@define(0, Trait.CONSTANT, value="tensor", reference=lambda value: value)
def _constant(require: Require, *, value: Any) -> TensorType:
    return TensorType(dtypes.supported(value.dtype), value.shape)


@define(0, Trait.ELEMENTWISE | Trait.GROWS, size="size", reference=lambda size: np.arange(size))
def _iota(require: Require, *, size: Size) -> TensorType:
    """0, 1, ..., `size - 1`."""
    return TensorType(I64, shapes.valid(require, (size,)))


@define(0, value="size", reference=lambda value: np.int64(value))
def _size(require: Require, *, value: Size) -> TensorType:
    """A size as a 0-d tensor."""
    return TensorType(I64)


# Element by element


def _map_gradient(g: Term, y: Term, *operands: Term, fn: str) -> list[Term | None]:
    rule = SCALAR_OPS[fn].gradient
    assert rule, f"{fn} gives real numbers, and so needs a gradient"
    shares = (found,) if isinstance(found := rule(g, y, *operands), Term) else found
    pairs = zip(shares, operands, strict=False)
    return [share and share.sum(range(share.rank - x.rank)) for share, x in pairs]


@define(
    1,
    Trait.ELEMENTWISE,
    more=True,
    fn="str",
    reference=lambda *operands, fn: SCALAR_OPS[fn].evaluate(*operands),
    gradient=_map_gradient,
)
def _map(require: Require, *operands: TensorType, fn: str) -> TensorType:
    """A scalar op, element by element. The operands share a shape, except that any may be 0-d."""
    dtype = choice(SCALAR_OPS, fn, "scalar op").result([x.dtype for x in operands])
    ranked = [x.shape for x in operands if x.shape] or [()]
    return TensorType(dtype, shapes.same(require, f"the shapes of {fn}'s operands", ranked))


@define(
    1,
    Trait.ELEMENTWISE | Trait.COPIES,
    dtype="dtype",
    reference=cast,
    gradient=lambda g, y, x, dtype: [g.cast(x.dtype)],
)
def _cast(require: Require, x: TensorType, *, dtype: DType) -> TensorType:
    return TensorType(dtype, x.shape)


@define(
    1,
    Trait.ELEMENTWISE | Trait.COPIES,
    since=3,
    dtype="dtype",
    reference=lambda x, dtype: x.view(dtype),
)
def _bitcast(require: Require, x: TensorType, *, dtype: DType) -> TensorType:
    """Each element's bits as another dtype. Most bytes are no bool, so neither may be that."""
    if dtype.itemsize != x.dtype.itemsize or BOOL in (x.dtype, dtype):
        given = f"{dtypes.name(x.dtype)} and {dtypes.name(dtype)}"
        raise TypeError(f"bitcast needs two dtypes of one size, other than bool; got {given}")
    return TensorType(dtype, x.shape)


@define(
    1,
    Trait.ELEMENTWISE | Trait.COPIES | Trait.DETACHES,
    more=True,
    since=4,
    reference=lambda x, *surrogate: x,
    gradient=lambda g, y, x, *surrogate: [None, g],
)
def _detach(require: Require, x: TensorType, *surrogate: TensorType) -> TensorType:
    """`x`, whose gradient is that of the surrogate, or else zero. The canonical form has none."""
    if len(surrogate) > 1:
        raise TypeError(f"detach takes one or two operands, got {1 + len(surrogate)}")
    shapes.same(require, "the shapes of detach's operands", [y.shape for y in (x, *surrogate)])
    return TensorType(one_dtype("the operands of detach", x, *surrogate), x.shape)


# Many elements into one


def _accumulating(meaning: Callable[..., Any]) -> Callable[..., Any]:
    """Half floats accumulate in f32, and are rounded once."""

    def widened(*operands: Any, **attributes: Any) -> Any:
        if not is_half(operands[0].dtype):
            return meaning(*operands, **attributes)
        result = meaning(*(x.astype(F32) for x in operands), **attributes)
        return result.astype(operands[0].dtype) if result.dtype == F32 else result

    return widened


@_accumulating
def _reduced(x: Any, *, fn: str, axes: tuple[int, ...]) -> Any:
    reduction = REDUCTIONS[fn]
    if reduction.gives_index:
        return reduction.reference(x, axes[0])
    return reduction.reference(x, axes, x.dtype, initial=reduction.identity(x.dtype))


def _reduce_gradient(g: Term, y: Term, x: Term, *, fn: str, axes: tuple[int, ...]) -> list[Term]:
    kept = [n for n in range(x.rank) if n not in axes]
    if fn == "sum":
        return [g.spread(kept, x.shape)]
    if fn == "prod":
        return [g.spread(kept, x.shape) * x.on_last(axes, lambda z: _others(z, len(kept)))]
    is_extreme = x.equals(y.spread(kept, x.shape)) | x.apply("isnan")
    return [is_extreme.where((g / is_extreme.cast(g.dtype).sum(axes)).spread(kept, x.shape), 0)]


def _others(x: Term, axis: int) -> Term:
    """For each element, the product of the others in the axes from `axis` on. Any may be zero."""
    rows = x.reshape((*x.shape[:axis], product(x.shape[axis:])))
    return (_earlier(rows, axis) * _earlier(rows.flip(axis), axis).flip(axis)).reshape(x.shape)


def _earlier(x: Term, axis: int) -> Term:
    """For each element, the product of those before it."""
    first = x.full(1, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    shifted = first.op("concat", x, axis=axis).slice(axis, span(0, 1, x.shape[axis]))
    return shifted.op("cumulative", fn="prod", axis=axis)


@define(1, Trait.ACCUMULATES, fn="str", axes="ints", reference=_reduced, gradient=_reduce_gradient)
def _reduce(require: Require, x: TensorType, *, fn: str, axes: tuple[int, ...]) -> TensorType:
    """Drops `axes`. With no elements, the result is the reduction's identity."""
    reduction = choice(REDUCTIONS, fn, "reduction")
    if reduction.gives_index and len(axes) != 1:
        raise ValueError(f"{fn} reduces exactly one axis, got {list(axes)}")
    shape = shapes.reduce(require, x.shape, axes, fn, empty=not reduction.gives_index)
    return TensorType(reduction.result(x.dtype), shape)


@_accumulating
def _scanned(x: Any, *, fn: str, axis: int) -> Any:
    return getattr(np, f"cum{fn}")(x, axis, x.dtype)


def _cumulative_gradient(g: Term, y: Term, x: Term, *, fn: str, axis: int) -> list[Term]:
    if fn == "sum":
        return [g.flip(axis).op("cumulative", fn=fn, axis=axis).flip(axis)]
    if x.shape[axis] == 0:
        return []
    factors, shares = x.flip(axis), g.flip(axis)

    def step(later: Term, i: Size) -> tuple[Term, Term]:
        """Horner's rule, which divides by no factor."""
        total = shares.item(axis, i) + later
        return total * factors.item(axis, i), total

    return [shares.scan(axis, step).flip(axis) * _earlier(x, axis)]


@define(
    1, Trait.ACCUMULATES, fn="str", axis="int", reference=_scanned, gradient=_cumulative_gradient
)
def _cumulative(require: Require, x: TensorType, *, fn: str, axis: int) -> TensorType:
    """Each element is the reduction of those up to it along `axis`, itself included."""
    choice(dict.fromkeys(["sum", "prod"]), fn, "cumulative op")
    shapes.reduce(require, x.shape, [axis], fn, empty=True)
    return TensorType(x.dtype, x.shape)


def _matmul_gradient(g: Term, y: Term, left: Term, right: Term) -> list[Term]:
    swap = (*range(g.rank - 2), g.rank - 1, g.rank - 2)
    return [g.op("matmul", right.permute(swap)), left.permute(swap).op("matmul", g)]


@define(
    2,
    Trait.ACCUMULATES | Trait.GROWS,
    reference=_accumulating(np.matmul),
    gradient=_matmul_gradient,
)
def _matmul(require: Require, left: TensorType, right: TensorType) -> TensorType:
    dtype = one_dtype("the operands of matmul", left, right)
    return TensorType(dtype, shapes.matmul(require, left.shape, right.shape))


@_accumulating
def _contracted(x: Any, y: Any, *, left: tuple[int, ...], right: tuple[int, ...]) -> Any:
    summed = sum(label < 0 for label in left)
    kept = range(summed, len({*left, *right}))
    labels = [[summed + label for label in own] for own in (left, right)]
    return np.asarray(np.einsum(x, labels[0], y, labels[1], list(kept), optimize=True))


def _contract_gradient(
    g: Term, _: Term, x: Term, y: Term, *, left: tuple[int, ...], right: tuple[int, ...]
) -> list[Term]:
    axes = range(g.rank)
    return [g.contract(axes, y, right, left), x.contract(left, g, axes, right)]


@define(
    2,
    Trait.ACCUMULATES | Trait.GROWS,
    since=4,
    left="ints",
    right="ints",
    reference=_contracted,
    gradient=_contract_gradient,
)
def _contract(
    require: Require, x: TensorType, y: TensorType, *, left: tuple[int, ...], right: tuple[int, ...]
) -> TensorType:
    """A sum of products. An axis is labelled with its place in the result, or below 0 to sum."""
    dtype = one_dtype("the operands of contract", x, y)
    return TensorType(dtype, shapes.contract(require, x.shape, left, y.shape, right))
