"""Convolutions and pools against their definitions, tap by tap."""

import itertools

import numpy as np
import pytest

import opkiln.pytensor as pt


def each(value, rank):
    return list(value) if isinstance(value, tuple) else [value] * rank


def pairs(padding, rank):
    return [each(x, 2) for x in each(padding, rank)]


def plain_conv(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1):
    rank = w.ndim - 2
    x = np.pad(x, [(0, 0), (0, 0), *pairs(padding, rank)])
    steps, gaps = each(stride, rank), each(dilation, rank)
    sizes = [
        (x.shape[2 + n] - (w.shape[2 + n] - 1) * gaps[n] - 1) // steps[n] + 1 for n in range(rank)
    ]
    y = np.zeros((len(x), len(w), *sizes), np.result_type(x, w, np.int64))
    for tap in np.ndindex(w.shape[2:]):
        key = [
            slice(t * d, t * d + (n - 1) * s + 1, s)
            for t, d, n, s in zip(tap, gaps, sizes, steps, strict=True)
        ]
        parts = (
            np.split(z, groups, axis) for z, axis in ((y, 1), (x[..., *key], 1), (w[..., *tap], 0))
        )
        for out, image, weights in zip(*parts, strict=True):
            out += np.einsum("nc...,oc->no...", image, weights, dtype=y.dtype)
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


def plain_transposed(x, w, stride=1, padding=0, output_padding=0, dilation=1, groups=1):
    rank = w.ndim - 2
    steps, gaps, extras = (each(z, rank) for z in (stride, dilation, output_padding))
    ends = [(x.shape[2 + n] - 1) * steps[n] + 1 for n in range(rank)]
    sizes = [ends[n] + (w.shape[2 + n] - 1) * gaps[n] + extras[n] for n in range(rank)]
    y = np.zeros((len(x), w.shape[1] * groups, *sizes))
    for tap in np.ndindex(w.shape[2:]):
        key = [
            slice(t * d, t * d + end, s)
            for t, d, end, s in zip(tap, gaps, ends, steps, strict=True)
        ]
        parts = (
            np.split(z, groups, axis) for z, axis in ((y[..., *key], 1), (x, 1), (w[..., *tap], 0))
        )
        for out, image, weights in zip(*parts, strict=True):
            out += np.einsum("nc...,co->no...", image, weights)
    return y[..., *(slice(a, n - b) for (a, b), n in zip(pairs(padding, rank), sizes, strict=True))]


def plain_pool(
    fn, x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, count_include_pad=True
):
    rank = x.ndim - 2
    axes = []
    for size, width, step, gap, (before, after) in zip(
        x.shape[2:],
        each(kernel_size, rank),
        each(stride or kernel_size, rank),
        each(dilation, rank),
        pairs(padding, rank),
        strict=True,
    ):
        last = size + after - (width - 1) * gap - 1 + (step - 1) * ceil_mode
        starts = [i for i in range(-before, last + 1, step) if i < size]
        taps = [range(i, i + width * gap, gap) for i in starts]
        axes.append(
            [([i for i in t if 0 <= i < size], sum(i < size + after for i in t)) for t in taps]
        )
    values = []
    for place in itertools.product(*axes):
        window = x[..., *np.ix_(*(inside for inside, _ in place))].reshape(*x.shape[:2], -1)
        count = np.prod([n for _, n in place]) if count_include_pad else window.shape[-1]
        values.append(window.max(-1) if fn == "max" else window.sum(-1, np.float64) / count)
    return np.stack(values, -1).reshape(*x.shape[:2], *map(len, axes))


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def signature(x, symbolic):
    """The batch and the image may vary, but not the channels."""
    sizes = [f"n{n}" if symbolic and n != 1 else str(size) for n, size in enumerate(x.shape)]
    return f"{x.dtype}[{', '.join(sizes)}]"


def run(how, function, x, *weights):
    if how == "eager":
        return np.asarray(function(*map(pt.asarray, (x, *weights))))
    if how == "arguments":
        return np.asarray(pt.op(function)(x, *weights))
    return np.asarray(pt.op(signature(x, how == "symbolic"))(lambda x: function(x, *weights))(x))


def close(got, wanted, tolerance=2e-5):
    assert got.shape == wanted.shape
    np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


