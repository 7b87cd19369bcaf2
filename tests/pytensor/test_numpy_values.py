"""NumPy's functions where their dtypes matter: narrow accumulators, mixed signs and rounding."""

import numpy as np
import pytest
from modes import EAGER, MODES, values, words
from test_numpy_functions import SYMBOLIC, rows, written

import opkiln.pytensor as pt

COMPILED = MODES[2]

INTO_OUT = [
    *(
        f"np.{name}(x, 0, out=np.zeros_like(t))"
        for name in words("sum prod nansum nanprod ptp max any add.reduce multiply.reduce")
    ),
    *(
        f"np.{name}(x, axis=0, out=np.zeros_like(x, t.dtype))"
        for name in words("""
            cumsum cumprod nancumsum cumulative_sum cumulative_prod add.accumulate
            multiply.accumulate subtract.accumulate maximum.accumulate
        """)
    ),
    "np.trace(x, out=np.zeros_like(t, shape=()))",
    "np.einsum('ij,ij->j', x, x, out=np.zeros_like(t))",
    "np.max(x, 0, initial=70000, out=np.zeros_like(t))",
    "x.sum(0, out=np.zeros_like(t))",
]


@pytest.mark.parametrize(
    ("x", "wide"),
    [
        (np.float16([[60000, -60000], [60000, 50000]]), "f4"),
        (np.float32([[3e38, 1], [3e38, 2**-30]]), "f8"),
        (np.int8([[100, -100], [100, 100]]), "i4"),
        (np.uint8([[200, 3], [200, 4]]), "u4"),
        (np.int64([[2**62, -(2**62)], [2**62, 2**62]]), "f8"),
    ],
    ids=["f16", "f32", "i8", "u8", "i64"],
)
def test_a_reduction_works_in_the_dtype_of_out(x, wide):
    SYMBOLIC.check(INTO_OUT, x=x, t=np.zeros(2, wide))


def test_an_average_is_not_rounded_on_its_way_to_out():
    table = [f"np.{name}(x, 0, out=np.zeros_like(t))" for name in words("mean nanmean median")]
    table += ["np.round(x[0], 2, out=np.zeros_like(t))", "np.mean(x, 0, 'f8', np.zeros_like(t))"]
    SYMBOLIC.check(table, x=np.float32([[1, 2.675], [2**-30, 1]]), t=np.zeros(2))
    table = [f"np.{name}(x, 0, out=np.zeros_like(t))" for name in words("var std nanvar nanstd")]
    SYMBOLIC.check(table, ulps=1, x=np.float32([[1], [-1], [0]]), t=np.zeros(1))


def test_a_method_of_a_tensor_works_in_the_dtype_of_out():
    total = pt.asarray(np.float16([[60000], [60000]])).sum(0, out=pt.zeros(1, np.float32))
    assert total.tolist() == [120000]
    EAGER.check("x.mean(0, 'u1')", x=np.uint8([[200], [200]]))


def test_a_dtype_is_that_of_the_sum():
    SYMBOLIC.check(["np.mean(x, 0, 'u1')", "np.mean(x, 0, 'i4')"], x=np.uint8([[200], [201]]))
    SYMBOLIC.check("np.var(x, dtype='f4')", ulps=1, x=np.array([2.0**24 - 1.5, 2.0**24 + 1.5]))


AT = [
    written("x", f"np.{name}.at(t, {operands})")
    for name in words("add subtract")
    for operands in ("i, y", "0, y[0]", "i, 3", "i, 2**-11 + 2**-30", "i[:0], y[:0]")
]


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.array([50.0, 2]), np.uint8([3, 4, 5])),
        (np.array([50, 2]), np.int8([-128, -128, 5])),
        (np.array([50, 2]), np.array([True, True, False])),
        (np.uint8([50, 2]), np.array([-7, 20, 30])),
        (np.int32([50, 2]), np.array([0.6, 1.6, -0.5])),
        (np.float32([1e8, 2]), np.array([1 - 1e8, 1, 1e-9])),
        (np.float16([-60000, 1]), np.array([70000, 1, 1])),
        (np.uint64([2**60 + 1, 9]), np.array([1, 1, 1])),
        (np.array([False, True]), np.array([2, -1, 0])),
    ],
    ids=lambda x: x.dtype.name,
)
def test_each_update_of_at_is_made_in_the_common_dtype(x, y):
    SYMBOLIC.check(AT, x=x, y=y, i=np.array([0, 1, 0]))


def test_at_of_mixed_dtypes_and_of_other_ufuncs_compiles():
    table = [written("x", f"np.{name}.at(t, (slice(None), i), y)") for name in ("add", "maximum")]
    y = values("f64", 3, 5) / 3
    COMPILED.check(table, x=values("f32", 3, 4), y=y, i=np.array([3, 0, -1, 1, 0]))


