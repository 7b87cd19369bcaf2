"""NumPy's products, convolutions and norms."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

from ...ir import dtypes, shapes
from ...ir.dtypes import F32, F64
from ...ir.expr import Size, bounds, total
from ...ir.sizes import floordiv, le, lt, maximum, minimum, select
from ...ir.slices import span
from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import as_axes, as_number, common_dtype, converted, tensor
from ..functions import elementwise as e
from ..functions import products
from ..functions.creation import zeros, zeros_like
from ..functions.manipulation import concat, expand_dims, flip, moveaxis, reshape, squeeze, stack
from ..functions.ranges import eye
from . import statistics
from .einsum import Term, contraction, einsum
from .shaping import diagonal
from .solving import inv
from .table import FUNCTIONS, implements, require_rank, unsupported

#: A convolution with a signal that is shorter than its taps wastes at most the square of this.
_FEW_TAPS = 1024

FUNCTIONS.update(
    {"linalg.matmul": products.matmul, "linalg.vecdot": products.vecdot},
    einsum=einsum,
    outer=lambda a, b: reshape(a, -1)[:, None] * reshape(b, -1),
    tensordot=products.tensordot,
    vdot=lambda a, b: products.vecdot(reshape(a, -1), reshape(b, -1)),
)


@implements("dot")
def dot(a: Any, b: Any) -> Array:
    x, y = tensor(a), tensor(b)
    if not x.ndim or not y.ndim:
        return x * y
    return x @ y if y.ndim <= 2 else products.tensordot(x, y, (-1, -2))


@implements("linalg.multi_dot")
def _multi_dot(arrays: Any) -> Array:
    """The first may be a row and the last a column, each with one axis."""
    if len(arrays) < 2:
        raise ValueError("np.linalg.multi_dot needs at least two tensors")
    if len(arrays) == 2:
        return dot(*arrays)
    last = len(arrays) - 1
    chain = [
        require_rank("linalg.multi_dot", tensor(x), 1 if n in (0, last) else 2, 2)
        for n, x in enumerate(arrays)
    ]
    for x, y in pairwise(chain):
        what = "np.linalg.multi_dot: the sizes that a product sums over"
        shapes.same(backend_of(x, y).require, what, [x._shape[-1:], y._shape[:1]])
    terms = [Term(x, [n, n + 1] if x.ndim == 2 else [max(n, 1)]) for n, x in enumerate(chain)]
    ends = [label for label, x in ((0, chain[0]), (last + 1, chain[-1])) if x.ndim == 2]
    return contraction(terms, ends, common_dtype(chain))


@implements("trace")
def _trace(
    a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Array:
    return statistics.sum(diagonal(a, offset, axis1, axis2), -1, dtype, out=out)


@implements("inner")
def _inner(a: Any, b: Any) -> Array:
    x, y = tensor(a), tensor(b)
    return products.tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else x * y


@implements("kron")
def _kron(a: Any, b: Any) -> Array:
    rank = max(tensor(a).ndim, tensor(b).ndim)
    x, y = (expand_dims(z, [*range(rank - z.ndim)]) for z in map(tensor, (a, b)))
    pairs = expand_dims(x, [*range(1, 2 * rank, 2)]) * expand_dims(y, [*range(0, 2 * rank, 2)])
    return reshape(pairs, [m * n for m, n in zip(x._shape, y._shape, strict=True)])


@implements("cross", "linalg.cross")
def _cross(a: Any, b: Any, axis: int = -1) -> Array:
    x, y = (moveaxis(z, axis, 0) for z in (a, b))
    what = "the lengths of the vectors in np.cross, and 3,"
    shapes.same(backend_of(x, y).require, what, [x._shape[:1], y._shape[:1], (3,)])
    return stack([x[i] * y[j] - x[j] * y[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis)


@implements("linalg.matrix_power")
def _matrix_power(a: Any, n: int) -> Array:
    x = require_rank("linalg.matrix_power", tensor(a), 2)
    shapes.same(backend_of(x).require, "a matrix's sizes", [x._shape[-1:], x._shape[-2:-1]])
    if n < 0:
        x, n = inv(x), -n
    if n < 2:
        return x if n else e.where(eye(x.shape[-1], dtype=bool), True, zeros_like(x))
    half = _matrix_power(x @ x, n // 2)
    return half @ x if n % 2 else half


@implements("convolve")
def _convolve(a: Any, v: Any, mode: str = "full", *, mirrored: bool = False) -> Array:
    """`mirrored` is for a correlation, whose "same" part leans the other way if `v` is longer."""
    x, w = (reshape(require_rank("convolve", tensor(z), 0, 1), -1) for z in (a, v))
    backend, n, m = backend_of(x, w), x._shape[0], w._shape[0]
    backend.require(lt(0, n) * lt(0, m), ValueError, "cannot convolve an empty tensor")
    short, long = minimum(n, m), maximum(n, m)
    # With each term clamped, and not their sum, the lengths of a chain do not nest.
    is_fixed = isinstance(n, int) or isinstance(m, int)
    parts = {
        "full": (0, (n + m if is_fixed else maximum(n, 1) + maximum(m, 1)) - 1),
        "same": (floordiv(short - 1 + (lt(n, m) if mirrored else 0), 2), long),
        "valid": (short - 1, maximum(n - m, m - n) + 1),
    }
    if mode not in parts:
        raise ValueError(f'the mode is "full", "same" or "valid", got {mode!r}')
    start, count = parts[mode]
    dtype = common_dtype([x, w])
    working = F32 if dtypes.is_half(dtype) else dtype
    signal, taps = _signal_and_taps(converted(x, working), converted(w, working))
    return converted(_sliding_sums(signal, flip(taps), start, maximum(count, 0)), dtype)


def _signal_and_taps(x: Array, w: Array) -> tuple[list[Array], Array]:
    """Each result has a term for each tap, so the taps must be few, or be the shorter operand.

    The signal is in pieces, as only a call may know which operand it is.
    """
    (n,), (m,) = x._shape, w._shape
    if le(m, n) == 1 or (bounds(m)[1] <= _FEW_TAPS and le(n, m) != 1):
        return [x], w
    if le(n, m) == 1 or bounds(n)[1] <= _FEW_TAPS:
        return [w], x
    swapped = lt(n, m)
    signal = [_first(x, select(swapped, 0, n)), _first(w, select(swapped, m, 0))]
    taps = [_first(x, select(swapped, n, 0)), _first(w, select(swapped, 0, m))]
    return signal, _first(concat(taps), minimum(n, m))


def _first(x: Array, count: Size) -> Array:
    return backend_of(x, count).slice(x, 0, span(0, 1, count))


def _sliding_sums(signal: list[Array], taps: Array, start: Size, count: Size) -> Array:
    """The products of `taps` with windows of a signal, the first of which ends at `start`."""
    backend, (width,), dtype = backend_of(*signal, taps), taps._shape, taps.dtype
    length = total(piece._shape[0] for piece in signal)
    before, after = (maximum(size, 0) for size in (width - 1 - start, count + start - length))
    margins = [zeros(as_number(size), dtype) for size in (before, after)]
    padded = _first(concat([margins[0], *signal, margins[1]]), count + width - 1)

    def terms(rows: Size) -> tuple[Array, Array]:
        places = backend.iota(rows)[:, None] + backend.iota(width)
        return places - as_number(before), backend.gather(padded, [places], 0) * taps

    sums = terms(count)[1].sum(1, dtype)
    if dtype.kind in "fc" and (before, after) != (0, 0):
        # A tap that is not finite has made NaN of the margins, so each sum must leave those out.
        redone = select(backend.read(~e.isfinite(taps).all()), count, 0)
        places, products = terms(redone)
        inside = (places >= 0) & (places < as_number(length))
        backend.assign(sums, _first(sums, redone), e.where(inside, products, 0).sum(1, dtype))
    return sums


@implements("correlate")
def _correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    w = tensor(v)
    return _convolve(a, flip(e.conj(w) if w.dtype.kind == "c" else w), mode, mirrored=True)


@implements("linalg.vector_norm")
def _vector_norm(x: Any, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    z = tensor(x)
    z = converted(z, F64) if z.dtype.kind in "biu" else z
    if ord == 2:
        squares = e.real(z) ** 2 + e.imag(z) ** 2 if z.dtype.kind == "c" else z * z
        return e.flat_at_zero(e.sqrt, squares.sum(axis, keepdims=keepdims))
    if isinstance(ord, str):
        raise ValueError(f"{ord!r} is not the order of a vector's norm")
    sizes = abs(z)
    if ord == math.inf:
        return statistics.max(sizes, axis, keepdims, initial=0)
    if ord == -math.inf:
        return sizes.min(axis, keepdims=keepdims)
    if ord in (0, 1):
        return (sizes if ord else sizes != 0).sum(axis, sizes.dtype, keepdims=keepdims)
    total = e.flat_at_zero(lambda z: z ** float(ord), sizes).sum(axis, keepdims=keepdims)
    return e.flat_at_zero(lambda z: z ** (1 / float(ord)), total)


@implements("linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    axes = as_axes(axis, tensor(x).ndim)
    if len(axes) not in (1, 2) and (ord, axis) != (None, None):
        raise ValueError(f"np.linalg.norm is over one axis or two, got {len(axes)}")
    is_euclidean = ord is None or (ord, len(axes)) in (("fro", 2), (2, 1))
    if axis is None and is_euclidean and dtypes.is_half(dtype := tensor(x).dtype):
        # Here NumPy takes a dot product, whose terms are not rounded.
        wide = converted(tensor(x), F32)
        return e.flat_at_zero(e.sqrt, converted((wide * wide).sum(keepdims=keepdims), dtype))
    if ord is None or (ord == "fro" and len(axes) == 2):
        return _vector_norm(x, axes, keepdims)
    if len(axes) == 1:
        return _vector_norm(x, axes, keepdims, ord)
    if ord not in (1, -1, math.inf, -math.inf):
        raise unsupported(f"np.linalg.norm of a matrix with ord={ord!r}")
    summed, compared = axes if ord in (1, -1) else axes[::-1]
    result = _vector_norm(_vector_norm(x, summed, True, 1), compared, True, ord * math.inf)
    return result if keepdims else squeeze(result, axes)
