"""Shape tensors become symbolic sizes, and sizes that depend on data are read from it."""

import numpy as np
import pytest
from onnx_text import assert_same, normal, parsed, results
from plans import func_of

import opkiln.pytensor as pt

NUMBERS = "<int64 zero = {0}, int64 two = {2}, int64[1] first = {0}, int64[1] free = {-1}>"
#: What exporters write, the type that it must have, and the ops that are left of it.
IDIOMS = {
    "gather and concat": (
        """s = Shape(x) a = Gather(s, zero) b = Unsqueeze(a, first) t = Concat<axis = 0>(b, free)
        y = Reshape(x, t)""",
        "f32[n, 6 * m]",
    ),
    "where -1": (
        """s = Shape<end = 1>(x) t = Concat<axis = 0>(s, free, free, free) l = Shape(t)
        ones = ConstantOfShape<value = int64[1] {1}>(l) minus = Mul(ones, free)
        kept = Equal(t, minus) u = Where(kept, ones, t) y = Expand(x, u)""",
        "f32[n, n, m, 6]",
    ),
    "through int32": (
        """s = Shape(x) narrow = Cast<to = 6>(s) wide = Cast<to = 7>(narrow) t = Div(wide, two)
        y = ConstantOfShape(t)""",
        "f32[floordiv(n, 2), floordiv(m, 2), 3]",
    ),
    "a product": ("s = Shape(x) t = ReduceProd(s) y = Reshape(x, t)", "f32[6 * m * n]"),
    "a range": ("s = Size(x) y = Range(zero, s, two)", "i64[3 * m * n]"),
    "a whole scale": (
        "s = Constant<value_floats = [1.0, 2.0, 0.5]>() y = Resize(x, , s)",
        "f32[n, 2 * m, 3]",
    ),
    "floats on the way": (
        """s = Shape<start = 2>(x) f = Cast<to = 1>(s) r = Sqrt(f) d = Floor(r) t = Cast<to = 7>(d)
        y = ConstantOfShape(t)""",
        "f32[2]",
    ),
}


@pytest.mark.parametrize(("nodes", "type"), IDIOMS.values(), ids=IDIOMS)
def test_a_shape_is_symbolic_and_costs_no_kernel(nodes, type):
    func = func_of(pt.from_onnx(parsed(f"(float[n, m, 6] x) => (float y) {NUMBERS} {{ {nodes} }}")))
    assert str(func.results[0].type) == type
    assert not {"read", "concat"} & {op.name for op in func.operations}


def test_a_long_chain_of_sizes():
    chain = " ".join(f"s{n + 1} = Add(s{n}, free)" for n in range(1500))
    graph = (
        f"(float[n] x) => (float y) {NUMBERS} {{ s0 = Shape(x) {chain} y = Expand(two, s1500) }}"
    )
    assert results(parsed(graph), normal(1502))[0].tolist() == [2, 2]


def test_a_reshape_by_data():
    op = pt.from_onnx(parsed("(float[n, m] x, int64[3] s) => (float y) { y = Reshape(x, s) }"))
    x = normal(4, 6)
    for shape, wanted in ([2, -1, 3], (2, 4, 3)), ([0, 2, -1], (4, 2, 3)), ([1, 0, 4], (1, 6, 4)):
        assert_same(op(x, np.array(shape)), [x.reshape(wanted)])
    for shape in [-1, -1, 24], [5, -1, 1], [-2, -3, 4], [2, 2, 2], [2**62, 4, 0], [24, 1, 0]:
        with pytest.raises((ValueError, OverflowError)):
            op(x, np.array(shape))


def test_a_slice_down_from_before_the_axis_has_the_first_element():
    model = parsed(
        "(float[n] x, int64[1] a, int64[1] b, int64[1] c) => (float y) { y = Slice(x, a, b, , c) }"
    )
    x = normal(4)
    for bounds, wanted in (
        ((-9, -9, -1), x[:1]),
        ((9, -9, -2), x[::-2]),
        ((1, 2**63 - 1, 2), x[1::2]),
    ):
        assert_same(results(model, x, *np.array(bounds)[:, None]), [wanted])
