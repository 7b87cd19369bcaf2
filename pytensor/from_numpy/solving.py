"""NumPy's factorisations and solvers. Like NumPy, they compute in double precision.

Each goes a block at a time. Within one it is left-looking: a step reads the block's finished rows
or columns, and writes another. Then one matmul updates all that is left. Where NumPy raises
`LinAlgError`, they raise its base class, `ValueError`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

from ...ir import dtypes, shapes
from ...ir.dtypes import C128, F64, DType
from ...ir.expr import Size, product
from ...ir.sizes import ceildiv, le, minimum
from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import as_number, as_size, converted, promoted, tensor
from ..core.predication import require_all
from ..functions import elementwise as e
from ..functions.creation import asarray
from ..functions.loops import fori_loop, scan
from ..functions.manipulation import broadcast_to, concat, reshape
from ..functions.ranges import eye, tril
from .table import implements, require_rank

_BLOCK = 48
_State = TypeVar("_State")


def _in_blocks(
    count: Size,
    step: Callable[[Any, Any, _State], _State],
    update: Callable[[Any, Any, _State], _State],
    state: _State,
) -> _State:
    """`step(first, k, state)` for each `k` of a block, and then `update(first, end, state)`."""

    def block(number: Any, state: _State) -> _State:
        first = number * _BLOCK
        end = as_number(minimum(as_size(first) + _BLOCK, count))
        return update(first, end, fori_loop(first, end, partial(step, first), state))

    if le(count, _BLOCK) == 1:
        return cast(_State, fori_loop(0, as_number(count), partial(step, 0), state))
    return cast(_State, fori_loop(0, as_number(ceildiv(count, _BLOCK)), block, state))


def _square(name: str, a: Any) -> Array:
    x = require_rank(f"linalg.{name}", tensor(a), 2)
    what = f"np.linalg.{name}: a matrix's sizes"
    shapes.same(backend_of(x).require, what, [x._shape[-1:], x._shape[-2:-1]])
    return broadcast_to(x, (*x._shape[:-1], x._shape[-2]))


def _dtypes(*operands: Array) -> tuple[DType, DType]:
    """The dtype to compute in, and that of the result."""
    if halves := [x.dtype for x in operands if dtypes.is_half(x.dtype)]:
        raise TypeError(f"np.linalg does not take {dtypes.name(halves[0])}")
    result = promoted([F64 if x.dtype.kind in "biu" else x.dtype for x in operands])
    return C128 if result.kind == "c" else F64, result


def _each_matrix(function: Callable[[Array], Array], x: Array) -> Array:
    if x.ndim == 2:
        return function(x.copy())
    batch = x._shape[:-2]
    matrices = reshape(x, (product(batch), *x._shape[-2:]))
    _, results = scan(lambda _, matrix: (None, function(matrix.copy())), None, matrices)
    return reshape(results, batch + results._shape[1:])


@implements("linalg.cholesky")
def _cholesky(a: Any, upper: bool = False) -> Array:
    x = _square("cholesky", a)
    working, dtype = _dtypes(x)

    def column(first: Any, j: Any, w: Array) -> Array:
        rest = w[j:, j] - w[j:, first:j] @ w[j, first:j].conj()
        pivot = e.real(rest[0])
        require_all(~(pivot <= 0), "Matrix is not positive definite")
        w[j:, j] = rest / e.sqrt(pivot)
        w[j, j] = e.sqrt(pivot)
        return w

    def update(first: Any, end: Any, w: Array) -> Array:
        w[end:, end:] -= w[end:, first:end] @ w[end:, first:end].conj().T
        return w

    def factor(matrix: Array) -> Array:
        return tril(_in_blocks(matrix._shape[0], column, update, matrix))

    # The transpose of A = U^H U is L L^H, with L the transpose of U.
    lower = _each_matrix(factor, converted(x.mT if upper else x, working))
    return converted(lower.mT.copy() if upper else lower, dtype)


def _eliminated(matrix: Array) -> tuple[Array, Any]:
    """LU with partial pivoting, in place; and whether it swapped an odd number of rows.

    Any columns beyond the square are right-hand sides, on which this is forward substitution.
    """

    def step(first: Any, k: Any, state: tuple[Array, Any]) -> tuple[Array, Any]:
        w, is_odd = state
        w[k:, k] = column = w[k:, k] - w[k:, first:k] @ w[first:k, k]
        sizes = abs(column.real) + abs(column.imag) if w.dtype.kind == "c" else abs(column)
        best = k + sizes.argmax()
        w[k], w[best] = w[best].copy(), w[k].copy()
        w[k + 1 :, k] /= e.where(w[k, k] == 0, 1, w[k, k])
        w[k, k + 1 :] -= w[k, first:k] @ w[first:k, k + 1 :]
        return w, is_odd ^ (best != k)

    def update(first: Any, end: Any, state: tuple[Array, Any]) -> tuple[Array, Any]:
        w, is_odd = state
        w[end:, end:] -= w[end:, first:end] @ w[first:end, end:]
        return w, is_odd

    return _in_blocks(matrix._shape[0], step, update, (matrix, False))


def _solution(augmented: Array) -> Array:
    factors, n = _eliminated(augmented)[0], augmented.shape[0]
    require_all(factors.diagonal() != 0, "Singular matrix")

    def substitute(first: Any, step: Any, x: Array) -> Array:
        k, below = n - 1 - step, slice(n - step, n - first)
        x[k] = (x[k] - factors[k, below] @ x[below]) / factors[k, k]
        return x

    def update(first: Any, end: Any, x: Array) -> Array:
        above, solved = slice(n - end), slice(n - end, n - first)
        x[above] -= factors[above, solved] @ x[solved]
        return x

    return _in_blocks(augmented._shape[0], substitute, update, factors[:, n:].copy())


def _solved(x: Array, sides: Array) -> Array:
    (working, dtype), require = _dtypes(x, sides), backend_of(x, sides).require
    what = "np.linalg.solve: the numbers of rows"
    shapes.same(require, what, [x._shape[-2:-1], sides._shape[-2:-1]])
    batch = shapes.broadcast(require, [x._shape[:-2], sides._shape[:-2]])
    parts = [broadcast_to(z, (*batch, x._shape[-2], z._shape[-1])) for z in (x, sides)]
    augmented = concat([converted(z, working) for z in parts], -1)
    return converted(_each_matrix(_solution, augmented), dtype)


@implements("linalg.solve")
def _solve(a: Any, b: Any) -> Array:
    x, y = _square("solve", a), require_rank("linalg.solve", tensor(b), 1)
    return _solved(x, y) if y.ndim > 1 else _solved(x, y[:, None])[..., 0]


@implements("linalg.inv")
def inv(a: Any) -> Array:
    x = _square("inv", a)
    return _solved(x, eye(as_number(x._shape[-1]), dtype=x.dtype))


@implements("linalg.det")
def det(a: Any) -> Array:
    """As in NumPy, by way of logarithms, so that no partial product overflows."""
    x = _square("det", a)
    working, dtype = _dtypes(x)

    def determinant(matrix: Array) -> Array:
        factors, is_odd = _eliminated(matrix)
        pivots = factors.diagonal()
        size = e.sign(pivots).prod() * e.exp(e.log(abs(pivots)).sum())
        result = e.where((pivots == 0).any(), asarray(0, working), e.where(is_odd, -size, size))
        return backend_of(result).with_gradient(result, lambda: pivots.prod() * (1 - 2 * is_odd))

    return converted(_each_matrix(determinant, converted(x, working)), dtype)
