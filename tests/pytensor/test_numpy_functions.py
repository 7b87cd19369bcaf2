"""NumPy's functions inside an op, each against itself on ndarrays.

They are compositions of ops that other files test, so the IR interpreter runs the whole table. The
compiled modes take a seeded sample unless `--exhaustive` is given.
"""

import re
from functools import partial

import numpy as np
import pytest
import scipy.special
import test_numpy_solving
import test_numpy_stand_ins
from modes import EAGER, MODES, extremes, values, words
from numpy import arange
from statements import INTERPRETED, rows

import opkiln.pytensor as pt
from opkiln.pytensor.from_numpy import dispatch

STATIC, SYMBOLIC = INTERPRETED.values()


def written(target, statement):
    """An expression for a copy of `target`, named `t`, after `statement`."""
    return f"(lambda t: ({statement}, t)[1])({target}.copy())"


#: `x` and `y` are matrices, `v` and `w` vectors of their two sizes, and `i` holds indices into `v`.
EXACT = rows("""
    np.shape(x); np.ndim(x); np.size(x); np.size(x, -1); np.reshape(x, (1, x.size)); np.ravel(x)
    np.transpose(x); np.transpose(x[None], (2, 0, 1)); np.permute_dims(x, (1, 0)); np.copy(x)
    np.matrix_transpose(x); np.swapaxes(x, 0, -1); np.moveaxis(x[None], 0, -1); np.astype(x, 'c16')
    np.squeeze(x[None], axis=0); np.expand_dims(x, (0, 2)); np.broadcast_to(v, (2, *v.shape))
    np.broadcast_arrays(x, v); np.atleast_1d(x.sum(), v); np.atleast_2d(v); np.atleast_3d(v, x)
    np.concatenate([x, y], 1); np.concatenate((x, v), axis=None); np.concat([x, y], dtype='c16')
    np.concatenate([x, y], dtype=bool); np.stack([x, y], -1); np.vstack([x, v]); np.hstack([x, y])
    np.hstack([v, 1]); np.dstack([x, y]); np.column_stack([w, x]); np.append(x, v)
    np.append(x, y, axis=1); np.unstack(np.stack([x, y])); np.split(np.tile(v, 2), 2)
    np.split(x, [1, -1], axis=1); np.split(v, 3); np.array_split(v, 3); np.hsplit(x, [2])
    np.vsplit(x, [1]); np.flip(x); np.flip(x, 1); np.fliplr(x); np.flipud(x); np.rot90(x)
    np.rot90(x, -1, (1, 0)); np.roll(x, 2); np.roll(x, shift=-1, axis=1); np.tile(v, reps=(2, 2))
    np.repeat(x, 2, 1); np.repeat(v, i, axis=0); np.tril(x, 1); np.triu(x, k=-1); np.pad(x, 1)
    np.pad(x, ((1, 2), (0, 3)), constant_values=1); np.pad(x, 9, 'symmetric'); np.diag(x)
    np.pad(x, 2, mode='reflect'); np.diag(v); np.diag(v, -2); np.diag(x, 1); np.diagonal(x, -1)
    np.diagonal(x[None], 0, 2, 1); np.trace(x); np.trace(x, 1, dtype='c16')
    np.lib.stride_tricks.sliding_window_view(x, (1, 2))
    np.lib.stride_tricks.sliding_window_view(x, 3, axis=-1)

    np.zeros_like(x); np.ones_like(x, 'f4'); np.full_like(x, 3, shape=(2, x.size))
    np.empty_like(x)[:0]; np.zeros(x.shape); np.ones(x.size, 'i4'); np.ones(2, like=x)
    np.full(x.shape, 2.5); np.full(2, x.sum()); np.empty((0, x.size)); np.arange(x.size)
    np.arange(1, x.size, 2, dtype='f4'); np.eye(x.size, 2, 1); np.identity(v.size)
    np.array([[x.sum(), 1], [2, x.size]]); np.array(x, float); np.asarray(x, 'c16')
    np.asanyarray(x); np.ascontiguousarray(x.sum()); np.linspace(0, 1, v.size, False)[:1]
    np.meshgrid(v, w); np.meshgrid(v, w, indexing='ij', sparse=True); np.iscomplexobj(x)
    np.isrealobj(x); np.can_cast(x, 'f4'); np.zeros_like(x, np.result_type(x, 1.0))

    np.where(x > 0, x, 2); np.where(x > 0); np.nonzero(x); np.flatnonzero(x); np.argwhere(x)
    np.select([x > 2, x > 0], [x, v], 1); np.compress(v > 0, x, 1); np.take(x, i, axis=1)
    np.take(v, i - 9, mode='wrap'); np.take(v, i + 2, None, None, 'clip'); np.take(v, i + 9)
    np.take_along_axis(x, i[None], 1); np.take_along_axis(x, i, None)
    np.unravel_index(i, x.shape); np.unravel_index(i + 99, x.shape); np.sort(x, axis=0)
    np.delete(x, i[0], 1); np.delete(v, [0, -1]); np.delete(x, slice(1, 3), 0); np.lexsort((v, i))
    np.insert(v, i[0], 7); np.insert(v, -1, [7, 8]); np.insert(x, 2, w, 1); np.array_equal(x, y)
    np.argsort(x, kind='stable'); np.searchsorted(np.sort(v), x, side='right'); np.unique(x)
    np.unique(x, True, True, True); np.unique(x, return_counts=True); np.unique_all(x)
    np.unique_counts(x); np.unique_inverse(x); np.sort(np.unique_values(x)); np.isin(x, v)
    np.isin(x, [1, 2], invert=True); np.digitize(x, np.sort(v)); np.digitize(x, [5, 2, 0], True)
    np.partition(x, 1)[:, 1]; v[np.argpartition(v, (0, -1))][-1]; np.union1d(x, w)
    np.intersect1d(x, v); np.setdiff1d(x, v); np.setxor1d(x, w); np.partition(x, 99, 0)
    np.setdiff1d(v, w, assume_unique=True); np.nanmedian(x); np.nanmedian(x, 0, keepdims=True)
    np.digitize(x, [1, 3, 2]); np.bincount(i); np.bincount(i, v, 9); np.bincount(i - 9)
    np.ravel_multi_index((i % 2, i), x.shape); np.ravel_multi_index((1, i[0]), x.shape)
    np.ravel_multi_index((0, i + 99), x.shape); np.ravel_multi_index((i * 0.5,), v.shape)
    np.ravel_multi_index((i,), x.shape); np.nanargmax(x, 1); np.nanargmin(x, keepdims=True)
    np.histogram(x, 4, (-8, 8)); np.histogram(x, [0, 1, 4], weights=y * 1.0)

    np.sum(x); np.sum(x, 1, 'c16', None, True); np.sum(x, initial=3, where=y > 0); np.prod(x, 0)
    np.prod(x, 0, initial=2, where=y > 0); np.max(x, 0); np.amax(x); np.min(x, 1, keepdims=True)
    np.amin(x, initial=1); np.max(x, 1, initial=0, where=y > 0); np.max(x, where=y > 0)
    np.ptp(x, 1); np.all(x, 0); np.any(x, where=y > 5); np.argmax(x, 1); np.argmin(x)
    np.count_nonzero(x, 0); np.cumsum(x); np.cumsum(x, 1, 'c16'); np.cumprod(x, 0)
    np.cumulative_sum(v, include_initial=True); np.cumulative_prod(x, axis=0); np.nansum(x, 0)
    np.nanprod(x, 0); np.nancumsum(x); np.nanmax(x, 1); np.nanmin(x); np.median(x)
    np.median(x, 0, keepdims=True); np.median(x[None], (0, 2))

    np.clip(x, 1, 4); np.clip(x, a_min=None, a_max=v); np.clip(x, min=1); np.round(x / 2)
    np.around(x, -1); np.fix(x / 2); np.real(x); np.imag(x); np.diff(x, 2, 0); np.isposinf(x)
    np.diff(v, prepend=v[:1]); np.isneginf(x); np.nan_to_num(x); np.isclose(x, y, 0.3, 1)
    np.allclose(x, x + 1e-9); np.polyval([1, 2, 3], x); np.gradient(x); np.gradient(x, 2, axis=1)
    np.gradient(x, 0.5, 4); np.trapezoid(x, axis=0); np.trapezoid(x, v); np.trapezoid(x, y, axis=0)

    np.dot(x, v); np.dot(w, x); np.dot(x, 2); np.dot(x[None], y.T[None]); np.vdot(x, y)
    np.inner(x, y); np.outer(x, v); np.tensordot(x, y, axes=(0, 0)); np.kron(x, v); np.kron(v, x)
    np.cross(x[:, :3], v[:3]); np.linalg.cross(x[:3], y[:3], axis=0); np.linalg.matmul(x, v)
    np.linalg.vecdot(x, y); np.matmul(x, y.T); np.vecdot(x, y, axis=0)
    np.linalg.multi_dot([x, y.T]); np.linalg.multi_dot([v, x.T, y, v]); np.linalg.multi_dot([x, v])
    np.linalg.matrix_power(x[:, :2].T @ x[:, :2] % 3, 3); np.linalg.matrix_power(x.T @ x, 0)
    np.einsum('ij,kj->ik', x, y); np.einsum('ij,ij->i', x, y); np.einsum('ij,ij', x, y)
    np.einsum('ji', x); np.einsum('ij->', x); np.einsum('i,j->ji', v, w); np.einsum('ii', x.T @ x)
    np.einsum('...j,j->...', x[None], v); np.einsum('i,kj,ij->k', w, y, x, optimize=True)
    np.einsum('bij,bkj->bki', x[None], y[None]); np.einsum('ij,ij->j', x, y[None, 0])
    np.einsum('iij->ji', np.ones_like(w)[:, None, None] * x); np.einsum('ij,k', x, v, dtype='c16')
    np.einsum(x, [0, 1], y, [2, 1], [2, 0]); np.einsum(x, [30, ...]); np.einsum('ij->k', x)
    np.einsum('i', x); np.einsum('ij,j', x); np.einsum('ij->ii', x); np.einsum('...j->j', x)

    np.add.reduce(x); np.add.reduce(x, None, 'c16', keepdims=True); np.multiply.reduce(x)
    np.maximum.reduce(x, 1, initial=3); np.minimum.reduce(x); np.fmax.reduce(x); np.fmin.reduce(x)
    np.logical_and.reduce(x); np.logical_or.reduce(x, 1); np.logical_xor.reduce(x > 0)
    np.add.accumulate(x); np.multiply.accumulate(x[:, :3], axis=1); np.subtract.outer(x, v)
    np.maximum.accumulate(x, 1); np.subtract.accumulate(v); np.logical_or.accumulate(x > 5)
    np.less.outer(v, w); np.add(x, 1, dtype='c16'); np.add(x, 1.5, dtype='i4')
    np.add(x, y, casting='no'); np.ones(3)[:, None] * v; np.float32(2) < x; np.eye(2) @ x[:2]

    np.sqrt(x.shape[0]) * x; np.maximum(x.size, 3); x[: np.minimum(x.shape[0], 2)]
    np.float32(2) * x.size; np.where(x.size > 3, 1, 2.5); np.clip(x.size, 0, 9)
    np.linspace(0, x.size, 5); np.log2(v.size + 1) > 1
""")
EXACT += [
    f"np.{name}({pair}, '{mode}')"
    for name in ("convolve", "correlate")
    for mode in ("full", "same", "valid")
    for pair in ("v, w", "w, v", "v[:2], v")
]
EXACT += [
    written("x", statement)
    for statement in rows("""
        np.add(t, 1, out=t); np.multiply(v, 2, t); np.negative(y, out=t, where=y > 0)
        np.divide(x, 2, out=t); np.divide(x % 3 * 2, 2, out=t, casting='unsafe'); t.sort()
        np.clip(y, 0, 3, out=t); np.cumsum(y, 1, x.dtype, t); np.copyto(t, v, where=y > 0)
        np.copyto(t, 1.5); np.fill_diagonal(t, 7); np.add.at(t, (0, i), v); t.fill(3)
        np.subtract.at(t, (slice(None), i), x); np.add.at(t, 0, 1); np.add(x, x[None], out=t)
        np.maximum.at(t, (0, i), v); np.negative.at(t, (1, i)); np.square.at(t, slice(2))
        np.put_along_axis(t, i[None], v, 1); np.put_along_axis(t, x.argmax(0)[None], 0, axis=0)
        np.put_along_axis(t, i, 0, 1); np.put_along_axis(t, i[None] + 99, 0, -1)
    """)
]
METHODS = rows("""
    x.dot(v); x.argsort(0, 'stable'); x.round(-1); x.repeat(2, axis=0); x.take(i, 1); x.trace()
    x.diagonal(1); x.conjugate(); xp.sort(v).searchsorted(w); x.sum(0, 'c16'); x.max(initial=20)
    x.sum(where=y > 0); x.astype(float); x.any(1, keepdims=True)
""")
ROUNDED = rows("""
    np.mean(x); np.mean(x, 1, 'f8', keepdims=True); np.mean(x, 0, where=y > 0); x.mean(0, 'f8')
    np.var(x, 1, ddof=1); np.var(x, correction=1); np.std(x, 0); np.std(x, where=y > 0)
    x.std(1, ddof=1); np.nanmean(x, 0); np.nanvar(x, 1, ddof=1); np.nanstd(x); np.average(x, 0)
    np.average(x, 1, v * v + 1); np.average(x, weights=y * y + 1); np.average(x, 0, w - w)
    np.quantile(x, 0.3); np.quantile(x, [0, 0.55, 1], 1); np.percentile(x, 90, 0, keepdims=True)
    np.nanquantile(x, [[0.2], [1]], 0, keepdims=True); np.nanpercentile(x, 30)
    np.quantile(x, 2); np.cov(x); np.cov(v, bias=True); np.cov(x, y, False, ddof=0)
    np.corrcoef(x) + 2; np.histogram(x); np.histogram(x, 3, density=True); np.round(x / 7, 2)
    np.angle(x); np.angle(x + 1j, True); np.sinc(x / 4) + 1; np.interp(x / 3, np.sort(v), v)
    np.interp(x, [0, 2], [1, 5], -1, 9); np.logaddexp.reduce(x * 1.0, 1); np.linalg.norm(x)
    np.linalg.norm(x, axis=1, keepdims=True); np.linalg.norm(v, 1); np.linalg.norm(v, 3)
    np.linalg.norm(x, np.inf); np.linalg.norm(x, -1); np.linalg.norm(x, 'fro')
    np.linalg.norm(x, -np.inf, 0); np.linalg.norm(v, 0); np.linalg.vector_norm(x, ord=np.inf)
    np.linalg.norm(x + 1j)
""")


