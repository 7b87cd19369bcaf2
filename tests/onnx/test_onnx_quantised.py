"""Integer convolutions, and the operators that ONNX Runtime's quantiser adds."""

import numpy as np
import onnx
import pytest
from onnx_text import assert_same, parsed, reference, results
from plans import func_of, on_cpu, temporaries
from scipy.special import expit, softmax

import opkiln.pytensor as pt

MICROSOFT = {"com.microsoft": 1}


def integers(dtype, *shape):
    info = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(info.min, info.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize(
    "window",
    [
        "pads = [1, 0, 2, 1], group = 2",
        'auto_pad = "SAME_LOWER", strides = [2, 1], dilations = [1, 2], group = 2',
    ],
)
def test_an_integer_convolution_corrects_for_both_zero_points(window):
    x, w, p, q = (
        integers("u1", 2, 6, 5, 7),
        integers("i1", 4, 3, 3, 2),
        np.uint8(9),
        integers("i1", 4),
    )
    model = parsed(f"""(uint8[n, 6, h, w] x, int8[4, 3, 3, 2] k, uint8 p, int8[4] q) => (int32 y)
        {{ y = ConvInteger<{window}>(x, k, p, q) }}""")
    plain = parsed(f"(double[] x, double[] k) => (double[] y) {{ y = Conv<{window}>(x, k) }}")
    (wanted,) = reference(plain, x - np.float64(p), np.float64(w) - q[:, None, None, None])
    np.testing.assert_array_equal(pt.from_onnx(model)(x, w, np.array(p), q), wanted)


def test_a_quantised_convolution_keeps_only_bytes_in_memory():
    model = parsed("""(uint8[n, 16, h, w] x, int8[32, 16, 3, 3] k) => (uint8 y)
        <float s = {0.5}, uint8 p = {9}, int8 q = {0}>
        { y = QLinearConv<pads = [1, 1, 1, 1]>(x, s, p, k, s, q, s, p) }""")
    op = pt.from_onnx(model, constants={"k": integers("i1", 32, 16, 3, 3)})
    assert "register tiles" in str(op.explain(sizes={"n": 1, "h": 56, "w": 56}))
    images = [x for x in temporaries(on_cpu(func_of(op))) if len(x.shape) >= 4]
    assert {x.dtype.itemsize for x in images} == {1}


#: Over a and b, each with its scale and its zero point, and for a result with s and z.
NODES = {
    "QLinearAdd(a, sa, za, b, sb, zb, s, z)": np.add,
    "QLinearMul(a, sa, za, b, sb, zb, s, z)": np.multiply,
    "QLinearWhere(c, a, sa, za, b, sb, zb, s, z)": lambda a, b: np.where([1, 0, 0, 1], a, b),
    "QLinearConcat<axis = 1>(s, z, a, sa, za, b, sb, zb)": lambda a, b: np.concat([a, b], 1),
    "QLinearSigmoid(a, sa, za, s, z)": lambda a, b: expit(a),
    "QLinearLeakyRelu<alpha = 0.3>(a, sa, za, s, z)": lambda a, b: np.maximum(a, 0.3 * a),
    "QLinearSoftmax<opset = 11, axis = 1>(a, sa, za, s, z)": lambda a, b: softmax(a, (1, 2)),
    "QLinearSoftmax<opset = 13>(a, sa, za, s, z)": lambda a, b: softmax(a, 2),
    "QLinearGlobalAveragePool<channels_last = 0>(a, sa, za, s, z)": lambda a, b: a.mean(2)[
        ..., None
    ],
    "QLinearAveragePool<kernel_shape = [3]>(a, sa, za, s, z)": (
        lambda a, b: (a[..., :-2] + a[..., 1:-1] + a[..., 2:]) / 3
    ),
}


def with_node(node):
    graph = f"""(uint8[n, 3, 4] a, uint8[n, 3, 4] b) => (uint8 y)
        <float sa = {{0.011}}, float sb = {{0.007}}, float s = {{0.013}},
         bool[4] c = {{1, 0, 0, 1}},
         uint8 za = {{120}}, uint8 zb = {{90}}, uint8 z = {{100}}> {{ y = com.microsoft.{node} }}"""
    return parsed(graph, **MICROSOFT)


@pytest.mark.parametrize(("node", "function"), NODES.items())
def test_a_quantised_operator(node, function):
    a, b = integers("u1", 2, 2, 3, 4)
    real = function((a - 120.0) * 0.011, (b - 90.0) * 0.007)
    (found,) = results(with_node(node), a, b)
    assert found.dtype == np.uint8
    np.testing.assert_allclose(found, np.clip(real / 0.013 + 100, 0, 255), atol=0.501)


@pytest.mark.parametrize(
    "node", ["QLinearGlobalAveragePool<channels_last = 1>(a, sa, za, s, z)", "QLinearNeg(a)"]
)
def test_a_quantised_operator_that_we_lack(node):
    with pytest.raises(NotImplementedError, match=r"com\.microsoft\.QLinear\w+ node 0"):
        pt.from_onnx(with_node(node))


def test_microsofts_own_quantisation_in_an_old_model():
    graph = """(float[n, 2] x) => (float y, float v) <float[2] s = {1, 0.5}, int16[2] z = {0, 9}> {
        q = com.microsoft.QuantizeLinear<axis = 1>(x, s, z)
        y = com.microsoft.DequantizeLinear<axis = 1>(q, s, z)
        v = com.microsoft.DequantizeLinear<axis = 0>(w, s)
    }"""
    model = parsed(graph, 13, **MICROSOFT)
    model.ir_version = 8
    model.graph.initializer.append(
        onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [2], [-8, 7])
    )
    found = results(model, np.float32([[1e6, 300.3]]))
    assert [x.tolist() for x in found] == [[[32767, 300.5]], [-8, 3.5]]


