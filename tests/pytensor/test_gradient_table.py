"""The gradient of every function, against finite differences.

The IR interpreter runs the whole table. A seeded sample is compiled, or with `--exhaustive` all.
"""

import re

import numpy as np
import pytest
import slopes
from control_flow import interpreted
from modes import function_of, signature_of, words
from statements import rows

import opkiln.pytensor as pt
from opkiln.ir.definition import Trait
from opkiln.ir.ops import OPS
from opkiln.ir.scalar import SCALAR_OPS
from opkiln.pytensor.from_numpy import dispatch

UNARY = words("""abs acos asin asinh atan atanh ceil conj cos cosh erf exp expm1 floor gelu imag
    log1p negative positive real reciprocal round sigmoid sign sin sinh square tan tanh trunc
    asarray flip softmax log_softmax layer_norm logsumexp sum prod mean var std sort
    matrix_transpose unique_values unique_all unique_counts unique_inverse tril triu""")
POSITIVE = words("log log2 log10 sqrt")
BINARY = words("""add atan2 copysign divide floor_divide hypot logaddexp maximum minimum multiply
    nextafter remainder subtract""")

#: `x` and `y` are matrices within (-1, 1), `v` and `w` vectors of their two sizes, `s` is 0-d, and
#: `i` holds indices into `v`, some of them twice. These rows also take matrices with no rows.
ANY_SIZE = [
    *(f"xp.{name}(x)" for name in UNARY),
    *(f"xp.{name}(x + 1)" for name in POSITIVE),
    *(f"xp.{name}(x, v), xp.{name}(s, y[:, :1])" for name in BINARY),
    "xp.broadcast_arrays(x, v, s)",
    *rows("""
    xp.acosh(x + 2); xp.gelu(x * 3, approximate='tanh'); xp.pow(x + 1, v); x**2, x**3, x**5, 2**x
    xp.where(x > y, x, v); xp.clip(x, -0.3, 0.4); xp.clip(x, v, s); xp.clip(x, max=y); x - x[:1]
    xp.astype(x, xp.float64); xp.astype(x * 9, xp.int32) * y; xp.full(x.shape, s)
    xp.full_like(x, s); xp.linspace(s, v[0], 4); xp.sum(x, 0, keepdims=True); xp.prod(x, 0)
    xp.max(x, 1); xp.min(x, 1, keepdims=True); xp.var(x, 1, correction=1); xp.std(x, 1)
    xp.logsumexp(x, 1); xp.softmax(x, 0); xp.layer_norm(x, v, v * s); xp.cumulative_sum(x, axis=0)
    xp.cumulative_prod(x, axis=0, include_initial=True); xp.cumulative_prod(x, axis=1)
    xp.reshape(x, (x.size, 1)); xp.squeeze(x[None], 0); xp.expand_dims(x, -1); xp.meshgrid(v, w)
    xp.permute_dims(x[None], (2, 0, 1)); xp.moveaxis(x, 0, -1); xp.broadcast_to(v, (2, *x.shape))
    xp.expand(x[:, :1], (2, -1, 3)); xp.slice(x, [1, 0], [1, -1], [9, -9], [2, -1])
    x[1:] * x[:-1]; x[:, :2] * x[:, 2:4]; x[::2, ::-1], x[1::2]; x.T.ravel()[2:7]; x[:, 1]
    xp.concat([x, y * x, v[None]]); xp.stack([x, y], axis=-1); xp.unstack(xp.stack([x, y]))
    xp.roll(x, 2); xp.repeat(x, 2, axis=1); xp.repeat(v, i); xp.tile(x, (2, 1, 3)); xp.diff(x, 2)
    xp.pad(x, ((1, 2), (0, 3)), constant_values=s); xp.pad(v, (9, 2), 'reflect'); x[:, i]; v[i[0]]
    xp.take(x, i, axis=1); xp.take_along_axis(x, xp.argsort(y), axis=1); x[x > y]; x[w > 0] * v
    xp.scatter_add(x, i, y, axis=1); xp.sort(x, 0, descending=True); xp.topk(x, 2)
    xp.partition(x, 1)[:, 1]; xp.matmul(x, y.T); x @ v, w @ x; x[None] @ xp.stack([y.T, x.T])
    xp.tensordot(x, y, axes=(0, 0)); xp.vecdot(x, v); xp.stop_gradient(xp.floor(x)) * y
    xp.scan(lambda c, r: (xp.tanh(c * r + s), c * v), v, x)
    xp.scan(lambda c, r: (c * r[0] + r[1], c), w, (x, y), axis=1)
    xp.fori_loop(0, x.shape[0], lambda k, c: xp.sin(c) * x[k] + w[k], v)
    xp.while_loop(lambda c: abs(c) < 3, lambda c: c * (2 + y * s), x)
    """),
]
#: `m` is a batch of images, `k` holds 4 kernels for them, and `a` is a square matrix.
NOT_EMPTY = rows("""
    xp.max(x); xp.min(x, 0); x[1, 2] * x[-1][0]; x[i % 2, i]; xp.prod(m, (0, 2))
    xp.conv(m, k, w); xp.conv(m, k, padding=1); xp.conv(m, k, stride=2, padding=(1, (0, 2)))
    xp.conv(m, k, stride=(3, 4), padding=(5, 1)); xp.conv(m, k, stride=2, dilation=(2, 1))
    xp.conv(m, k, dilation=2, padding='same'); xp.conv(m, k, padding=4)
    xp.conv(m, k[:, :1], groups=2, padding=1); xp.conv(m[0, :, 0], k[:, :, 0])
    xp.conv(m[:, None], k[:, None], padding=1); xp.conv_transpose(m, k[:2], stride=2, padding=1)
    xp.conv_transpose(m, k[:2], stride=(1, 3), dilation=2, output_padding=1); xp.max_pool(m, 2)
    xp.max_pool(m, 3, 2, 1, ceil_mode=True); xp.max_pool(m, (2,), 1, dilation=2); xp.avg_pool(m, 2)
    xp.avg_pool(m, 3, 2, 1, count_include_pad=False)

    np.reshape(x, -1); np.ravel(x); np.transpose(x); np.matrix_transpose(x); np.swapaxes(x, 0, 1)
    np.moveaxis(x, 0, 1); np.squeeze(x[None], 0); np.expand_dims(x, 1); np.atleast_1d(s)
    np.atleast_2d(v); np.atleast_3d(x); np.broadcast_to(v, x.shape); np.broadcast_arrays(x, v)
    np.concatenate([x, y], 1); np.stack([v, v * s]); np.vstack([x, v]); np.hstack([v, s])
    np.dstack([x, y]); np.column_stack([w, x]); np.append(x, v); np.insert(v, i[0], s)
    np.delete(x, i[0], 1); np.split(x, [1]); np.array_split(v, 3); np.hsplit(x, [2])
    np.vsplit(x, [1]); np.unstack(np.stack([x, y])); np.flip(x); np.fliplr(x); np.flipud(x)
    np.rot90(x); np.roll(x, 1, 0); np.tile(v, 2); np.repeat(x, i, 1); np.pad(x, 2, 'wrap')
    np.tril(x); np.triu(x, 1); np.diag(v, 1); np.diag(x); np.diagonal(x, -1); np.trace(x)
    np.lib.stride_tricks.sliding_window_view(x, (2, 3)); np.array([[s, 1], [v[0], s]])
    np.asarray(x); np.asanyarray(x); np.ascontiguousarray(x.T); np.full(2, s); np.full_like(v, s)
    np.linspace(0, s, 3); np.logspace(s, 1, 3); np.meshgrid(v, w); np.copy(x); np.astype(x, 'f8')
    np.where(x > 0, x, v); np.select([x > 0.3, x > 0], [x, y], s); np.compress(v > 0, x, 1)
    np.take(v, i - 9, mode='wrap'); np.take_along_axis(x, i[None], 1); np.sort(x, None)
    np.partition(x, (0, 2))[:, :3:2]; np.unique(x); np.unique_all(x); np.unique_counts(x)
    np.unique_inverse(x); np.unique_values(x); np.union1d(v, w); np.intersect1d(x, x[0])
    np.setdiff1d(x, v); np.setxor1d(v, w); np.bincount(i, v); np.histogram(x, 3, weights=y)
    np.sum(x, initial=s, where=y > 0); np.prod(x, 1, initial=s); np.max(x, 0, initial=s)
    np.min(x, 1); np.amax(x); np.amin(x); np.ptp(x, 0); np.mean(x, 1); np.average(x, 1, v + 1)
    np.var(x, 0); np.std(x, where=y > 0); np.median(x); np.median(x, 1); np.quantile(x, 0.3, 1)
    np.percentile(x, abs(v) * 90); np.cov(x); np.corrcoef(x); np.cumsum(x); np.cumprod(x, 1)
    np.cumulative_sum(v); np.cumulative_prod(v); np.clip(x, v, 0.9); np.round(x, 1) * y
    np.around(x) * y; np.fix(x * 3) * y; np.real(x); np.imag(x); np.angle(x); np.sinc(x)
    np.nan_to_num(x); np.polyval([s, v[0], 2], x); np.diff(x, axis=0)
    np.interp(x, np.sort(v), v * v, s); np.gradient(x, s); np.trapezoid(x, v); np.dot(x, y.T)
    np.vdot(x, y); np.inner(x, y); np.outer(v, w); np.tensordot(x, y); np.kron(x, v)
    np.einsum('ij,kj,k->i', x, y, w); np.einsum('ii', a); np.cross(x[:, :3], v[:3])
    np.convolve(v, w); np.correlate(v, w, 'same'); np.linalg.cross(v[:3], w[:3])
    np.linalg.matmul(x, v); np.linalg.multi_dot([w, x, y.T]); np.linalg.vecdot(x, y)
    np.linalg.matrix_power(a, 3); np.linalg.norm(x); np.linalg.norm(x, 3, 1); np.linalg.norm(x, 1)
    np.linalg.vector_norm(x, ord=np.inf); np.linalg.cholesky(a @ a.T); np.linalg.solve(a, x)
    np.linalg.inv(a); np.linalg.det(np.stack([a, a * x[:, 1:]]))
    np.cbrt(x); np.deg2rad(x); np.degrees(x); np.divmod(x, v); np.exp2(x); np.fabs(x)
    np.float_power(x + 1, v); np.fmax(x, v); np.fmin(x, v); np.fmod(x, v); np.heaviside(x, v) * y
    np.maximum.accumulate(x); np.logaddexp.reduce(x); np.subtract.outer(v, w); np.modf(x * 3)
""")
NOT_EMPTY += [
    f"np.nan{name}(np.where(y > 0.5, np.nan, 0) + x, {options})"
    for names, options in [
        ("sum prod cumsum max min mean var std median", "1"),
        ("quantile percentile", "0.3, 1"),
    ]
    for name in words(names)
]
NOT_EMPTY += [
    f"(lambda t: ({statement}, t * t)[1])(x * y)"
    for statement in rows("""
        np.copyto(t, v, where=y > 0); np.fill_diagonal(t, s); np.put_along_axis(t, i[None], v, 1)
        np.add.at(t, (0, i), v); np.multiply.at(t, (1, i), v); np.exp(t[1:], out=t[:-1]); t.sort()
        t.__setitem__(t > 0, s); t.__setitem__((i % 2, i), v); t.T.__setitem__(i[0], w)
    """)
]
TABLE = ANY_SIZE + NOT_EMPTY