def inputs(dtype, n=4, m=5):
    x, y, v, w = (values(dtype, *s, seed=k) for k, s in enumerate([(n, m), (n, m), (m,), (n,)]))
    return {"x": x, "y": y, "v": v, "w": w, "i": values("u8", m).astype("i8") % max(m, 1)}


def test_the_table_has_every_function():
    others = test_numpy_stand_ins.EXACT + test_numpy_stand_ins.ROUNDED + test_numpy_solving.CALLS
    listed = set(re.findall(r"np\.([\w.]+)\(", " ".join(EXACT + ROUNDED + others)))
    assert dispatch.FUNCTIONS.keys() - listed == set()


@pytest.mark.parametrize(
    ("way", "dtype", "shape"),
    [
        (SYMBOLIC, "f32", (4, 5)),
        (SYMBOLIC, "i32", (7, 6)),
        (STATIC, "f64", (5, 4)),
        (STATIC, "u8", (3, 3)),
    ],
    ids=str,
)
def test_every_function(way, dtype, shape):
    way.check(EXACT + METHODS, zero_signs=False, **inputs(dtype, *shape))
    way.check(ROUNDED, ulps=16, zero_signs=False, **inputs(dtype, *shape))


@pytest.mark.parametrize("compiled", MODES[1:], ids=str)
def test_a_compiled_sample(compiled, request):
    count = None if request.config.getoption("--exhaustive") else 5
    for table, ulps in (EXACT, 0), (ROUNDED, 16):
        chosen = compiled.sample(table, count, seed=str(compiled))
        compiled.check(chosen, ulps=ulps, zero_signs=False, **inputs("f32"))


