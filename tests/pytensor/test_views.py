"""Views and copies are NumPy's: a write is made or refused, and a view is never stale."""

import copy
import operator

import numpy as np
import pytest
from modes import NUMPY, assert_same, outcome, reference, values
from statements import INTERPRETED, check, function_of, rows
from test_numpy_functions import EXACT, METHODS, ROUNDED
from test_numpy_functions import inputs as numpy_inputs

import opkiln.pytensor as pt

#: Each is a matrix in some layout, made from the 4 by 6 matrix `y`.
SOURCES = rows("""
    y; y.T; y[1:]; y[:, 1:5]; y[::2]; y[::-1]; y[::-1, ::-1]; y[:, ::2]; y[:, 2:3]; y[1:2, ::3]
    y.reshape(2, 2, -1)[:, 0]; y.reshape(3, -1).T; y[i[0], None]
""")
#: Of the matrix `m`.
DERIVED = rows("""
    m[:]; m[...]; m[1:, None]; m[0]; m[:, 0]; m[[0]]; m[m > 0]; m[i[1]]; m[:, i[1]]; m.T; m.mT
    m.reshape(-1); m.reshape(-1, 2); m.reshape(m.shape[::-1]); m[:, None].reshape(m.shape)
    m.ravel(); m[0].ravel(); m[:, 0].ravel(); m[:, 0].reshape(-1); m.flatten(); m.copy(); +m
    m.astype(m.dtype); m.astype(m.dtype, copy=False); m.astype('c16', copy=False); m.conj()
    m.real; m.imag; m.imag.T[0]; m.real.reshape(-1); m.real.ravel(); m.diagonal(); m.diagonal(1)
    m.swapaxes(0, 1); m.transpose(); m[None].squeeze(0); m.clip(); m.repeat(1, 0); m.take(0, 0)
    xp.asarray(m); xp.asarray(m, copy=True); xp.asarray(m, m.dtype); xp.flip(m); xp.real(m)
    xp.imag(m); xp.conj(m); xp.expand_dims(m, 1); xp.moveaxis(m, 0, 1); xp.reshape(m, -1, copy=True)
    xp.reshape(m, -1, copy=False); xp.broadcast_to(m, (2, *m.shape)); xp.broadcast_arrays(m, m)[0]
    xp.broadcast_to(m, (2, *m.shape)).reshape(-1); xp.unstack(m[None])[0]; xp.concat([m])
    xp.stack([m]); xp.tile(m, 1); xp.roll(m, 0); xp.roll(m, 0, 0); xp.pad(m, 0); xp.diff(m, 0)
    xp.triu(m, -9); xp.where(True, m, m); xp.sum(m, ()); xp.max(m, ()); xp.meshgrid(m[0])[0]
""")
FROM_NUMPY = rows("""
    np.ascontiguousarray(m); np.ascontiguousarray(m[:, 0]); np.ascontiguousarray(m, 'c16')
    np.array(m); np.array(m, copy=None); np.asanyarray(m); np.copy(m); np.ravel(m); np.rot90(m)
    np.rot90(m, 0); np.fliplr(m); np.flipud(m); np.atleast_2d(m); np.atleast_3d(m); np.diag(m)
    np.diag(m[0]); np.split(m, [1])[0]; np.array_split(m, 2, 1)[0]; np.hsplit(m, [1])[0]
    np.lib.stride_tricks.sliding_window_view(m, 1, 1); np.einsum('ij->ji', m); np.einsum('ij', m)
    np.einsum('ii->i', m[:1, :1]); np.linalg.matrix_power(m[:1, :1], 1); np.nan_to_num(m.real)
    np.append(m, []); np.vstack([m]); np.squeeze(m[None], 0); np.take(m, i[1], 0); np.real(m)
    np.histogram(m, m[0, :1])[1]
""")
#: New tensors, whose layout decides whether `ravel` is a view.
COMPUTED = rows("""
    y + 1; y.T + 1; y.T * y.T; y.T - y.T.copy(); y[0] * y[:, :1]; y.T + y[:, 0]; y[::-1, ::2] * 2
    y.T.astype('f4'); y.T.copy(); xp.zeros_like(y.T); xp.where(y.T > 0, y.T, 1); xp.sort(y, 0)
    xp.argsort(y, 0); xp.clip(y.T, 0, 1); xp.asarray(y.T, copy=True); +y.T; xp.stack([y, y], 1)
    y.cumsum(0); y.reshape(2, 2, -1).sum(1); y @ y.T.copy(); y[i]; xp.full(y.shape, y[0])
""")


def inputs(dtype="f64"):
    return {"x": values(dtype, 4, 6), "i": np.array([1, 0])}


def both_ways(source, derived):
    """A write to each of the two, with both looked at afterwards."""
    start = f"y = x.copy(); m = {source}; d = {derived}"
    return [f"{start}; d[...] = 77; r = y, d", f"{start}; y += 100; r = y, d"]