#: These give no floats, or none that depend on a float.
CONSTANT = words("""all any argmax argmin argpartition argsort arange bitwise_and bitwise_invert
    bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor can_cast count_nonzero empty
    empty_like equal eye finfo greater greater_equal iinfo isdtype isfinite isinf isnan less
    less_equal logical_and logical_not logical_or logical_xor nonzero not_equal ones ones_like
    result_type searchsorted signbit zeros zeros_like""")
CONSTANT_IN_NUMPY = words("""allclose argwhere array_equal bartlett blackman broadcast_shapes
    diag_indices digitize flatnonzero hamming hanning identity indices isclose iscomplexobj isin
    isneginf isposinf isrealobj ix_ lexsort nanargmax nanargmin ndarray ndim ravel_multi_index shape
    size tri tril_indices triu_indices unravel_index""")
#: `test_gradients.py` has these.
ELSEWHERE = words("bitcast prange grad value_and_grad vjp")
NOT_OF_TENSORS = words("""__array_namespace_info__ from_dlpack from_onnx get_num_threads load op
    set_num_threads stream synchronize to_torch""")


def inputs(n=4):
    rng = np.random.default_rng(n)
    shapes = {"x": (n, 5), "y": (n, 5), "v": (5,), "w": (n,), "s": ()}
    shapes |= {"m": (2, 2, 6, 7), "k": (4, 2, 3, 3), "a": (4, 4)}
    floats = {name: np.asarray(rng.uniform(-0.9, 0.9, shape)) for name, shape in shapes.items()}
    return floats | {"i": np.array([3, 0, 3, 4, 1])}


