"""Writes in place, through loops and branches, give what the pure IR says, and copy nothing."""

import numpy as np
import pytest
from modes import assert_same
from plans import fused, temporaries, traced
from random_ir import arguments, random_func

import opkiln.pytensor as pt
from opkiln.aot.building.build import Job
from opkiln.aot.building.targets import this_cpu
from opkiln.codegen.kernel_ir.plan import Launch, Repeat, flattened
from opkiln.ir.interpreter import interpret
from opkiln.ir.parser import parse_ir
from opkiln.ir.printer import print_ir
from opkiln.pytensor.pickles import TENSORS


def check(op, func, given):
    wanted = tuple(map(np.array, interpret(func, *given)))
    left = dict(zip(func.arguments, map(np.array, given), strict=True))
    left |= zip(func.written, wanted[len(func.returned) :], strict=True)
    assert_same(op(*given), wanted[: len(func.returned)])
    assert_same(tuple(given), tuple(left.values()))


@pytest.mark.parametrize("first", range(0, 16, 4))
def test_random_ir(first, request):
    seeds = range(first, 400 if request.config.getoption("--exhaustive") else 16, 16)
    for seed in (start + n for start in seeds for n in range(4)):
        (func,) = parse_ir(print_ir([random_func(seed)]))
        op = Job("random", [func], this_cpu()).load().op(func.name, TENSORS)
        for n, sizes in enumerate([(2, 2), (3, 41), (5, 4)]):
            check(op, func, arguments(seed + n, *sizes))


def points_in_loops(plan):
    """For each kernel in a loop, how many axes it has."""
    loops = (step for step in flattened(plan.steps) if isinstance(step, Repeat))
    return [len(x.kernel.axes) for x in flattened(loops) if isinstance(x, Launch)]


def test_a_nest_of_loops_never_copies_its_state():
    def table(x):
        def row(i, t):
            def element(j, t):
                t[i, j] = t[i - 1, j] + t[i, j - 1] + x[j]
                return t

            return pt.fori_loop(1, len_, element, t)

        len_ = x.shape[0]
        return pt.fori_loop(1, len_, row, pt.ones((len_, len_), x.dtype))

    plan = fused(traced("i64[n]", table))
    assert set(points_in_loops(plan)) == {0}
    assert not any(x.shape for x in temporaries(plan))
    x = np.arange(7)
    assert_same(pt.op("i64[n]")(table)(x), np.asarray(table(pt.asarray(x))))


def eliminate(a):
    a[1] -= a[1, 0] * a[0]


def shift(a):
    a[1:] = a[:-1]


def centre(a):
    a[1:] -= a[1:].max(1, keepdims=True)


@pytest.mark.parametrize(("function", "staged"), [(eliminate, 0), (shift, 1), (centre, 1)])
def test_a_write_is_staged_only_if_it_could_change_what_it_reads(function, staged):
    assert sum(bool(x.shape) for x in temporaries(fused(traced("f64[n, m]", function)))) == staged
    for layout in np.array, np.asfortranarray:
        ours, theirs = (layout(np.arange(900.0).reshape(3, 300) % 7) for _ in range(2))
        pt.op("f64[n, m]")(function)(ours), function(theirs)
        assert_same(ours, theirs)


def test_a_written_argument_may_overlap_nothing():
    @pt.op("f64[n, m], f64[m]")
    def add_to(a, v):
        a += v

    a = np.zeros((3, 4))
    with pytest.raises(ValueError, match="a is written, so it must not overlap v"):
        add_to(a, a[2])
    with pytest.raises(ValueError, match="a is written, so its elements must not overlap"):
        add_to(np.lib.stride_tricks.as_strided(a, strides=(8, 8)), np.ones(4))
    add_to(a[::-1][1:, ::2], a[2, :2] + 1)
    add_to(a[:2], a[2])
    assert a.tolist() == [[1, 0, 1, 0], [1, 0, 1, 0], [0, 0, 0, 0]]


def test_a_view_of_an_argument_is_read_where_it_lies_after_a_write_through_it():
    def append(cache, end, row):
        used = cache[:end]
        used[-1] = row
        return used.sum(axis=0)

    assert not temporaries(fused(traced("f32[n, 8], i64, f32[8]", append)))
    cache, row = np.ones((4, 8), "f4"), np.arange(8, dtype="f4")
    assert_same(pt.op("f32[n, 8], i64, f32[8]")(append)(cache, 3, row), row + 2)
