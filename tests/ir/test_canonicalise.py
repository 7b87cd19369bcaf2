"""Each rewrite as IR text in and IR text out, beside the cases that it must leave alone."""

import pytest
from ir_samples import chain, constant, every_op, func

from opkiln.ir.builder import Builder
from opkiln.ir.canonicalise import canonicalise
from opkiln.ir.dtypes import F32
from opkiln.ir.parser import parse_ir
from opkiln.ir.printer import print_ir
from opkiln.ir.types import TensorType


def canonical(text):
    return print_ir(map(canonicalise, parse_ir(text)), locations=False)


def printed(text):
    return print_ir(parse_ir(text), locations=False)


def two_constants(left, right, fn):
    return func(
        "",
        f"%a = @constant() {{value = dense<{left}> : tensor<f32>}} : () -> T<f32[]>",
        f"%b = @constant() {{value = dense<{right}> : tensor<f32>}} : () -> T<f32[]>",
        f'%c = @map(%a, %b) {{fn = "{fn}"}} : (T<f32[]>, T<f32[]>) -> T<f32[]>',
        "@return(%c) : (T<f32[]>) -> ()",
    )


X = "%x: T<f32[n]>"
RETURN_X = "@return(%x) : (T<f32[n]>) -> ()"
NEGATE = '@map(%x) {fn = "negative"} : (T<f32[n]>) -> T<f32[n]>'
RETURN_TWO = "@return({}) : (T<f32[n]>, T<f32[n]>) -> ()"
REVERSE = ("slice", "axis = 0, step = -1", "f32[n]")

REWRITTEN = {
    "a slice that covers its axis": (
        chain("f32[4, 3, 2]", ("slice", "axis = 0, stop = 10", "f32[4, 3, 2]")),
        chain("f32[4, 3, 2]"),
    ),
    "a whole symbolic axis": (chain("f32[n]", ("slice", "axis = 0", "f32[n]")), chain("f32[n]")),
    "two reversals": (chain("f32[n]", REVERSE, REVERSE), chain("f32[n]")),
    "negative bounds": (
        chain("f32[2, 72]", ("slice", "axis = -1, start = 20, stop = -20", "f32[2, 32]")),
        chain("f32[2, 72]", ("slice", "axis = 1, start = 20, size = 32", "f32[2, 32]")),
    ),
    "slices of one axis, across a slice of another": (
        chain(
            "f32[20, 5]",
            ("slice", "axis = 0, start = 2, step = 2", "f32[9, 5]"),
            ("slice", "axis = 1, start = 1", "f32[9, 4]"),
            ("slice", "axis = 0, start = 1, step = 3", "f32[3, 4]"),
        ),
        chain(
            "f32[20, 5]",
            ("slice", "axis = 0, start = 4, step = 6, size = 3", "f32[3, 5]"),
            ("slice", "axis = 1, start = 1, size = 4", "f32[3, 4]"),
        ),
    ),
    "an empty slice": (
        chain("f32[9]", ("slice", "axis = 0, start = 5, step = 2, size = 0", "f32[0]")),
        chain("f32[9]", ("slice", "axis = 0, size = 0", "f32[0]")),
    ),
    "two permutes": (
        chain(
            "f32[a, b, c]",
            ("permute", "axes = [1, 0, 2]", "f32[b, a, c]"),
            ("permute", "axes = [0, 2, 1]", "f32[b, c, a]"),
        ),
        chain("f32[a, b, c]", ("permute", "axes = [1, 2, 0]", "f32[b, c, a]")),
    ),
    "a reshape and back": (
        chain(
            "f32[n, 6]",
            ("reshape", "shape = [-1]", "f32[6 * n]"),
            ("reshape", "shape = [S<n>, 6]", "f32[n, 6]"),
        ),
        chain("f32[n, 6]"),
    ),
    "identities": (
        chain(
            "f32[n, 2]",
            ("permute", "axes = [0, 1]", "f32[n, 2]"),
            ("expand", "shape = [-1, 2]", "f32[n, 2]"),
            ("cast", "dtype = #opkiln.dtype<f32>", "f32[n, 2]"),
            ("concat", "axis = 0", "f32[n, 2]"),
        ),
        chain("f32[n, 2]"),
    ),
    "constants": (two_constants(1.5, 2.0, "add"), constant("dense<3.5> : tensor<f32>", "f32[]")),
    "a known size": (
        func("", "%0 = @size() {value = 7} : () -> T<i64[]>", "@return(%0) : (T<i64[]>) -> ()"),
        constant("dense<7> : tensor<i64>", "i64[]"),
    ),
    "a repeated op": (
        func(X, f"%a = {NEGATE}", f"%b = {NEGATE}", RETURN_TWO.format("%a, %b")),
        func(X, f"%a = {NEGATE}", RETURN_TWO.format("%a, %a")),
    ),
    "a repeated nonzero, and its size": (
        func(
            "%x: T<bool[n]>",
            "%a = @nonzero(%x) {symbol = S<p>} : (T<bool[n]>) -> T<i64[p]>",
            "%b = @nonzero(%x) {symbol = S<q>} : (T<bool[n]>) -> T<i64[q]>",
            "%c = @iota() {size = S<q>} : () -> T<i64[q]>",
            "@return(%c) : (T<i64[q]>) -> ()",
        ),
        func(
            "%x: T<bool[n]>",
            "%a = @nonzero(%x) {symbol = S<p>} : (T<bool[n]>) -> T<i64[p]>",
            "%c = @iota() {size = S<p>} : () -> T<i64[p]>",
            "@return(%c) : (T<i64[p]>) -> ()",
        ),
    ),
    "dead code": (func(X, f"%a = {NEGATE}", RETURN_X), func(X, RETURN_X)),
    "a dead op, but not its check": (
        func(X, '%a = @reduce(%x) {fn = "argmax", axes = [0]} : (T<f32[n]>) -> T<i64[]>', RETURN_X),
        func(
            X,
            '@check() {condition = S<lt(0, n)>, error = "ValueError", sizes = [S<n>], message = '
            '"argmax of a zero-size axis has no value; the shape is ({},)"} : () -> ()',
            RETURN_X,
        ),
    ),
}