def sampled(cases):
    """Each case eagerly, and compiled in the ways that follow its options."""
    return [
        pytest.param(how, *case, id=f"{name}-{how}")
        for name, (*case, ways) in cases.items()
        for how in ["eager", *ways.split()]
    ]


CONVOLUTIONS = {
    "same": ((2, 19, 9, 11), (70, 19, 3, 3), {"padding": 1}, "static symbolic arguments"),
    "stem": ((2, 3, 21, 18), (16, 3, 7, 7), {"stride": 2, "padding": 3}, "symbolic"),
    "grey": ((1, 1, 12, 40), (9, 1, 3, 3), {"padding": 1}, "static"),
    "filter": ((2, 2, 12, 40), (1, 2, 3, 5), {"padding": (1, 2)}, "symbolic"),
    "pointwise": ((2, 24, 5, 7), (40, 24, 1, 1), {}, "symbolic"),
    "shortcut": ((2, 24, 7, 7), (40, 24, 1, 1), {"stride": 2}, "static"),
    "deep": ((1, 300, 4, 4), (20, 300, 3, 2), {"padding": ((0, 2), 1)}, "static"),
    "dilated": (
        (1, 8, 50),
        (17, 8, 4),
        {"dilation": 3, "stride": 2, "padding": 5},
        "symbolic arguments",
    ),
    "grouped": ((2, 24, 6, 7), (27, 8, 3, 3), {"groups": 3, "padding": 1}, "symbolic arguments"),
    "depthwise": (
        (2, 20, 9, 23),
        (20, 1, 3, 3),
        {"groups": 20, "padding": 1, "stride": 2},
        "symbolic",
    ),
    "multiplier": ((1, 5, 9, 9), (10, 1, 5, 5), {"groups": 5}, "static"),
    "volume": ((1, 9, 4, 5, 6), (12, 9, 2, 3, 3), {"padding": 1, "stride": (1, 2, 1)}, "symbolic"),
}


@pytest.mark.parametrize(("how", "image", "kernel", "options"), sampled(CONVOLUTIONS))
def test_conv(how, image, kernel, options):
    x, w, bias = normal(*image), normal(*kernel), normal(kernel[0])
    got = run(how, lambda x, w, bias: pt.conv(x, w, bias, **options), x, w, bias)
    assert (got.dtype, got.flags.c_contiguous) == (np.float32, True)
    close(got, plain_conv(x, w, bias, **options))


TRANSPOSED = {
    "doubling": ((2, 16, 5, 6), (16, 9, 2, 2), {"stride": 2}, "symbolic"),
    "uneven": (
        (1, 9, 5, 4),
        (9, 8, 3, 3),
        {"stride": 2, "padding": 1, "output_padding": 1},
        "static",
    ),
    "overlapping": ((2, 8, 13), (8, 3, 8), {"stride": 4, "padding": 2, "groups": 2}, "symbolic"),
    "gaps": ((1, 3, 7), (3, 2, 2), {"stride": 3}, "static arguments"),
    "dilated": ((1, 3, 7), (3, 2, 5), {"stride": 4, "dilation": 6, "padding": ((3, 1),)}, "static"),
    "plain": ((1, 3, 4, 5, 3), (3, 2, 2, 3, 1), {"dilation": 2}, "static"),
}


@pytest.mark.parametrize(("how", "image", "kernel", "options"), sampled(TRANSPOSED))
def test_conv_transpose(how, image, kernel, options):
    x, w = normal(*image), normal(*kernel)
    got = run(how, lambda x, w: pt.conv_transpose(x, w, **options), x, w)
    close(got, plain_transposed(x, w, **options))


POOLS = {
    "halving": ((2, 3, 9, 40), {"kernel_size": 2}, "symbolic"),
    "stem": ((2, 3, 11, 37), {"kernel_size": 3, "stride": 2, "padding": 1}, "symbolic"),
    "ceiling": (
        (1, 2, 6, 5),
        {"kernel_size": (3, 2), "stride": 2, "padding": 1, "ceil_mode": True},
        "static",
    ),
    "dilated": (
        (1, 2, 30),
        {"kernel_size": 3, "stride": 4, "dilation": 2, "ceil_mode": True},
        "symbolic",
    ),
    "volume": (
        (1, 2, 4, 5, 6),
        {"kernel_size": 3, "stride": 1, "padding": ((0, 1), 1, 0)},
        "static",
    ),
}


