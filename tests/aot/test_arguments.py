"""Arguments that are mapped, huge or impossible. `test_layouts.py` has the other layouts."""

import ctypes
import mmap
import os

import numpy as np
import pytest
from modes import assert_same, values
from numpy.testing import assert_array_equal
from strided import layouts

import opkiln.pytensor as pt

PERIOD = 1 << 21
MAP_FIXED = 0x10
ONE = np.float32([7])
MOST = 2**63 - 1

mirror = pt.op(*(f"{dtype}[n, m, k]" for dtype in ("bool", "f16", "c64", "c128")))(
    lambda x: x[::-1]
)
double = pt.op("f32[n, m]")(lambda x: x * 2)


@pytest.mark.parametrize("dtype", ["bool", "f16", "c64", "c128"])
def test_every_width_of_element_in_every_layout(dtype):
    """Complex numbers are the case where NumPy calls aligned what is not so to its whole size."""
    x = values(dtype, 3, 5, 37)
    half = np.zeros(x.nbytes + x.itemsize, np.uint8)[x.itemsize // 2 :][: x.nbytes]
    half = half.view(x.dtype).reshape(x.shape)
    half[...] = x
    for name, y in (layouts(x) | {"half aligned": half}).items():
        expected = y.astype(x.dtype)
        assert_same(mirror(y), expected[::-1], name)
        assert_same(pt.where(pt.asarray(True), pt.asarray(y), x), expected, name)
        if y.flags.writeable and name != "overlapping":
            assert mirror(y, out=y) is y
            assert_same(y.astype(x.dtype), expected[::-1], name)


@pytest.mark.parametrize(("offset", "order", "dtype"), [(0, "C", "f4"), (3, "F", ">f4")])
def test_memory_mapped_files(tmp_path, offset, order, dtype):
    def mapped(name, mode):
        return np.memmap(tmp_path / name, dtype, mode, offset, x.shape, order)

    x = values("f32", 301, 512)
    mapped("in", "w+")[...] = x
    source, out = mapped("in", "r"), mapped("out", "w+")
    assert type(double(source)) is np.ndarray
    assert_same(pt.asarray(source) * 2, x * 2)
    assert double(source, out=out) is out
    out.flush()
    assert_array_equal(mapped("out", "r"), x * 2)
    private = mapped("in", "c")
    assert_array_equal(double(private, out=private), x * 2)
    with pytest.raises(ValueError, match="out is read-only"):
        double(x, out=source)
    assert_array_equal(mapped("in", "r"), x)


def test_no_read_only_memory_is_written():
    x = np.ones((2, 2), np.float32)
    frozen = np.frombuffer(bytes(16), np.float32).reshape(2, 2)
    for out in frozen, frozen.T, pt.asarray(frozen), (frozen,), np.broadcast_to(x[0], (2, 2)):
        with pytest.raises(ValueError, match="out is read-only"):
            double(x, out=out)
    for key in ..., 0, [1], x > 0:
        with pytest.raises(ValueError, match="read-only"):
            pt.asarray(frozen)[key] = 1
    assert (frozen.sum(), x.sum()) == (0, 4)


def periodic(size):
    """Zero bytes that repeat every `PERIOD`, as one piece of memory is mapped again and again.

    The last two periods have memory of their own.
    """
    whole = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
    libc_mmap = ctypes.CDLL(None).mmap
    libc_mmap.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_int] * 3 + [ctypes.c_long]
    libc_mmap.restype = ctypes.c_size_t
    with open(os.memfd_create("period"), "wb") as file:
        file.truncate(PERIOD)
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE | MAP_FIXED
        for at in range(whole.ctypes.data, whole.ctypes.data + size - 2 * PERIOD, PERIOD):
            rights = mmap.PROT_READ | mmap.PROT_WRITE
            assert libc_mmap(at, PERIOD, rights, flags, file.fileno(), 0) == at
    return whole


@pytest.fixture(scope="module")
def big(request):
    """Beyond 2**31 bytes, or 2**32: a 1 at the start of each period, and 5, 0, 9 at the end."""
    x = periodic((2**32 if request.config.getoption("--exhaustive") else 2**31) + 2 * PERIOD)
    x[0] = x[-2 * PERIOD] = x[-PERIOD] = 1
    x[-3:] = 5, 0, 9
    return x


def eager_or_compiled(how, signature, function):
    def eager(x, *rest):
        return function(pt.asarray(x), *rest)

    return eager if how == "eager" else pt.op(signature)(function)


