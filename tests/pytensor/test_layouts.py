"""Any layout of an input gives the same result."""

import numpy as np
import pytest
from modes import NUMPY, assert_same, values
from strided import layouts

import opkiln.pytensor as pt


def several_ops(xp):
    return lambda x: (
        x + x[0] * 2,
        x.astype(xp.float64).T,
        x.sum(0),
        x.argmax(),
        x[x > 3],
        x[:, [1, 0]],
        x[0] @ x[1].T,
        xp.concat([x, x], axis=2).reshape(-1),
    )


@pytest.mark.parametrize("dtype", ["u8", "f32", "i64"])
@pytest.mark.sampled(4)
def test_layouts(mode, dtype):
    x = values(dtype, 3, 5, 37)
    run = mode.prepare(several_ops(pt), x)
    for name, y in layouts(x).items():
        assert_same(run(y), several_ops(NUMPY)(y.astype(x.dtype)), name, zero_signs=False)


def test_big_layouts(mode):
    x = values("f32", 7, 301, 203)
    run = mode.prepare(lambda x: x + x, x)
    for name, y in layouts(x).items():
        assert_same(run(y), y + y, name)


def test_an_input_with_dense_rows_is_not_copied():
    """A copy of these rows would take 256 TiB."""
    rows = np.broadcast_to(values("f32", 64), (2**40, 64))
    assert_same(pt.op("f32[n, 64]")(lambda x: x[-1] + 1)(rows), rows[0] + 1)