def case(row, n=4):
    """Its function, and the arguments that it names."""
    named = {name: x for name, x in inputs(n).items() if re.search(rf"(?<![\w.']){name}\b", row)}
    return function_of([row], named, pt), [*named.values()]


def test_the_table_has_every_function():
    ours, numpys = ({*re.findall(rf"\b{x}\.([\w.]+)\(", " ".join(TABLE))} for x in ("xp", "np"))
    functions = {name for name in pt.__all__ if callable(getattr(pt, name)) and name.islower()}
    assert functions - ours - {*CONSTANT, *ELSEWHERE, *NOT_OF_TENSORS} == set()
    assert dispatch.FUNCTIONS.keys() - numpys - {*CONSTANT, *CONSTANT_IN_NUMPY} == set()


def test_every_op_that_gives_floats_has_a_rule():
    of_floats = [x for x in SCALAR_OPS.values() if "f" in x.kinds and not x.gives_bool]
    assert [x.name for x in of_floats if not x.gradient] == []
    driven = Trait.VIEW | Trait.LOOP | Trait.BRANCHES
    others = {x.name for x in OPS.values() if not x.gradient and not x.traits & driven}
    assert others == {
        *words("constant iota size bitcast sort order search nonzero read stride let check")
    }


@pytest.mark.parametrize("row", TABLE)
def test_a_row(row):
    function, arguments = case(row)
    slopes.check(function, *arguments, what=row)