def test_a_quantised_gemm():
    graph = """(uint8[n, 5] a, int8[3, 5] b) => (float y, uint8 q)
        <float sa = {0.5}, float[3] sb = {1, 2, 4}, uint8 za = {120}, int8[3] zb = {0, 1, -2},
         int32[3] bias = {7, -9, 300}, float s = {256}, uint8 z = {100}> {
        y = com.microsoft.QGemm<transB = 1, alpha = 2.0>(a, sa, za, b, sb, zb, bias)
        q = com.microsoft.QGemm<transB = 1>(a, sa, za, b, sb, zb, , s, z)
    }"""
    a, b = integers("u1", 4, 5), integers("i1", 3, 5)
    sums = (a - 120.0) @ (b.T - np.array([0, 1, -2]))
    rounded = np.clip(np.round(sums * [1, 2, 4] / 512) + 100, 0, 255)
    wanted = np.float32((sums + np.array([7, -9, 300])) * [1, 2, 4]), np.uint8(rounded)
    assert_same(results(parsed(graph, **MICROSOFT), a, b), wanted)


@pytest.mark.parametrize(
    ("node", "shape", "axis", "sums"),
    [
        ("Conv<pads = [1, 2]>(x, w, bias)", (3, 3, 2), 0, "int32"),
        ("Conv(x, w)", (3, 3, 2), 1, "float32"),
        ("MatMul(x, w)", (3, 3), -1, "int32"),
        ("MatMul(x, w)", (3, 3), 0, "float32"),
        ("Gemm<transA = 1, transB = 1, alpha = 2.0, beta = 3.0>(x, w, bias)", (3, 3), 0, "int32"),
        ("Gemm<transB = 1>(x, w)", (3, 3), 1, "float32"),
    ],
)
def test_a_product_of_dequantised_tensors_sums_bytes_if_their_scales_allow(node, shape, axis, sums):
    a, b = integers("u1", *[3] * (2 + ("Gemm" not in node))), integers("i1", *shape)
    model = parsed(f"""(uint8{[*a.shape]} a, int8{[*shape]} b) => (float y)
        <float s = {{0.5}}, uint8 z = {{9}}, float[3] t = {{1, 2, 4}}, int8[3] u = {{0, 5, -7}},
         float[3] bias = {{1, 20, 300}}> {{
        x = DequantizeLinear(a, s, z)
        w = DequantizeLinear<axis = {axis}>(b, t, u)
        y = {node}
    }}""")
    assert_same(results(model, a, b), reference(model, a, b))
    products = [
        x for x in func_of(pt.from_onnx(model)).operations if x.name in ("matmul", "contract")
    ]
    assert {x.result.type.dtype.name for x in products} == {sums}
