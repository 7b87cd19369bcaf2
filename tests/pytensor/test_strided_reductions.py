"""Eager reductions read a view where it lies."""

import itertools
from unittest import mock

import numpy as np
import pytest

import opkiln.pytensor as pt
from opkiln.pytensor.eager import cpu_reductions
from opkiln.pytensor.eager.cpu import EagerCpu

SHAPE = (5, 9, 40, 70)
VIEWS = {
    "crop": lambda x: x[1:, 1:-1, 2:-2, 1:-1],
    "transposed": lambda x: x.T,
    "permuted crop": lambda x: x[1:, 1:-1, 2:-2, 1:-1].transpose(2, 0, 3, 1),
    "reversed crop": lambda x: x[::-1, ::-2, :0:-1, 1:],
    "broadcast crop": lambda x: np.broadcast_to(x[:, :1, 1:, 1:], (5, 3, 39, 69)),
}
#: These have no dense axis, or too short a one.
COPIED = {
    "stepped": lambda x: x[..., ::2],
    "narrow": lambda x: x[:, 1:, 1:, :12],
    "one row": lambda x: x[:1, 2:3, 1:2, 1:],
    "empty": lambda x: x[:, 1:, :0, 1:],
}
AXES = [axes for count in range(1, 5) for axes in itertools.combinations(range(4), count)]


def whole_numbers(shape, dtype):
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["?", "i1", "i4", "f4", "f8"])
@pytest.mark.parametrize("name", VIEWS | COPIED)
def test_every_axis_of_a_view(name, dtype):
    x = (VIEWS | COPIED)[name](whole_numbers(SHAPE, dtype))
    cases = [("sum", axes) for axes in AXES]
    if x.size:
        cases += [*itertools.product(["max", "min"], AXES)]
        cases += [*itertools.product(["argmax", "argmin"], range(4))]
    for fn, axis in cases:
        got = getattr(pt, fn)(pt.asarray(x), axis).numpy()
        np.testing.assert_array_equal(got, getattr(np, fn)(x, axis), strict=True)
        assert got.flags.c_contiguous


@pytest.mark.parametrize("axis", range(4))
def test_a_product_keeps_its_order(axis):
    x = VIEWS["permuted crop"](np.random.default_rng(0).uniform(0.5, 2, SHAPE))
    wanted = np.multiply.accumulate(x, axis).take(-1, axis)
    np.testing.assert_array_equal(pt.prod(pt.asarray(x), axis).numpy(), wanted, strict=True)


@pytest.mark.parametrize("axis", [0, 3])
def test_tasks_that_end_inside_a_run(axis):
    x = whole_numbers((30, 11, 23, 331), "c8")[1:, 1:, 1:, 1:]
    np.testing.assert_array_equal(pt.sum(pt.asarray(x), axis).numpy(), x.sum(axis), strict=True)


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_is_not_copied(name):
    """Neither here, nor by a kernel, which copies an argument whose last axis is not dense."""
    x = VIEWS[name](whole_numbers(SHAPE, "f4"))
    with (
        mock.patch.object(EagerCpu, "copy", autospec=True, side_effect=EagerCpu.copy) as copy,
        mock.patch.object(EagerCpu, "_run", autospec=True, side_effect=EagerCpu._run) as run,
    ):
        for axis in range(4):
            pt.sum(pt.asarray(x), axis)
    assert not any(np.may_share_memory(call.args[1], x) for call in copy.call_args_list)
    assert all(call.args[4].strides[-1] == x.itemsize for call in run.call_args_list)


@pytest.mark.parametrize("name", ["crop", "transposed", "reversed crop", "stepped"])
def test_what_must_be_cast_or_gathered_goes_in_pieces(name, monkeypatch):
    monkeypatch.setattr(cpu_reductions, "_PIECE", 3000)
    x = (VIEWS | COPIED)[name](whole_numbers(SHAPE, "f2"))
    ours, wide = pt.asarray(x), x.astype("f8")
    for axes in AXES[::2]:
        np.testing.assert_array_equal(pt.sum(ours, axes, dtype="f8"), wide.sum(axes), strict=True)
        np.testing.assert_array_equal(pt.all(ours, axes), x.all(axes), strict=True)
    for axis in range(4):
        np.testing.assert_array_equal(pt.argmax(ours, axis), wide.argmax(axis), strict=True)


@pytest.mark.parametrize("own", ["?", "i1", "u1", "u4", "i8"])
def test_integers_are_reduced_before_they_are_cast(own):
    x = np.random.default_rng(0).integers(-999, 999, (3, 50)).astype(own)
    for fn, dtype in itertools.product(["sum", "prod"], ["i1", "u2", "i4", "u8"]):
        got, wanted = (getattr(xp, fn)(x, 1, dtype=dtype) for xp in (pt, np))
        np.testing.assert_array_equal(got, wanted, strict=True)
    np.testing.assert_array_equal(pt.mean(x, 1), x.mean(1), strict=True)