@pytest.mark.parametrize("how", ["eager", "compiled"])
def test_reading_more_than_2_to_the_31_elements(big, how):
    def read(x, mask, picks):
        rows = x.reshape(-1, PERIOD)
        return x.sum(), x.argmax(), pt.nonzero(mask)[0], x[picks], x[::-1][2], rows[:, -1].sum()

    n, picks = big.size, np.array([big.size - 1, -3, 2**31, 2**31 + 1])
    call = eager_or_compiled(how, "u8[n], bool[n], i64[m]", read)
    total, top, places, picked, third_last, last_column = call(big, big.view(bool), picks)
    assert (total, top, third_last, last_column) == (n // PERIOD + 14, n - 1, 5, 9)
    assert places.tolist() == [*range(0, n, PERIOD), n - 3, n - 1]
    assert picked.tolist() == [9, 5, 1, 0]


@pytest.mark.parametrize("how", ["eager", "compiled"])
def test_writing_more_than_2_to_the_31_elements(big, how):
    out = periodic(big.size)
    if how == "eager":
        pt.asarray(out)[...] = pt.asarray(big)
        pt.asarray(out)[[-2, 2**31 + 1]] = 3
        assert (out[-2], out[2**31 + 1]) == (3, 3)
        out[[-2, 2**31 + 1]] = 0
    else:
        pt.op("u8[n]")(lambda x: x * 3 - x - x)(big, out=out)
    assert_array_equal(out[:PERIOD], big[:PERIOD])
    assert_array_equal(out[-2 * PERIOD :], big[-2 * PERIOD :])


@pytest.mark.parametrize("how", ["eager", "compiled"])
def test_more_than_2_to_the_31_real_elements(big, how, request):
    """Results of that size, and a dense copy of an argument. It takes 9 GB."""
    if not request.config.getoption("--exhaustive"):
        pytest.skip("only with --exhaustive")
    x = big[-(2**31) - 2 * PERIOD :]
    ones, starts = x.size // PERIOD, np.arange(0, x.size, PERIOD)

    def run(function, x=x):
        return np.asarray(eager_or_compiled(how, "u8[n]", function)(x))

    sums = run(lambda x: pt.cumulative_sum(x, dtype=pt.uint8))
    assert_array_equal(sums[starts], np.arange(1, ones + 1).astype(np.uint8))
    assert sums[-1] == (ones + 14) % 256
    del sums
    assert np.array_equal(run(lambda x: x + 1, x[::-1])[::-1], x + 1)
    assert np.array_equal(run(lambda x: x.reshape(-1, 1024).T.copy())[0], x[::1024])
    joined = run(lambda x: pt.concat([x, x[-3:]]))
    assert (joined.size, joined[-4:].tolist()) == (x.size + 3, [9, 5, 0, 9])
    del joined
    kept = run(lambda x: x[x != 1])
    assert (kept.size, np.count_nonzero(kept), kept[-3:].tolist()) == (x.size - ones, 2, [5, 0, 9])
    del kept
    products = run(lambda x: x.reshape(-1, 1024) @ pt.ones((1024, 2), pt.uint8))
    assert (products.sum(), products[-1].tolist()) == (2 * (ones + 14), [14, 14])
    columns = run(lambda x: x.reshape(-1, 1024).sum(axis=0))
    assert columns[[0, 1, -3, -1]].tolist() == [ones, 0, 5, 9]


IMPOSSIBLE = {
    "expand": (lambda x, n: pt.expand(x, (n, n)).sum(), 2**32, ValueError, "too (big|large)"),
    "product": (lambda x, n: pt.zeros(n * n), 2**32 + 1, ValueError, "overflows|Maximum allowed"),
    "sum": (lambda x, n: pt.zeros(n + n + 2), MOST, ValueError, "overflows|Maximum allowed"),
    "bytes": (lambda x, n: pt.expand(x, (n, n)) * 1j, 2**30, ValueError, "too big"),
    "empty": (lambda x, n: pt.zeros((n, n, 0)), 2**32, ValueError, "too (big|large)"),
    "concat": (lambda x, n: pt.concat([pt.expand(x, (n,))] * 16), 2**60, ValueError, "overflows"),
    "result": (lambda x, n: pt.expand(x, (n, n)) + 1, 2**28, MemoryError, "allocate"),
    "scratch": (lambda x, n: pt.sort(pt.expand(x, (n,)))[0], 2**56, MemoryError, "allocate"),
}


@pytest.mark.parametrize("how", ["eager", "compiled"])
@pytest.mark.parametrize("case", IMPOSSIBLE)
def test_an_impossible_size_raises_and_the_next_call_works(case, how):
    function, n, error, message = IMPOSSIBLE[case]
    call = eager_or_compiled(how, "f32[1], i64", function)
    with pytest.raises(error, match=message):
        call(ONE, n)
    assert_same(call(ONE, 2), np.asarray(function(pt.asarray(ONE), 2)))
