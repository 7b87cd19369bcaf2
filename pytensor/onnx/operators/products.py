"""Matrix products and determinants."""

from __future__ import annotations

from ...core.array import Array
from ...from_numpy.einsum import einsum
from ...from_numpy.solving import det
from ...functions.products import matmul
from .table import operator

operator("MatMul")(matmul)
operator("Det")(det)


@operator("Gemm")
def _gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Array:
    return gemm_of(
        matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b), c, alpha, beta
    )


def gemm_of(product: Array, c: Array | None, alpha: float, beta: float) -> Array:
    result = _scaled(product, alpha)
    return result if c is None or beta == 0 else result + _scaled(c, beta)


def _scaled(x: Array, factor: float) -> Array:
    return x if factor == 1 else x * factor


@operator("Einsum")
def _einsum(*xs: Array, equation: str) -> Array:
    return einsum(equation, *xs)
