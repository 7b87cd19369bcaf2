"""Where NumPy gives a scalar, ours is one: `+=` rebinds and promotes, and it is a basic index."""

import copy
import pickle

import numpy as np
import pytest
from modes import assert_same, values
from statements import INTERPRETED, check, rows

import opkiln.pytensor as pt

#: `x` is a matrix, `v` a vector, `i` holds indices, `s` is a scalar and `a` a 0-d array.
ZERO_D = rows("""
    x[0, 1]; x[0][1]; x[0, 1, ...]; x[i[0], i[1]]; x[i[0], i[1], ...]; v[xp.asarray(1)]; a[()]
    v[xp.asarray(1), ...]; s[()]; s[...]; a[...]; next(iter(xp.ones(1))); a + 1; a * a; -a
    a > 1; x.sum(); x.max(); x.mean(); x.std(); x.argmax(); x.any(); x.trace(); v @ v; v.dot(v)
    s.copy(); a.copy(); s.astype('f4'); a.astype('f4'); s.reshape(()); a.reshape(()); s.T; a.T
    v[:1].reshape(()); v[:1].squeeze(); s.squeeze(); s.real; a.real; (s * 1j).imag; s.conj()
    a.clip(0, 1); a.round(); v.take(1); xp.sort(v).searchsorted(s); xp.asarray(s); xp.asarray(2.0)
    xp.asarray(np.float32(2)); xp.zeros(()); xp.zeros_like(s); xp.full((), s); xp.full_like(s, 2)
    xp.where(s > 0, s, 1); xp.flip(a); xp.floor(xp.asarray(2)); xp.conj(a); xp.clip(a); xp.exp(a)
    xp.vecdot(v, v); xp.tensordot(v, v, 1); xp.take(v, 1); xp.roll(s, 1); xp.tile(s, ())
    xp.unstack(xp.ones(1))[0]; xp.expand_dims(s, ()); xp.moveaxis(s, (), ()); xp.sum(a)
    xp.count_nonzero(x); xp.broadcast_arrays(s, s)[0]; xp.unique_inverse(s)[1]; +a; abs(a)
    xp.pad(s, 1)
""")
FROM_NUMPY = rows("""
    np.copy(s); np.array(s); np.asarray(s); np.asanyarray(a); np.ones_like(s); np.cov(v)
    np.select([s > 0], [s]); np.isin(s, v); np.median(v); np.quantile(v, 0.5); np.nanmax(v)
    np.linalg.norm(v); np.linalg.norm(x, 1); np.einsum('i,i', v, v); np.einsum('', a); np.sinc(a)
    np.fmax(a, a); np.heaviside(a, a); np.modf(a)[0]; np.fmax.reduce(v); np.logaddexp.reduce(v)
    np.interp(s, v, v); np.nan_to_num(a); np.digitize(s, [1, 2]); np.vdot(v, v); np.inner(v, v)
    np.corrcoef(v); np.average(v, weights=v * v + 1); np.trapezoid(v); np.polyval([1, 2], a)
    np.unravel_index(i[0], (9,))[0]; np.add(s, 1, out=a); np.sum(v, out=a); np.ptp(v); np.kron(a, a)
    np.add.outer(a, a); np.round(a, 1); np.isclose(a, a); np.squeeze(s); np.transpose(a)
""")


def inputs():
    return {"x": values("f64", 3, 4), "v": values("f64", 5), "i": np.array([2, 1, 0], np.uint8)}


def two_names(expression):
    start = "x, v = x.copy(), v.copy(); s = v.max(); a = xp.asarray(3.0)"
    return f"{start}; p = q = {expression}; p *= False; r = p, q, s, a, x, v"


def test_what_is_a_scalar(mode):
    way = INTERPRETED.get(mode.name, mode)
    check(way, [two_names(e) for e in ZERO_D], ulps=4, **inputs())


@pytest.mark.parametrize("way", INTERPRETED.values(), ids=str)
def test_what_numpys_functions_give(way):
    check(way, [two_names(e) for e in FROM_NUMPY], ulps=8, **inputs())


def test_updates_promote_and_rebind(mode):
    table = rows(
        """
        low = high = x.mean(); low -= x.std(); high += x.std(); r = low, high
        t = i.max(); t += x[0, 0]; r = t
        t = i.max(); t += i.astype('u2').max() * 150; r = t
        t = i[0]; t /= 4; r = t
        t = v[0] > 0; t += 1; r = t
        t = v.sum(); t += x; r = t
        y = v.copy(); t = y[0]; y[0] = 7; t += 1; r = y, t
        y = v.copy(); y[0], y[1] = y[1], y[0]; y[2] += y[0]; r = y
        s = v.sum(); u = s.reshape(1); u += 1; w = s[None]; w[0] = 4; r = s, u, w
        s = v.sum(); u = s.ravel(); u *= 2; w = xp.asarray(s); w -= 1; r = s, u, w
    """,
        "\n",
    )
    check(mode, table, ulps=4, **inputs())