def agrees_or_cannot_tell(way, programs, **inputs):
    """How many were refused."""
    refused = 0
    for program in programs:
        got = outcome(way.run, function_of([program], inputs, pt), *inputs.values())
        if isinstance(got, TypeError | ValueError) and "a view or a copy" in str(got):
            refused += 1
        else:
            wanted = reference(function_of([program], inputs, NUMPY), inputs)
            assert_same(got, wanted, program, zero_signs=False)
    return refused


def table(derived, count):
    """Each of `derived` on `y` itself, and on `count` of the other sources."""
    others = SOURCES[1:]
    pairs = [(s, d) for n, d in enumerate(derived) for s in ["y", *(others * 9)[n : n + count]]]
    return [program for pair in pairs for program in both_ways(*pair)]


@pytest.fixture
def count(request):
    return len(SOURCES) - 1 if request.config.getoption("--exhaustive") else 2


@pytest.mark.parametrize("dtype", ["f64", "c64"])
def test_each_way_to_alias(mode, dtype, count):
    programs = table(DERIVED, count)
    if mode.name == "symbolic":
        assert agrees_or_cannot_tell(INTERPRETED[mode.name], programs, **inputs(dtype)) < 60
    else:
        check(INTERPRETED.get(mode.name, mode), programs, **inputs(dtype))


def test_numpys_ways_to_alias(count):
    check(INTERPRETED["static"], table(FROM_NUMPY, count), **inputs())


@pytest.mark.parametrize("flat", ["m.ravel()", "m.reshape(-1)", "m.T.reshape(-1)"])
def test_the_layout_of_a_result(mode, flat):
    programs = [f"y = x.copy(); m = {e}; d = {flat}; d[1] = 77; r = m, d" for e in COMPUTED]
    check(INTERPRETED.get(mode.name, mode), programs, **inputs())


@pytest.mark.parametrize("transposed", [False, True])
def test_no_numpy_function_misjudges_its_layout(transposed):
    """Nor whether its result is a scalar, or shares memory with an operand."""
    start = "x, y = x.T.copy().T, y.T.copy().T" if transposed else "x, y = x.copy(), y.copy()"
    start += "; v, w, i = v.copy(), w.copy(), i.copy()"
    given = numpy_inputs("f64")
    for expression in EXACT + METHODS + ROUNDED:
        last = f"{start}; m = {expression}; m = m[-1] if isinstance(m, tuple | list) else m"
        plain = outcome(function_of([f"{last}; r = m"], given, NUMPY), *given.values())
        if isinstance(plain, tuple) and isinstance(plain[0], np.ndarray | np.generic):
            write = "d = m.ravel() if m.ndim else m; d *= False; r = m == 0, x, y, v, w, i"
            agrees_or_cannot_tell(INTERPRETED["static"], [f"{last}; {write}"], **given)


def test_writes_through_views(mode):
    programs = rows(
        """
        y = x * 2; y[1:][0] = 1; y.T[2][::-2] += 5; r = y
        y = x * 2; v = y[1:]; v += 1; y[:-1] = v; r = y, v
        y = x * 2; a, b = y[::-1, 1:], y.T[2:]; a[1] = b[0, 0]; b *= a[1, 1]; r = y, a, b
        y = x * 2; flat = y.reshape(-1); flat[5:9] = 0; flat[[0, -1]] = 7; y[1] -= 1; r = y, flat
        y = x * 2; v = y[:, None, 1:][::2]; v[v > 0] = -1; v[:, :0] = 5; r = y
        y = x * 2; v = y[2:4, :2]; v.sort(0); v[0].fill(3); v @= v; r = y
        y = x * 2; d = y.diagonal(); y[0] = 5; first = d.sum(); y[1] = 6; r = first, d
        z = x + 1j; z.imag[1:] = x[:-1]; z.T.real[0] *= 2; part = z.real; z *= 1j; r = z, part
        z = x + 1j; z.real = 3; z[0].imag = x[1]; r = z
        y = x * 2; y.imag = 1; r = y
        y = x * 2; y.imag[0] = 1; r = y
    """,
        "\n",
    )
    check(mode, programs, **inputs())


def test_parts_are_written_exactly(mode):
    def joined(re, im):
        z = mode.xp.zeros(re.shape, pt.complex128)
        z.real, z.imag = re, im
        return z.real, z.imag

    numbers = np.array([0.0, -0.0, 1.5, -2, np.inf, -np.inf, np.nan])
    pair = tuple(x.copy() for x in np.meshgrid(numbers, numbers))
    assert_same(mode.run(joined, *pair), pair)


def test_views_and_loops(mode):
    def function(x):
        y = x * 2
        row = y[0]
        y += 1

        def step(k, state):
            state[k][1:] += row[1:]
            return state

        return pt.fori_loop(0, x.shape[0], step, y), row

    x = values("f64", 4, 6)
    wanted = x * 2 + 1
    wanted[:, 1:] += wanted[0, 1:].copy()
    assert_same(mode.run(function, x), (wanted, x[0] * 2 + 1))


