"""Products of floats go in NumPy's order, so they overflow and underflow only where NumPy's do."""

import numpy as np
import pytest
from modes import assert_same
from plans import on_cpu, on_gpu

import opkiln.pytensor as pt
from opkiln.codegen.kernel_ir.plan import Launch, flattened


def seesaw(dtype, *shape):
    """Neighbours cancel, and so do whole rows, but every second element alone overflows."""
    big = 2.0 ** (np.finfo(dtype).maxexp // 3)
    return np.where(np.indices(shape).sum(0) % 2, 1 / big, big).astype(dtype)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16"])
def test_lanes_make_no_partial_products(mode, dtype):
    table = ["x.prod()", "x.prod(1)", "x.prod(0)", "x.cumprod(1)", "x.cumprod(0)"]
    mode.check(table if dtype == "f4" else table[::3], x=seesaw(dtype, 70, 75), zero_signs=False)


def test_a_long_product_is_not_cut_into_chunks(mode):
    x = np.arange(70_000.0)
    mode.check(["x.prod()", "x.cumprod()", "x[::-1].prod()", "(1 + 1 / (x + 1)).prod()"], x=x)
    mode.check(["x.prod(0)"], x=x[:6000].reshape(-1, 3) // 3)


def test_a_short_product_is_not_taken_in_halves(mode):
    mode.check(["x.prod(1)"], x=np.tile([0, 1, 1, 1, 1, 1, 1, 1e300, 1e300], (3, 1)))


def test_several_axes_go_in_the_order_of_memory(mode):
    """The zero comes second in memory, and in any other order it meets an infinity."""
    x = np.full((3, 4, 20), 1e200)
    x[0, :, 1] = 0
    table = ["x.prod((0, 2))", "x.T.prod()", "x.prod()", "(x.T * 2).prod((0, 2))", "x.prod((0, 1))"]
    mode.check([*table, "x[:, ::2, :9].prod((0, 2), keepdims=True)"], x=x)


def test_real_products_have_numpys_bits(mode):
    x = np.random.default_rng(0).uniform(0.5, 1.6, (5, 1100)).astype("f4")
    table = ["x.prod(1)", "x.cumprod(1)", "(x.prod(1), x.max(1))", "(x / 2).prod(1)"]
    mode.check([*table, "xp.broadcast_to(x[:, :1], (5, 37)).prod(1)", "x[:, :0].prod(1)"], x=x)


def test_a_complex_infinity_comes_first_as_it_is(mode):
    z = np.array([[complex(np.inf, 0), 1 + 1j], [1 + 1j, 2]])
    mode.check(["z.cumprod(0)", "z.cumprod(1)"], z=z)


def test_a_loop_multiplies_in_order(compiled_mode):
    def product(x):
        def step(i, total):
            total *= x[i]
            return total

        return pt.fori_loop(0, x.shape[0], step, x[0] * 0 + 1)

    assert compiled_mode.run(product, seesaw("f8", 1000)) == 1


@pytest.mark.parametrize("plan", [on_cpu, on_gpu])
def test_only_integer_products_are_split(plan):
    def launches(dtype):
        (func,) = pt.op(f"{dtype}[1000000]")(pt.prod).__opkiln_ir__("f")
        steps = (step for step in flattened(plan(func).steps) if isinstance(step, Launch))
        return [step.kernel.joins_partials for step in steps]

    versions = 2 if plan is on_cpu else 1  # For a dense argument, and for a strided one.
    assert (launches("f64"), launches("i64")) == ([False] * versions, [False, True] * versions)


def test_rows_go_across_lanes_unless_there_is_one():
    (func,) = pt.op("f32[n, m]")(lambda x: x.prod(1)).__opkiln_ir__("f")
    launches = (x for x in flattened(on_cpu(func).steps) if isinstance(x, Launch))
    found = {len(x.kernel.axes): x.best.vector_axis is not None for x in launches}
    assert found == {0: False, 1: True}
    op = pt.op("f32[n, m]")(lambda x: (x.prod(1), x / x.prod(1, keepdims=True)))
    for rows in 0, 1, 2, 37:
        x = np.random.default_rng(rows).uniform(0.5, 1.6, (rows, 70)).astype("f4")
        assert_same(op(x), op.__wrapped__(x))