def test_at_takes_no_sort_where_the_dtypes_allow():
    for amount in (1, 0.5, np.uint8(3)):
        op = pt.op("f32[n], i64[k]")(
            lambda x, i, amount=amount: (np.add.at(t := x.copy(), i, amount), t)[1]
        )
        assert "opkiln.sort" not in op.ir()


def test_a_mask_with_no_out_broadcasts():
    SYMBOLIC.check("np.add(x[0], 1, where=x > -99, out=None)", x=values("f32", 2, 3))


def test_half_floats_are_not_rounded_between_stages():
    table = ["np.einsum('ij,i->i', a, b)", "np.einsum('i,i,i->', c, c, b / 50)", "np.rad2deg(b)"]
    SYMBOLIC.check(table, a=np.float16([[4e4, 4e4]]), b=np.float16([0.5]), c=np.float16([300]))
    table = rows("np.linalg.norm(x); np.linalg.norm(x, 2); np.linalg.norm(x[None], 'fro', None, 1)")
    SYMBOLIC.check(table, ulps=1, x=np.full(100_000, 1e-4, np.float16))


@pytest.mark.parametrize("dtype", ["f2", "f4", "c8"])
def test_the_weights_of_a_histogram_add_up_in_f64(dtype):
    weights = np.array([2048 if dtype == "f2" else 2**24, *[1] * 5000], dtype)
    SYMBOLIC.check("np.histogram(x, 1, weights=w)", x=np.zeros(5001), w=weights)


def test_the_bins_of_a_histogram_compare_as_in_numpy():
    table = rows("np.histogram(x, 2, (0, 2**53)); np.histogram(x.astype('u8'), [0, 5, 2**53])")
    SYMBOLIC.check([*table, "np.histogram(x[1:])"], x=np.array([1, 2**53, 2**53 + 1]))
    x = np.linspace(0, 0.7, 11, dtype=np.float32)
    table = rows("np.histogram(x, 10, (0, x.max())); np.histogram(x, [0, 0.3, np.nan])")
    SYMBOLIC.check([*table, "np.histogram(x > 0.2, 2)"], x=x)


def test_mixed_signs():
    u, s = np.uint64([2**60, 2**60 + 1, 2**64 - 1, 0]), np.array([-1, 2**60 + 1, 7])
    table = rows("""
        np.isin(u, s); np.isin(s, u); np.isin(u, [2**60]); np.isin(u, s.astype('i1'), invert=True)
        np.isin(s, u * 1.0); np.searchsorted(u[:3], 2**60 + 1); np.digitize(u, [2**60 + 1])
    """)
    SYMBOLIC.check(table, u=u, s=s)


@pytest.mark.parametrize(
    "edges", [[1, 3, np.nan], [np.nan, 3, 1], [np.nan], [np.nan, np.nan], [2, 2], [1, 3, 2], []]
)
def test_digitize_counts_nan_as_the_greatest(edges):
    x = np.array([0.5, 2, 3, np.inf, np.nan])
    SYMBOLIC.check(["np.digitize(x, e)", "np.digitize(x, e, True)"], x=x, e=np.array(edges, float))


@pytest.mark.parametrize(
    "x", [np.array([2, np.inf, 3]), np.array([2**53 + 1, 5, 2**60 + 1]), np.array([True, False])]
)
def test_a_quantile_at_an_integer_is_an_element(x):
    table = rows(
        "np.quantile(x, 1); np.quantile(x, [0, 1]); np.quantile(x, k); np.quantile(x, 1.0)"
    )
    SYMBOLIC.check(table, x=x, k=1)


def test_the_spacing_of_a_trapezoid_broadcasts_against_its_heights():
    table = rows("""
        np.trapezoid(y, dx=d[:, None], axis=0); np.trapezoid(y, dx=d, axis=0)
        np.trapezoid(y, dx=[1, 2]); np.trapezoid(y, y[None] * 2, axis=-2); np.trapezoid(y[0], y)
    """)
    SYMBOLIC.check(table, y=values("f64", 4, 3), d=np.array([1.0, 2, 3]))


def test_booleans_give_the_floats_that_numpy_gives():
    SYMBOLIC.check(["np.round(x)", "np.angle(x)"], x=np.array([True, False]))


def test_a_complex_infinity_is_close_to_itself():
    SYMBOLIC.check("np.isclose(z, z)", z=np.array([complex(np.inf, 0), 1j]))


def test_the_covariance_of_one_variable_never_keeps_its_axes():
    with pytest.raises(ValueError, match="one variable"):
        SYMBOLIC.run(np.cov, np.ones((1, 3)), signature="f64[n, m]")