@pytest.mark.parametrize(("how", "image", "options"), sampled(POOLS))
def test_pools(how, image, options):
    def pools(x):
        means = (pt.avg_pool(x, count_include_pad=flag, **options) for flag in (True, False))
        return pt.stack([pt.max_pool(x, **options), *means])

    x = normal(*image)
    means = (plain_pool("avg", x, count_include_pad=flag, **options) for flag in (True, False))
    close(run(how, pools, x), np.stack([plain_pool("max", x, **options), *means]))


@pytest.mark.parametrize("how", ["eager", "static"])
def test_a_nan_reaches_only_the_windows_that_hold_it(how):
    x, w = normal(1, 8, 6, 6), normal(8, 8, 3, 3)
    x[0, 0, 0, 5] = np.nan

    def layers(x, w):
        return pt.concat([pt.conv(x, w, padding=1), pt.conv_transpose(x, w, stride=2)], axis=None)

    wanted = np.concat([plain_conv(x, w, padding=1), plain_transposed(x, w, stride=2)], axis=None)
    np.testing.assert_array_equal(np.isnan(run(how, layers, x, w)), np.isnan(wanted))


@pytest.mark.parametrize("how", ["eager", "static"])
@pytest.mark.parametrize("dtype", ["float16", "float64", "int32", "complex64"])
def test_dtypes_and_no_batch(how, dtype):
    x, w = ((9 * normal(*shape)).astype(dtype) for shape in [(8, 7, 6), (9, 8, 3, 3)])
    got = run(how, lambda x, w: pt.conv(x, w, padding="same"), x, w)
    assert got.dtype == dtype
    close(got, plain_conv(x[None], w, padding=1)[0], 1e-3 if dtype == "float16" else 2e-5)


def test_eager_windows_are_copied_in_slabs():
    x, w = normal(2, 8, 120, 130), normal(4, 8, 3, 3)
    close(np.asarray(pt.conv(x, w, padding=1)), plain_conv(x, w, padding=1))
    wanted = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3)).max((-1, -2))
    np.testing.assert_array_equal(pt.max_pool(x, 3, 1), wanted)


X, W = np.ones((1, 4, 5, 5), np.float32), np.ones((6, 4, 3, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pt.conv(X, W[:, :3]), r"shape \(6, 3, 3, 3\) do not fit 4 channels in 1 groups"),
        (lambda: pt.conv(X, W[:, :1], groups=4), "do not fit 4 channels in 4 groups"),
        (lambda: pt.conv(X, W, groups=0), "groups must be positive"),
        (lambda: pt.conv(X[0, 0], W), "an input with as many"),
        (lambda: pt.conv(X, W, np.ones(5)), "bias"),
        (lambda: pt.conv(X, W, stride=0), "stride must be positive"),
        (lambda: pt.conv(X, W, stride=(1, 1, 1)), "stride must be one integer, or 2"),
        (lambda: pt.conv(X, W, padding=-1), "padding cannot be negative"),
        (lambda: pt.conv(X, W, padding="full"), "valid"),
        (lambda: pt.conv(X, W, padding="same", stride=2), "needs a stride of 1"),
        (lambda: pt.conv(X, W, dilation=3), "spans 7 does not fit an axis of 5"),
        (lambda: pt.conv(X[..., :0], W, padding=2), "cannot be empty"),
        (lambda: pt.max_pool(X, 0), "kernel_size must be positive, got 0"),
        (lambda: pt.conv_transpose(X, W), "do not fit 4 channels"),
        (lambda: pt.conv_transpose(X, W[:4], padding=4), "leaves an axis of size -1"),
        (lambda: pt.max_pool(X[0, 0], 2), "pools the last 1 to 3 axes"),
        (lambda: pt.avg_pool(X, 6), "spans 6 does not fit"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_image_that_is_too_small_is_refused_at_the_call():
    op = pt.op("f32[n, 4, h, w]")(lambda x: pt.conv(x, W))
    assert op(X[:0]).shape == (0, 6, 3, 3)
    with pytest.raises(ValueError, match="spans 3 does not fit an axis of 2"):
        op(X[:, :, :2])


@pytest.mark.parametrize("name", ["stride", "padding", "dilation", "groups"])
def test_an_argument_that_is_no_integer_is_named(name):
    with pytest.raises(TypeError, match=f"^{name}: 'float' object"):
        pt.conv(X, W, **{name: 1.0})