def test_the_methods_work_eagerly():
    EAGER.check([*METHODS, written("x", "t.sort(0)"), written("x", "t.fill(1)")], **inputs("f32"))


def test_no_elements():
    table = rows("""
        np.median(x, 0); np.histogram(x, 2); np.bincount(i[:0]); np.bincount(i[:0], minlength=2)
        np.einsum('ij,ik', x, y); np.unique(x); np.isin(v, w); np.convolve(v, w); np.diag(w, 1)
        np.trace(x); np.max(x, 0, initial=1); np.linalg.norm(x); np.interp(v, w, w)
        np.nanmean(x, 0); np.gradient(w); np.array_split(x, 2); np.quantile(x, 0.5); np.cov(x.T)
        np.minimum.accumulate(x); np.unravel_index(i, x.shape); np.nanmedian(x, 0); np.isin(w, v)
        np.setxor1d(v, v); np.intersect1d(v, w); np.partition(x, 7)
    """)
    SYMBOLIC.check(table, zero_signs=False, **inputs("f64", 0))


def test_nan_and_infinities():
    x = np.array([[np.nan, 1, np.inf, 4], [np.nan, np.nan, np.nan, np.nan], [3, -np.inf, 2, 2]])
    table = rows("""
        np.nansum(x, 1); np.nanmax(x, 1); np.nanmin(x, 0); np.nanmean(x, 0); np.nanvar(x, 0)
        np.median(x, 1); np.quantile(x, 0.5, 1); np.unique(x, True, True, True); np.isin(x, x[0])
        np.nan_to_num(x); np.nan_to_num(x, nan=1, neginf=2); np.isclose(x, x[0], equal_nan=True)
        np.convolve(x[2], x[0, 1:]); np.interp(x, [0, 1, 2, 3], x[2]); np.histogram(x)
        np.histogram(x, 2, (0, 4)); np.isposinf(x); np.isneginf(x); np.digitize(x, [1, 3])
        np.nanmedian(x, 1); np.nanmedian(x); np.nanquantile(x[:, ::3], [0, 0.5, 1], 1)
        np.nanquantile(x, 1, 0); np.intersect1d(x, x[0]); np.setxor1d(x, x[0]); np.setdiff1d(x, 2)
        np.nanargmax(x, 0); np.nanargmin(x); np.nanargmin(x, 1)
    """)
    SYMBOLIC.check(table, zero_signs=False, x=x)