def flat_write(x):
    y = x + 1
    y.ravel()[0] = 9
    return y


def packed_column(x):
    column = (x + 1)[:, 0]
    packed = np.ascontiguousarray(column)
    packed *= 2
    return packed - column


def doubled_column(x):
    column = x[:, 0].ravel()
    column *= 2
    return column


@pytest.mark.parametrize("function", [flat_write, packed_column, doubled_column])
def test_a_call_that_would_alias_otherwise_is_refused(function):
    op, x = pt.op("f64[n, m]")(function), values("f64", 4, 6)
    for fine in x, x[1:, :4], x[::-1, ::2], x[:0] if function is not flat_write else x:
        assert_same(op(fine), function(fine))
    for other in [np.asfortranarray(x), *[x[:1], x[:, :1].copy()] * (function is not flat_write)]:
        with pytest.raises(ValueError, match=r"on line \d+ gives a view or a copy"):
            op(other)


def test_a_reshape_that_no_write_can_show_is_not_checked():
    def function(x):
        flat = (x + 1).T.reshape(-1)
        flat[0] = 9
        return flat

    assert "view or a copy" not in pt.op("f64[n, m]")(function).ir()


UNKNOWN = rows("""
    y[:, i]; np.argwhere(y); np.sort(y.T); y.T.cumsum(0)
    np.roll(np.broadcast_to(y[0], y.shape), 1, 1)
""")


@pytest.mark.parametrize("source", UNKNOWN)
def test_a_layout_that_an_op_cannot_know(source):
    program = f"y = x.copy(); m = {source}; m.ravel()[1] = 7; r = m"
    with pytest.raises(TypeError, match="a view or a copy, which an op cannot tell"):
        INTERPRETED["static"].run(function_of([program], inputs(), pt), *inputs().values())


def test_squeeze_takes_symbolic_sizes_to_be_above_one():
    op = pt.op("f64[n, 1]")(lambda x: x.squeeze())
    assert (op(np.ones((3, 1))).shape, op(np.ones((0, 1))).shape) == ((3,), (0,))
    with pytest.raises(ValueError, match=r"squeeze: shape \(1, 1\) has a symbolic size of 1"):
        op(np.ones((1, 1)))


@pytest.mark.parametrize(
    "view",
    ["xp.asarray(t)", "np.broadcast_arrays(t, x[0])[0]", "xp.flip(t)[::-1]", "xp.real(t)[1:]"],
)
def test_a_view_of_a_changed_ndarray_is_refused(view):
    def run(rest):
        program = f"t = np.zeros(6); seen = {view}; {rest}"
        return INTERPRETED["static"].run(function_of([program], ["x"], pt), values("f64", 4, 6))

    for rest in "t[1] = 5; r = seen", "t[1] = 5; r = seen + 1; t[1] = 0":
        with pytest.raises(TypeError, match="an ndarray that has been written to since"):
            run(rest)
    assert not run("r = seen.copy(); t[1] = 5")[0].any()


@pytest.mark.parametrize("make", [pt.zeros, lambda shape: pt.broadcast_to(1.0, shape)])
def test_a_huge_eager_shape_is_too_big(make):
    with pytest.raises(ValueError, match=r"shape \(1099511627776, 1099511627776\) is too big"):
        make((2**40, 2**40))


def test_eager_copies_keep_the_memory_order():
    x = pt.asarray(values("f64", 4, 6)).T
    for kept in copy.copy(x), copy.deepcopy(x), x.astype("f4"), pt.exp(x):
        assert kept.numpy().flags.f_contiguous


NAMES = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"


@pytest.mark.parametrize("name", NAMES.split())
def test_an_ndarray_meets_a_tensor(name):
    dtype = "f8" if name == "truediv" else "i8"
    x, y = np.array([[9, 5], [7, 3]], dtype), np.array([[1, 2], [3, 2]], dtype)
    ordinary, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    result = ordinary(array := x.copy(), pt.asarray(y))
    assert type(result) is pt.Tensor
    assert_same((result, array), (ordinary(x, y), x))
    result = in_place(in_place(array, pt.asarray(y)), pt.asarray(y))
    assert_same((result, array), (ordinary(ordinary(x, y), y),) * 2)


def test_numpys_ufuncs_still_give_ndarrays():
    x, t = np.ones(2), pt.ones(2)
    for _ in range(2):
        assert {type(z) for z in (x < t, np.float32(2) * t, x[0] - t, divmod(x, t)[1])} == {
            pt.Tensor
        }
        results = np.add(x, t), np.less(x, t), np.add(t, t), np.add.outer(x, t), np.add(x, t, out=x)
        assert {type(z) for z in results} == {np.ndarray}
    assert np.multiply(x, 2, out=t) is t
    assert t.tolist() == [6, 6]
    with pytest.raises(TypeError, match="Cannot cast"):
        operator.iadd(np.zeros(2, int), t)