def test_a_scalar_is_a_basic_index(mode):
    table = rows(
        """
        y = x.copy(); row = y[v.argmax() % 3]; row *= 0; r = y
        y = x.copy(); y[i[0]][i[1]] += 1; y[i[1]][i[1] + 2] -= 5; r = y
        y = x.copy(); column = y[:, i[0]]; y += 1; r = column
        y = x.copy(); k = i[1]; row = y[k]; k += 1; row[1:] = 9; y[k] += row; r = y, row
        y = x.copy(); y[i[0], ::-1][1:3] = v[:2]; y[i[1], i[0], ...][...] = 8; r = y
        y = x.copy(); y[-1 - i[1].astype('i1'), None][0, 1] = 6; r = y
        y = x.copy(); row = y[xp.asarray(i[0])]; row += 1; r = y, row
        y = x.copy(); row = y.take(i[0], 0); row += 1; r = y, row
        y = x.copy(); y[i[1] : i[0] + 1] += 1; r = y
        r = x[i[0] + 1]
    """,
        "\n",
    )
    check(mode, table, **inputs())


def test_a_scalar_repeats_a_list():
    count = pt.asarray([1, 1]).sum()
    assert [0, 1] * count == count * [0, 1] == [0, 1, 0, 1]


def test_an_update_by_a_scalar_index_is_one_write():
    def bump(x, i):
        y = x.copy()
        y[i[0]] += 1
        y[i[1] : i[2]] *= 2
        return y

    text = pt.op("f64[n, m], u8[3]")(bump).ir()
    assert (text.count("opkiln.scatter"), text.count("opkiln.insert")) == (1, 1)


def test_an_eager_scalar_can_still_be_assigned_to():
    x = pt.asarray([1.0, 2.0])
    s = x.sum()
    s[...] = 5
    s[...] += 1
    s[None] = s * 2
    assert (type(s), float(s)) == (pt.Tensor, 12)
    assert pt.op("f64[n]")(lambda x: x.max())(x, out=s) is s
    assert float(s) == 2
    np.copyto(s, 7)
    assert float(s) == 7
    np.sum(x, out=s)
    assert float(s) == 3
    np.dot(x, x, s)
    assert float(s) == 5


def test_numpy_takes_no_view_of_an_eager_scalar():
    s = pt.ones(2).sum()
    for view in np.ravel(s), np.atleast_1d(s), np.transpose(s):
        view += 1
    assert float(s) == 2


@pytest.mark.parametrize(
    "again", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_keep_their_kind(again):
    for x, wanted in (pt.ones(2).sum(), 2), (pt.asarray(2.0), 3):
        first = second = again(x)
        second += 1
        assert float(first) == wanted


def test_the_native_operators_give_scalars():
    a = pt.asarray(2.0)
    for _ in range(2):  # The first finds the kernel.
        first = second = a + a
        second += 1
        assert (float(first), float(second)) == (4, 5)


def offsets(total, item):
    before = total
    total += item
    item *= 0
    return total, before


def test_the_state_of_a_loop(mode):
    def function(x):
        starts = x[0] * 0, 0, np.int64(0), mode.xp.zeros((), pt.int64)
        return (*(pt.scan(offsets, start, x)[1] for start in starts), x)

    x = np.array([2, 3, 5])
    before = np.array([0, 2, 5])
    assert_same(mode.run(function, x), (before, before, before, before + x, x))


def test_a_promoted_state_is_cast_back(mode):
    def step(i, total, x):
        total += x[i]
        return total

    def function(x, start):
        first = start.max()
        counted = pt.fori_loop(0, x.shape[0], lambda i, total: step(i, total, x), first)
        return counted, pt.while_loop(lambda t: t < 9, lambda t: step(1, t, x), first)

    x = np.array([0.1, 0.7, 2.0**-30])
    total = stepped = np.float32(1)
    for item in x:
        total = np.float32(total + item)
    while stepped < 9:
        stepped = np.float32(stepped + x[1])
    assert_same(mode.run(function, x, np.float32([1])), (total, stepped))
    with pytest.raises(TypeError, match="changes dtype from i64 to f64"):
        mode.run(function, x, np.array([1]))


scale = pt.op("f64[n], f32")(lambda x, k: x * k)
repeat = pt.op("f64[n], u8")(lambda x, k: pt.repeat(x, k))
either = pt.op("f64[n], f64", "f64[n], f64[]")(lambda x, k: x * hasattr(k, "dtype"))


def test_an_op_takes_a_scalar_as_a_number(mode):
    def function(x, i):
        return scale(x, x.max()), scale(x, i[0]), repeat(x, i[0]), either(x, x.max())

    x = np.array([1, 0.1 + 1])
    wanted = x * np.float32(x[1]), x * 2, x.repeat(2), x
    assert_same(mode.run(function, x, np.array([2])), wanted)
    with pytest.raises(OverflowError, match="256"):
        mode.run(function, x, np.array([256]))
    with pytest.raises(TypeError, match="k must be u8"):
        mode.run(function, x, np.array([2.0]))


def test_the_result_of_one_op_is_a_number_for_the_next():
    x = np.array([1.0, 2.0])
    total = pt.op("f64[n]")(lambda x: x.sum())(x)
    assert type(total) is np.ndarray
    assert scale(x, total).tolist() == [3, 6]