UFUNCS = {f.__name__: f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature}
ABSENT = words("bitwise_count frexp gcd isnat lcm ldexp logaddexp2 spacing")


@pytest.mark.parametrize("dtype", ["f32", "f64", "i16", "u8"])
def test_every_ufunc(dtype):
    x = extremes(dtype)
    calls = [
        f"np.{name}({', '.join('xy'[: ufunc.nin])})"
        for name, ufunc in UFUNCS.items()
        # NumPy's reciprocal of an integer 0 is whatever the processor makes of infinity.
        if name not in ABSENT and (name != "reciprocal" or x.dtype.kind == "f")
    ]
    STATIC.check(calls, ulps=2, zero_signs=False, x=x[:, None], y=x)


def test_the_ufuncs_of_scipy_that_we_have():
    x = np.linspace(-5, 5, 21)
    for function in scipy.special.erf, scipy.special.expit:
        np.testing.assert_allclose(SYMBOLIC.run(function, x)[0], function(x), rtol=1e-14)


CAPTURED = np.ones(3)
REFUSED = [
    (lambda x: np.linalg.svd(x), r"np\.linalg\.svd is not supported"),
    (lambda x: np.fft.fft(x), r"np\.fft\.fft is not supported"),
    (lambda x: np.frexp(x), r"np\.frexp is not supported"),
    (lambda x: np.add.reduceat(x, [0]), r"np\.add\.reduceat is not supported"),
    (lambda x: scipy.special.gamma(x), "the ufunc gamma is not supported"),
    (lambda x: np.ravel(x, "F"), r"np\.ravel with order= is not supported"),
    (lambda x: np.pad(x, 1, stat_length=2), r"np\.pad with stat_length= is not supported"),
    (lambda x: np.matmul(x, x.T, axes=[(0, 1)] * 3), r"np\.matmul with axes= is not supported"),
    (lambda x: np.add(x, 1, out=CAPTURED), "cannot write a traced value to this ndarray"),
]