@pytest.mark.parametrize("row", TABLE[::4])
def test_a_row_with_fixed_sizes(row):
    function, arguments = case(row)
    slopes.check(function, *arguments, symbolic=False, what=row)


@pytest.mark.parametrize("symbolic", [True, False])
def test_no_elements(symbolic):
    for row in ANY_SIZE:
        if not re.fullmatch(r"xp\.(mean|var|std|logsumexp)\(x\)", row):  # These are not finite.
            function, arguments = case(row, 0)
            slopes.check(function, *arguments, symbolic=symbolic, what=row)


@pytest.mark.parametrize("row", TABLE[1::3])
def test_the_gradient_of_a_gradient(row):
    function, arguments = case(row)
    slopes.check(slopes.gradient_of(function, arguments), *arguments, what=row)


def test_a_compiled_sample(compiled_mode, request):
    count = None if request.config.getoption("--exhaustive") else 8
    for row in compiled_mode.sample(TABLE, count, seed=str(compiled_mode)):
        function, arguments = case(row)
        gradient = slopes.gradient_of(function, arguments)
        wanted = interpreted(signature_of(arguments, symbolic=False), gradient)(*arguments)
        for pair in zip(compiled_mode.run(gradient, *arguments), wanted, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-9, atol=1e-11, err_msg=row, strict=True)
