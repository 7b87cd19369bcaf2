"""Every function, over every dtype and the awkward shapes, against NumPy.

Eager use on the CPU runs the whole table. The other modes take a seeded sample unless
`--exhaustive` is given.
"""

import re

import numpy as np
import pytest
from modes import DTYPES, values, words

import opkiln.pytensor as pt

EXACT_UNARY = """negative positive square floor ceil trunc bitwise_invert logical_not isnan
    isinf isfinite signbit real imag conj zeros_like ones_like asarray flip
    nonzero sum max min argmax argmin all any count_nonzero unique_all unique_counts
    unique_inverse unique_values"""
ROUNDED_UNARY = """sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh
    asinh acosh atanh erf abs sign sigmoid gelu mean var std logsumexp"""
EXACT_BINARY = """add subtract multiply floor_divide remainder maximum minimum copysign nextafter
    bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift logical_and
    logical_or logical_xor equal not_equal less less_equal greater greater_equal broadcast_arrays
    meshgrid"""

#: `x` and `y` have one dtype and shape, `m` is `x` as a stack of matrices, and `v` as a vector.
EXACT = [
    *(f"xp.{name}(x)" for name in words(EXACT_UNARY)),
    *(f"xp.{name}(x, y)" for name in words(EXACT_BINARY)),
    "xp.round(x + 0)",
    "xp.where(x, x, y)",
    "xp.clip(x, y, y + 1)",
    "xp.astype(x, xp.complex128)",
    "xp.full_like(x, 3)",
    "xp.empty_like(x)[None][:0]",
    "xp.empty((0, x.size), x.dtype)",
    "xp.zeros(x.shape, x.dtype)",
    "xp.ones(x.shape, x.dtype)",
    "xp.full(x.shape, 1, x.dtype)",
    "xp.arange(2, x.size, 3)",
    "xp.eye(x.size, 3, k=1, dtype=x.dtype)",
    "xp.tril(m, k=1)",
    "xp.triu(m, k=-1)",
    "xp.reshape(x, (x.size, 1))",
    "xp.squeeze(x[None], 0)",
    "xp.expand_dims(x, -1)",
    "xp.permute_dims(m, (2, 0, 1))",
    "xp.moveaxis(m, 0, -1)",
    "xp.matrix_transpose(m)",
    "xp.broadcast_to(x, (2, *x.shape))",
    "xp.expand(m, (2, -1, -1))",
    "xp.slice(m, [2, 1], [1, -1], [9, -9], [2, -1])",
    "xp.concat([x, y], axis=None)",
    "xp.stack([x, y], axis=-1)",
    "xp.unstack(xp.stack([x, y]))",
    "xp.roll(x, 2)",
    "xp.roll(m, (-1, 9), axis=(1, 2))",
    "xp.repeat(m, 2, axis=1)",
    "xp.repeat(v, xp.arange(v.size) % 3)",
    "xp.tile(x, (2, 1, 3))",
    "xp.pad(m, ((0, 0), (1, 2), (3, 0)), constant_values=1)",
    *(f"xp.pad(m, ((1, 0), (9, 2), (3, 20)), '{kind}')" for kind in words("edge reflect wrap")),
    "xp.diff(m, 2, prepend=m[..., :1])",
    "xp.take(v, xp.arange(v.size)[::-2])",
    "xp.take_along_axis(m, xp.argsort(m != 0, stable=True)[..., :2], axis=-1)",
    "xp.scatter_add(v, xp.arange(v.size) // 3, v)",
    "xp.sort(xp.real(m), stable=True)",
    "abs(xp.partition(xp.real(m), 1)[..., 1])",
    "abs(xp.real(v)[xp.argpartition(xp.real(v), -1)[-1]])",
    "xp.argsort(xp.real(m), axis=1, stable=True)",
    "xp.topk(xp.real(v), 1)",
    "xp.searchsorted(xp.sort(xp.real(v)), xp.real(y), side='right')",
    "xp.prod(m[:, :2], axis=1)",
    "xp.cumulative_sum(m, axis=2, include_initial=True)",
    "xp.cumulative_prod(m[:, :2], axis=1)",
    "xp.matmul(m, m.mT)",
    "xp.tensordot(m, m, axes=([0, 1], [0, 1]))",
    "xp.vecdot(m, m + m, axis=-2)",
]
ROUNDED = [
    *(f"xp.{name}(x)" for name in words(ROUNDED_UNARY)),
    *(f"xp.{name}(x, y)" for name in words("divide atan2 hypot logaddexp")),
    *(f"xp.{name}(m)" for name in words("softmax layer_norm")),
    # Its error is absolute, so its result is moved away from 0.
    "xp.log_softmax(m) - 1",
    # NumPy's reciprocal of an integer 0 is whatever the processor makes of infinity.
    "xp.reciprocal(xp.where(x == 0, xp.ones_like(x), x))",
    "xp.pow(x, xp.astype(xp.real(y) > 0, x.dtype) + xp.ones_like(x))",
    "xp.linspace(1, 8, x.size)",
]
#: What takes or gives no tensor is in `test_namespace.py`, and the rest in the files named.
ELSEWHERE = {
    *words("__array_namespace_info__ can_cast finfo iinfo isdtype result_type from_dlpack"),
    "from_onnx",  # tests/onnx
    *words("fori_loop scan while_loop"),  # test_loops.py
    *words("grad stop_gradient value_and_grad vjp"),  # test_gradients.py
    *words("stream synchronize"),  # test_cuda_streams.py
    "to_torch",  # test_pytorch.py
    "prange",  # test_control_flow.py
    *words("get_num_threads set_num_threads"),  # test_threads.py
    *words("conv conv_transpose max_pool avg_pool"),  # test_convolution.py
    "argpartition",  # Above, within an index.
    "bitcast",  # test_bitcast.py
    "load",  # test_build.py
    "op",  # test_calls.py
}
SHAPES = {"empty": (0, 3), "0-d": (), "one": (1,), "odd": (3, 7), "strided": (5, 3)}


def test_the_table_has_every_function():
    listed = set(re.findall(r"^(?:abs\()?xp\.(\w+)", "\n".join(EXACT + ROUNDED), re.MULTILINE))
    members = {name: getattr(pt, name) for name in pt.__all__}
    functions = {name for name, x in members.items() if callable(x) and not name[0].isupper()}
    assert functions == listed | ELSEWHERE
    assert [name for name in functions if not members[name].__doc__] == []


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_function(mode, dtype, request):
    whole = request.config.getoption("--exhaustive") or str(mode) == "eager"
    for name in mode.sample(SHAPES, None if whole else 1, seed=f"{mode}{dtype}"):
        x, y = (values(dtype, *SHAPES[name], seed=seed) for seed in (1, 2))
        if name == "strided":
            x, y = x.repeat(2, -1)[::-1, ::2], np.asfortranarray(y)
        inputs = {"x": x, "y": y, "m": np.atleast_2d(x)[None], "v": x.T.reshape(-1)}
        for table, ulps in ((EXACT, 0), (ROUNDED, 16)):
            rows = mode.sample(table, None if whole else 4, seed=f"{mode}{dtype}")
            mode.check(rows, ulps=ulps, zero_signs=False, **inputs)