@pytest.mark.parametrize(("function", "text"), REFUSED)
def test_a_refusal_names_the_function_and_the_line(function, text):
    with pytest.raises(TypeError, match=text) as caught:
        pt.op("f32[n, 3]")(function).ir()
    assert str(caught.value).startswith(f"{__file__}:{function.__code__.co_firstlineno}:")


def _positions(x):
    return arange(x.shape[0])


def _set_scale():
    global SCALE
    SCALE = np.array(3)


def test_makers_trace_in_helpers_and_leave_constants_to_numpy():
    def function(x, *, shift=1):
        _set_scale()
        inverse = np.linalg.inv(np.eye(2) * 2)
        return _positions(x) * SCALE + np.asarray(x) * inverse[0, 0] + shift

    (got,) = SYMBOLIC.run(partial(function, shift=2), np.array([2.0, 4.0]))
    np.testing.assert_array_equal(got, [3, 7])
    assert SCALE == 3


def test_numpy_reads_an_eager_tensor_as_an_ndarray():
    x = values("f64", 3, 3)
    for function in (
        np.exp,
        np.transpose,
        np.linalg.inv,
        lambda x: np.sum(x, 0),
        lambda x: np.clip(x, 0, 1),
        lambda x: np.concatenate([x, x]),
    ):
        got = function(pt.asarray(x))
        assert type(got) is np.ndarray
        np.testing.assert_array_equal(got, function(x))
    assert isinstance(x + pt.asarray(x), pt.Tensor)


def test_a_captured_tensor_joins_a_traced_call():
    table = pt.asarray([3.0, 1.0, 2.0])
    (got,) = SYMBOLIC.run(lambda i: np.concatenate([table, np.take(table, i)]), np.array([2, 0]))
    np.testing.assert_array_equal(got, [3, 1, 2, 2, 3])


@pytest.mark.parametrize("way", [EAGER, SYMBOLIC], ids=str)
def test_repeats_that_add_up_past_64_bits(way):
    with pytest.raises(ValueError, match=r"2\*\*63"):
        way.run(pt.repeat, np.ones(4), np.array([2**63 - 1, 2**63 - 1, 2, 1]))
