"""IR text for tests: a short way to write it, and a function that uses every op."""

import re

import numpy as np

import opkiln.pytensor as pt


def func(arguments, *body, attributes='sym_name = "f", version = 1'):
    """A function whose first operation is on line 3, column 3.

    `T<...>` is short for a tensor type, `S<...>` for a size, and `@map` for `"opkiln.map"`.
    """
    lines = "".join(f"  {line}\n" for line in body)
    text = f"@func() ({{\n^bb0({arguments}):\n{lines}}}) {{{attributes}}} : () -> ()\n"
    text = re.sub(r"@(\w+)", r'"opkiln.\1"', text)
    return re.sub(r"\bS<", "#opkiln.size<", re.sub(r"\bT<", "!opkiln.tensor<", text))


def chain(type, *steps):
    """A function of `%x` in which each `(op, attributes, result type)` takes the one before."""
    lines, name, last = [], "%x", type
    for n, (op, attributes, gives) in enumerate(steps):
        lines.append(f"%{n} = @{op}({name}) {{{attributes}}} : (T<{last}>) -> T<{gives}>")
        name, last = f"%{n}", gives
    return func(f"%x: T<{type}>", *lines, f"@return({name}) : (T<{last}>) -> ()")


def constant(dense, type):
    return func(
        "",
        f"%0 = @constant() {{value = {dense}}} : () -> T<{type}>",
        f"@return(%0) : (T<{type}>) -> ()",
    )


def every_op_body(xp, x, rows, stop):
    y = xp.concat([x[1:stop:2], x[rows] * np.float32([1, -0.5, 1e-6])])
    y[1::2, 0] = 2
    y[rows % 2] = x[0]
    counted = xp.astype(xp.cumulative_sum(xp.arange(x.shape[0])) + x.shape[0], xp.float64)
    counted += xp.searchsorted(xp.sort(x[:, 0]), x[:, 1])
    return (y.T @ y).reshape(-1).argmax(), *xp.nonzero(x > 0), counted


@pt.op("f32[n, 3], i64[m], i32")
def every_op(x, rows, stop):
    return every_op_body(pt, x, rows, stop)


def _bits(dtype, *words):
    return np.array(words, f"u{np.dtype(dtype).itemsize}").view(dtype)


def _random(dtype, *shape):
    size = np.dtype(dtype).itemsize * int(np.prod(shape))
    return np.frombuffer(np.random.default_rng(size).bytes(size), dtype).reshape(shape)


_ELEMENTS = ("i1", "u1", "u2", "i4", "i8", "u8", "f2", "f4", "f8", "c8", "c16")
CONSTANTS = {
    "f32 edges": np.float32([0.0, -0.0, np.inf, -np.inf, 1e-45, 3.4028235e38, 1e-6, 0.1, 1e16]),
    "f64 edges": np.float64([-0.0, -np.inf, 5e-324, 1.7976931348623157e308, 1e-6, 0.1, 1e22]),
    "f32 NaNs": _bits("f4", 0x7FC00000, 0xFFC00000, 0x7F800001, 0x7FFFFFFF),
    "f64 NaNs": _bits("f8", 0x7FF8 << 48, 0xFFF8 << 48, (0x7FF << 52) + 1),
    "f32 that rounds twice": _bits("f4", 0x15AE43FD),
    "f16 edges": _bits("f2", 0x8000, 1, 0x7BFF, 0xFC00, 0x7C01, 0x2E66),
    "c64 edges": _bits("f4", 0x80000000, 0x7F800001, 0xFF800000, 1).view("c8"),
    "0-d c128": np.array(1e-6 - 2j),
    "0-d NaN": _bits("f4", 0x7F800001).reshape(()),
    "i64 ends": np.int64([-(2**63), 2**63 - 1]),
    "u64 ends": np.uint64([0, 2**64 - 1]),
    "0-d bool": np.array(True),
    "bools": _random("u1", 2, 3) > 127,
    "many bools": _random("u1", 13, 11) > 127,
    "many equal bools": np.ones(200, bool),
    "many equal floats": np.full((20, 10), 1.5, np.float32),
    "empty": np.zeros((2, 0, 3), np.int32),
    **{f"listed {d}": _random(d, 4, 8) for d in _ELEMENTS},
    **{f"big {d}": _random(d, 50, 41) for d in _ELEMENTS},
}
