"""Mapping a function over batch axes. The oracle is the plain function, on each row in turn."""

import numpy as np
import pytest
from plans import traced

from opkiln.ir.batching import batched
from opkiln.ir.interpreter import interpret
from opkiln.ir.parser import parse_ir
from opkiln.ir.printer import print_ir


def running(x, decay):
    out, total = np.empty_like(x), 0.0
    for i in range(len(x)):
        total = decay * total + x[i]
        out[i] = total
    return out, total


def grouped(x, labels):
    out = np.zeros(labels.max() + 1)
    for i in range(len(x)):
        out[labels[i]] += x[i]
    return out


def centre(x, by):
    x -= by
    return x.sum()


def positive_mean(x, least):
    kept = []
    for value in x:
        if value > least:
            kept.append(value)
    return sum(kept) / max(len(kept), 1)


def reshaped(x, shift):
    x.reshape(-1, 1)[0] += shift


#: A function, its signature, and its other argument, which is batched if it is None.
CASES = [
    (running, "f64[n], f64", 0.5),
    (running, "f64[n], f64", None),
    (grouped, "f64[n], i64[n]", np.array([2, 0, 2, 1, 0])),
    (centre, "f64[n], f64", None),
    (positive_mean, "f64[n], f64", 0.0),
    (reshaped, "f64[n], f64", 3.0),
]


@pytest.mark.parametrize("columns", [False, True])
@pytest.mark.parametrize(("function", "signature", "other"), CASES)
def test_each_row_gets_what_the_function_gives(function, signature, other, columns):
    core, random = traced(signature, function), np.random.default_rng(0)
    text = print_ir([core])
    func = batched(core, [*core.arguments][: 1 + (other is None)], columns)
    assert print_ir([core]) == text
    (func,) = parse_ir(print_ir([func]))

    x = random.normal(size=(2, 3, 5))
    y = random.normal(size=(2, 3)) if other is None else other
    results = interpret(func, np.moveaxis(x, 1, -1) if columns else x, y)
    for at in np.ndindex(2, 3):
        given = function(row := x[at].copy(), y[at] if other is None else y)
        given = () if given is None else given if isinstance(given, tuple) else (given,)
        for result, wanted in zip(results, [*given, *[row] * len(core.written)], strict=True):
            got = result[at[0], ..., at[1]] if columns else result[at]
            np.testing.assert_allclose(got, wanted)


def test_a_size_from_a_shared_argument_needs_no_rows():
    func = batched(traced("f64[n], i64[n]", grouped), ["x"], columns=False)
    assert interpret(func, np.zeros((0, 3, 2)), [4, 1])[0].shape == (0, 3, 5)


def test_the_new_sizes_are_not_the_users():
    func = batched(traced("f64[batch0, batch1]", lambda x: x + 1), ["x"], columns=False)
    assert len({*map(str, func.arguments["x"].type.shape)}) == 4


def test_a_shared_argument_cannot_be_written():
    with pytest.raises(TypeError, match="writes to x, which every row of the batch shares"):
        batched(traced("f64[n], f64", centre), ["by"], columns=False)


def test_the_size_of_a_result_cannot_depend_on_a_row():
    with pytest.raises(TypeError, match=r"size of the result of .* depends on the values in a row"):
        batched(traced("f64[n], i64[n]", grouped), ["x", "labels"], columns=False)