@pytest.mark.parametrize("way", [EAGER, SYMBOLIC], ids=str)
def test_arange_converts_its_first_two_elements(way):
    table = [f"xp.arange(k, k + {n}, dtype='{d}')" for n in (0, 1, 4) for d in words("u1 f2 f4")]
    for k in (-1, 254, 255, 300, 2049):
        way.check([*table, "xp.arange(k, k - 3, -1, dtype='u8')"], k=k)
    way.check(["xp.arange(k, k + 5, dtype='f4')", "xp.arange(k - 1, k, dtype='i2')"], k=2**24 + 1)
    table = ["xp.arange(1000, 1000.01, 0.001, dtype='f4')", "xp.arange(300.0, 302, dtype='u1')"]
    way.check(table, k=0)


def test_arange_never_wraps_unless_it_is_given_a_dtype():
    with pytest.raises(OverflowError, match="out of bounds for int64"):
        pt.arange(2**63 - 3, 2**63 + 3)


CONVOLUTIONS = [
    f"np.{name}({pair}, '{mode}')"
    for name in ("convolve", "correlate")
    for mode in ("full", "same", "valid")
    for pair in ("x, w", "[1, 2, 4, 8], x", "x, [1, 2, 4, 8]")
]


@pytest.mark.parametrize(("n", "m"), [(1, 1), (2, 7), (7, 2), (3, 6), (5, 5), (0, 3)])
def test_a_convolution_of_any_lengths(n, m):
    x, w = values("c64", n), values("f32", m, seed=1)
    SYMBOLIC.check(CONVOLUTIONS, zero_signs=False, signature="c64[n], f32[m]", x=x, w=w)


def test_a_convolution_of_half_floats_is_rounded_once():
    SYMBOLIC.check(
        "np.convolve(x, w, 'valid')", x=np.float16([300, 300]), w=np.float16([300, -299])
    )


@pytest.mark.parametrize("signature", ["f64[3], f64[n]", "f64[m], f64[n]", "f64[m], f64[2000000]"])
def test_a_convolution_is_linear_in_its_longer_operand(signature):
    """The other way round, the interpreter would need room for 4e12 terms."""
    taps, x = np.array([0.25, 0.5, 0.25]), np.ones(2_000_000)
    (got,) = SYMBOLIC.run(lambda a, v: np.convolve(a, v, "same"), taps, x, signature=signature)
    assert got[:2].tolist() == [0.75, 1]


def test_one_kernel_convolves_in_either_order():
    op = pt.op("f32[n], f32[m]")(lambda x, w: np.correlate(x, w, "same"))
    for n, m in (4, 21), (21, 4), (1, 1):
        x, w = values("f32", n), values("f32", m, seed=1)
        np.testing.assert_array_equal(op(x, w), np.correlate(x, w, "same"))


@pytest.mark.parametrize("taps", ["3", "m"])
@pytest.mark.parametrize("mode_name", ["full", "same", "valid"])
def test_a_chain_of_convolutions(mode_name, taps):
    def smooth(x, w):
        for _ in range(12):
            x = np.convolve(x, w, mode_name)
        return x

    w = np.array([1.0, 2, 1])
    for x in values("f64", 40), values("f64", 2):
        (got,) = SYMBOLIC.run(smooth, x, w, signature=f"f64[n], f64[{taps}]")
        np.testing.assert_array_equal(got, smooth(x, w))


def test_a_total_starts_from_its_initial_value():
    table = ["np.prod(x, initial=1e-300)", "np.prod(x, 1, None, None, True, 0)"]
    SYMBOLIC.check([*table, "np.prod(x[:0], 0, initial=3)"], x=np.array([[2.0**600, 2.0**600]]))
    SYMBOLIC.check("np.sum(x, initial=-60000)", x=np.float16([60000, 60000]))


def test_arange_counts_in_the_precision_of_its_scalars():
    EAGER.check("xp.arange(np.float32(0), np.float32(0.3), np.float32(0.1))", k=0)


def test_the_square_of_booleans():
    for way in EAGER, SYMBOLIC:
        way.check(["x ** 2", "x[0] ** 2", "x ** 3", "xp.pow(x, 2)"], x=np.array([True, False]))


def test_bounds_that_are_known_only_at_run_time():
    table = ["np.clip(x, 0, 2**k)", "np.clip(x, -(1 << k), 9)", "np.arange(x.sum())"]
    table += ["np.linspace(0, y[0], 3)", "np.linspace(0, y[1], 3)"]
    SYMBOLIC.check(table, x=np.uint8([1, 200]), y=np.array([np.nan, np.inf]), k=8)
