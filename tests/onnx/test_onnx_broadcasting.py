"""A symbolic size that turns out to be 1 broadcasts, and costs nothing where it is not."""

import numpy as np
import onnx
import pytest
from onnx_cases import interpreted
from onnx_text import assert_same, normal, parsed, reference, results

import opkiln.pytensor as pt
from opkiln.aot.cli import main

#: Nodes over x and y, each of which has a dim of its own.
NODES = [
    "z = Add(x, y)",
    "z = Max(x, y, x)",
    "z = Pow(y, x)",
    "c = Less(x, y) z = Where(c, y, x)",
    "t = Transpose<perm = [0, 2, 1]>(y) z = MatMul(x, t)",
    "s = Shape(y) z = Expand(x, s)",
    "s = Mul(x, y) t = Shape(s) u = Reshape(s, t) v = Sub(u, y) z = Concat<axis = 1>(v, s)",
]


@pytest.mark.parametrize("nodes", NODES)
def test_dims_of_different_names(nodes):
    model = parsed(f"(float[a, 2, n] x, float[b, 2, n] y) => (float z) {{ {nodes} }}")
    for a, b in (3, 3), (3, 1), (1, 3), (1, 1), (0, 1), (1, 0):
        x, y = normal(a, 2, 4), normal(b, 2, 4) ** 2
        if a and b:
            assert_same(results(model, x, y), reference(model, x, y))
        elif "Reshape" not in nodes:
            assert len(results(model, x, y)[0]) == 0
    with pytest.raises(ValueError, match=r"\(3, 2, 4\).* cannot be broadcast together"):
        results(model, normal(3, 2, 4), normal(2, 2, 4))


@pytest.mark.parametrize("node", ["PRelu(x, y)", "LayerNormalization(x, y)", "Gemm(x, x, y)"])
def test_an_operand_that_alone_may_stretch(node):
    model = parsed(f"(float[n, n] x, float[k, n] y) => (float z) {{ z = {node} }}")
    x, y = normal(3, 3), normal(1, 3)
    assert_same(results(model, x, y), results(model, x, y.repeat(3, 0)))
    with pytest.raises(ValueError, match="cannot be broadcast"):
        results(model, normal(1, 1), normal(3, 1))


def test_equal_dims_have_an_overload_with_no_gather(tmp_path):
    model = parsed("""(float[batch, n] x, float[rows, k] mask) => (float y) <float[2] w = {2, 3}>
        { p = Mul(x, mask) y = Mul(p, w) }""")
    op = pt.from_onnx(model)
    assert op.signatures == ["f32[batch, 2], f32[batch, 2]", "f32[batch, n], f32[rows, k]"]
    assert ["opkiln.gather" in x for x in op.ir().split("opkiln.return")[:2]] == [False, True]
    onnx.save(model, tmp_path / "m.onnx")
    assert main(["build", str(tmp_path / "m.onnx"), "-o", str(tmp_path)]) == 0
    for x, mask in (normal(3, 2), normal(3, 2)), (normal(3, 1), normal(1, 2)):
        assert_same(pt.load(tmp_path).m(x, mask), [x * mask * np.float32([2, 3])])
    caller = pt.op("f32[a, 2], f32[b, 2]")(lambda x, mask: op(x, mask))
    assert_same(interpreted(caller, [x := normal(3, 2), x[:1]]), [x * x[:1] * np.float32([2, 3])])


def test_dims_that_cannot_be_equal_have_one_overload():
    model = parsed("""(float[n] x, float[m] y) => (float z)
        <int64[1] four = {4}, float[3] w = {1, 2, 3}>
        { s = Add(x, y) t = Add(x, w) c = Concat<axis = 0>(x, y) z = Reshape(c, four) }""")
    assert pt.from_onnx(model).signatures == ["f32[n], f32[m]"]
    assert results(model, normal(1), normal(3))[0].shape == (4,)


def test_a_size_does_not_grow_with_each_layer():
    layers = " ".join(f"s{n + 1} = Add(s{n}, {'yz'[n % 2]})" for n in range(60))
    model = parsed(f"(float[a] s0, float[b] y, float[c] z) => (float s60) {{ {layers} }}")
    x = np.float32([1, 2])
    assert_same(results(model, x[:1], x, x[1:]), [1 + 30 * x + 60])


def test_a_state_that_grows_by_broadcasting():
    model = parsed("""(float[n] x, int64 count) => (float y) <float[1] zero = {0}> {
        y = Loop(count, , zero) <body = b (i, c, s) => (c, t) { t = Add(s, x) }>
    }""")
    op, x = pt.from_onnx(model), normal(3)
    assert op.signatures == ["f32[n], i64[]"]
    assert_same(interpreted(op, [x, np.array(2)]), [2 * x])


def test_a_size_that_is_computed_from_dims_must_be_fixed_to_stretch():
    model = parsed("""(float[n] x, float[m] y) => (float z)
        { both = Concat<axis = 0>(x, x, y) z = Add(both, x) }""")
    x, y = normal(1), normal(2)
    with pytest.raises(ValueError, match=r"\(4,\) and \(1,\) cannot .* with sizes= or --size"):
        results(model, x, y)
    with pytest.raises(ValueError, match=r"\(6,\) and \(2,\) cannot be broadcast together$"):
        results(model, y, y)
    assert_same(interpreted(pt.from_onnx(model, sizes={"n": 1}), [x, y]), reference(model, x, y))
