"""NumPy's factorisations and solvers inside an op, against LAPACK's."""

import numpy as np
import pytest
from modes import SYMBOLIC, function_of, values
from statements import INTERPRETED, rows

#: `a` is square, and needs pivoting; `p` is positive definite, and `s` is a batch of those.
CALLS = rows("""
    np.linalg.cholesky(p); np.linalg.cholesky(np.tril(p)); np.linalg.cholesky(s, upper=True)
    np.linalg.solve(a, b); np.linalg.solve(a, b[:, 0]); np.linalg.solve(s, b[None, None])
    np.linalg.solve(s, b[:, 1] * 1j); np.linalg.inv(a); np.linalg.inv(s); np.linalg.det(a)
    np.linalg.det(a[::-1]); np.linalg.det(s); np.linalg.det(a * 0); np.linalg.matrix_power(a, -2)
""")


def inputs(dtype, n):
    a = values(dtype, n, n)
    np.fill_diagonal(a, 0)
    p = a @ a.conj().T + 9 * np.eye(n, dtype=a.dtype)
    return {"a": a, "p": p, "s": np.stack([p, 2 * p.T]), "b": values(dtype, n, 3)}


def check(mode, calls, given):
    function = function_of(calls, given, np)
    results = zip(
        calls, mode.run(function, *given.values()), function(*given.values()), strict=True
    )
    for call, got, wanted in results:
        unit = np.finfo(wanted.dtype).eps * abs(wanted).max(initial=0)
        np.testing.assert_allclose(got, wanted, 0, 200 * unit, err_msg=call, strict=True)


@pytest.mark.parametrize(
    ("way", "dtype", "n"),
    [("symbolic", "f64", 6), ("symbolic", "c64", 5), ("static", "i32", 4), ("symbolic", "f32", 0)],
)
@pytest.mark.sampled(2)
def test_every_function(way, dtype, n):
    check(INTERPRETED[way], CALLS, inputs(dtype, n))


@pytest.mark.parametrize(
    ("way", "dtype", "n"),
    [
        (SYMBOLIC, "f64", 101),
        (INTERPRETED["static"], "c64", 49),
        (INTERPRETED["static"], "f32", 96),
    ],
)
def test_several_blocks(way, dtype, n):
    check(way, ["np.linalg.cholesky(p)", "np.linalg.solve(a, b)"], inputs(dtype, n))


def test_errors():
    calls = rows("""
        np.linalg.cholesky(-p); np.linalg.cholesky(b); np.linalg.inv(a * 0); np.linalg.det(a[0])
        np.linalg.solve(a, b.T); np.linalg.inv(a.astype('f2')); np.linalg.solve(a[[0] * 4], b)
    """)
    INTERPRETED["symbolic"].check(calls, **inputs("f64", 4))