KEPT = {
    "a slice that may not cover its axis": chain(
        "f32[n, 3, 2]", ("slice", "axis = 0, stop = 10", "f32[min(n, 10), 3, 2]")
    ),
    "a reversal": chain("f32[n]", REVERSE),
    "the transpose of a square": chain("f32[n, n]", ("permute", "axes = [1, 0]", "f32[n, n]")),
    "a cast and back": chain(
        "f64[n]",
        ("cast", "dtype = #opkiln.dtype<f32>", "f32[n]"),
        ("cast", "dtype = #opkiln.dtype<f64>", "f64[n]"),
    ),
    "a function that targets round differently": two_constants(1.5, 2.5, "pow"),
    "zeros of two signs": two_constants(0.0, -0.0, "atan2"),
    "adding zero, which changes -0.0": func(
        X,
        "%a = @constant() {value = dense<0.0> : tensor<f32>} : () -> T<f32[]>",
        '%b = @map(%x, %a) {fn = "add"} : (T<f32[n]>, T<f32[]>) -> T<f32[n]>',
        "@return(%b) : (T<f32[n]>) -> ()",
    ),
    "what only a check needs": func(
        "%x: T<i64[]>",
        "@read(%x) {symbol = S<v>} : (T<i64[]>) -> ()",
        '@check() {condition = S<lt(v, 3)>, error = "IndexError", message = "no", sizes = []}'
        " : () -> ()",
        "@return() : () -> ()",
    ),
}


@pytest.mark.parametrize("name", REWRITTEN)
def test_rewrites(name):
    before, after = REWRITTEN[name]
    assert canonical(before) == printed(after) == canonical(after)


@pytest.mark.parametrize("name", KEPT)
def test_keeps(name):
    assert canonical(KEPT[name]) == printed(KEPT[name])


def test_traced_ir_is_canonical_already():
    assert canonical(every_op.ir()) == printed(every_op.ir())


def test_a_detach_is_read_and_written_but_is_not_in_the_canonical_form():
    builder = Builder("f", {"x": TensorType(F32, (3,))})
    (x,) = builder.func.arguments.values()
    detached = builder.value("detach", x, builder.value("map", x, fn="exp"))
    (func,) = parse_ir(print_ir([builder.finish([detached], False)]))
    assert [op.name for op in func.operations] == ["map", "detach"]
    assert canonicalise(func).operations == []
