"""What the backend suite leaves out, or has only with static sizes."""

import numpy as np
import onnx
import pytest
from onnx_text import assert_same, normal, parsed, reference, results
from plans import func_of

import opkiln.pytensor as pt

#: Nodes over x, which is f32[n, 2, h, w], beside the constants below.
NODES = [
    'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 3]>(x, kernel)',
    'y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 1]>(x, kernel)',
    'y = MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [2, 3], strides = [2, 2]>(x)',
    "y = AveragePool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x)",
    'y = Resize<mode = "nearest">(x, , twice)',
    'y = Resize<nearest_mode = "floor">(x, , twice)',
    'y = Resize<nearest_mode = "ceil", coordinate_transformation_mode = "asymmetric">(x, , twice)',
    'y = Resize<mode = "linear">(x, , twice)',
    'y = Resize<mode = "cubic", antialias = 1>(x, , , small)',
    'y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , odd)',
    'y = Pad<mode = "reflect">(x, pads)',
    "y = Pad(x, pads)",
    "a, y = Split<axis = 3, num_outputs = 2>(x)",
]
CONSTANTS = f"""<float[2, 2, 3, 2] kernel = {{{", ".join(map(str, range(-12, 12)))}}},
    float[4] twice = {{1, 1, 2, 3}}, float[4] odd = {{1, 1, 1.3, 0.6}},
    int64[4] small = {{2, 2, 3, 2}}, int64[8] pads = {{0, 0, 1, -1, 0, 0, 2, 1}}>"""


@pytest.mark.parametrize("node", NODES)
def test_symbolic_images(node):
    model = parsed(f"(float[n, 2, h, w] x) => (float y) {CONSTANTS} {{ {node} }}")
    for x in normal(2, 2, 5, 7), normal(2, 2, 8, 4):
        assert_same(results(model, x), reference(model, x))


def test_softmax_before_opset_13_takes_all_later_axes():
    x = normal(2, 3, 4)
    found = results(parsed("(float[2, n, 4] x) => (float y) { y = Softmax(x) }", opset=11), x)
    assert_same(found, [np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)])


def test_integer_division_truncates():
    model = parsed("""(int32[n] x, int32[n] y) => (int32[n] q, int32[n] r)
        { q = Div(x, y) r = Mod<fmod = 1>(x, y) }""")
    found = results(model, np.int32([7, -7, 7, -7, -6]), np.int32([2, 2, -2, -2, 2]))
    assert [x.tolist() for x in found] == [[3, -3, -3, 3, -3], [1, -1, 1, -1, 0]]


def test_an_integer_product_reads_narrow_operands_and_corrects_for_each_row_and_column():
    model = parsed("""(uint8[m, k] a, int8[k, n] b, uint8[m] p, int8[n] q) => (int32[m, n] y)
        { y = MatMulInteger(a, b, p, q) }""")
    rng = np.random.default_rng(0)
    a, p = (rng.integers(0, 256, shape, np.uint8) for shape in ((3, 70), 3))
    b, q = (rng.integers(-128, 128, shape, np.int8) for shape in ((70, 5), 5))
    op = pt.from_onnx(model)
    assert_same(op(a, b, p, q), [(np.int32(a) - p[:, None]) @ (np.int32(b) - q)])
    (product,) = (x for x in func_of(op).operations if x.name == "matmul")
    assert [x.producer.name if x.producer else "cast" for x in product.operands] == ["cast"] * 2


def test_quantising_zeros():
    model = parsed(
        "(float[n] x) => (uint8[n] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }"
    )
    assert [x.tolist() for x in results(model, np.zeros(2, "f4"))] == [[0, 0], 1, 0]


def test_constants_of_narrow_types_can_be_dequantised_and_nothing_else():
    def model(node):
        made = parsed(f"(float s) => (float[3] y) {{ {node} }}")
        for name, code in ("w", onnx.TensorProto.INT4), ("f", onnx.TensorProto.FLOAT8E4M3FN):
            made.graph.initializer.append(onnx.helper.make_tensor(name, code, [3], [-8, 0, 7]))
        return made

    for name in "wf":
        (found,) = results(model(f"y = DequantizeLinear({name}, s)"), np.float32(0.5))
        assert found.tolist() == [-4, 0, 3.5]
    with pytest.raises(NotImplementedError, match="QuantizeLinear node 0: opkiln has no int4"):
        pt.from_onnx(model("y = QuantizeLinear(s, s, w)"))


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_padded_sequence_runs_as_it_would_alone(kind, gates):
    def layer(lengths):
        return parsed(f"""(float[t, b, 3] x, float[2, ?, 3] w, float[2, ?, 2] r, int32[b] n)
            => (float y, float h) {{
            y, h = {kind}<hidden_size = 2, direction = "bidirectional">(x, w, r, , {lengths})
        }}""")

    x, weights, lengths = (
        normal(4, 3, 3),
        (normal(2, 2 * gates, 3), normal(2, 2 * gates, 2)),
        [4, 1, 2],
    )
    every, last = results(layer("n"), x, *weights, np.int32(lengths))
    for row, length in enumerate(lengths):
        alone = reference(layer('""'), x[:length, [row]], *weights, np.int32([length]))
        assert_same((every[:length, :, [row]], last[:, [row]]), alone)
        assert not every[length:, :, row].any()


@pytest.mark.parametrize("lengths", [[2, 3], [-1, 2]])
@pytest.mark.parametrize("node", ["RNN<hidden_size = 1>(x, w, w, , n)", "ReverseSequence(x, wide)"])
def test_a_length_beyond_the_steps(node, lengths):
    model = parsed(f"""(float[t, b, 1] x, int32[b] n) => (float y) <float[1, 1, 1] w = {{1}}>
        {{ wide = Cast<to = 7>(n) y = {node} }}""")
    with pytest.raises(ValueError, match="a sequence's length is negative, or is more"):
        results(model, normal(2, 2, 1), np.int32(lengths))


def test_an_empty_sequence_ends_in_zeros():
    model = parsed("""(float[1, b, 1] x, int32[b] n) => (float h) <float[1, 1, 1] w = {1}>
        { y, h = RNN<hidden_size = 1>(x, w, w, , n, x) }""")
    x = normal(1, 2, 1)
    assert_same(results(model, x, np.int32([0, 1])), [np.tanh(2 * x) * np.float32([[0], [1]])])


def test_a_mean_does_not_count_its_overhang():
    def means(dilation, length):
        model = parsed(f"""(float[1, 1, n] x) => (float y) {{
            y = AveragePool<ceil_mode = 1, count_include_pad = 1, kernel_shape = [3], strides = [2],
                pads = [1, 0], dilations = [{dilation}]>(x) }}""")
        return results(model, np.full((1, 1, length), 3, "f4"))[0].tolist()

    assert (means(1, 5), means(2, 6)) == ([[[2, 3, 3]]], [[[2, 3]]])
    with pytest.raises(NotImplementedError, match="dilated window overhangs"):
        means(2, 7)


@pytest.mark.parametrize(
    ("opset", "scale", "picked"),
    [
        (19, 0.6, [0, 1, 3, 5]),
        (19, 1.2, [0, 0, 1, 2, 3, 4, 5, 5]),
        (10, 0.6, [0, 2, 4, 5]),
        (10, 1.2, [0, 0, 1, 2, 3, 4, 5, 5]),
    ],
)
def test_the_nearest_element_is_the_one_that_runtimes_pick(opset, scale, picked):
    floors = '<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , s)'
    node = "Resize" + (floors if opset > 10 else "(x, s)")
    model = parsed(f"(float[n] x) => (float y) <float[1] s = {{{scale}}}> {{ y = {node} }}", opset)
    assert pt.from_onnx(model)(np.arange(7, dtype="f4")).tolist() == picked


def test_a_softmax_of_more_halves_than_f16_can_count():
    model = parsed("(float16[n] x) => (float16 y) { y = Softmax(x) }")
    assert (results(model, np.zeros(1 << 17, "f2"))[0] == 2**-17).all()


def test_an_old_slope_is_for_each_channel():
    model = parsed("(float[1, 2, 2] x, float[2] s) => (float y) { y = PRelu(x, s) }", opset=6)
    (found,) = results(model, -np.ones((1, 2, 2), "f4"), np.float32([2, 3]))
    assert found.tolist() == [[[-2, -2], [-3, -3]]]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("ScatterElements(x, i, u)", "the shapes of the updates and of their places"),
        ("ScatterND(x, i, u)", "the shapes of the updates and of their places"),
        ("Tile(x, r)", "2 axes need as many repeats, got 1"),
    ],
)
def test_what_numpy_would_stretch_and_onnx_does_not(node, message):
    inputs = "float[2, 1] x, int64[2, 1] i, float[1, 1] u, int64[1] r"
    with pytest.raises(ValueError, match=message):
        pt.from_onnx(parsed(f"({inputs}) => (float y) {{ y = {node} }}"))


def test_a_huge_stride_imports_at_once():
    model = parsed(f"""(float[1, 1, 1] x, float[1, 1, 2] w) => (float y)
        {{ y = ConvTranspose<strides = [{2**40}], dilations = [3]>(x, w) }}""")
    assert str(func_of(pt.from_onnx(model)).results[0].type) == "f32[1, 1, 4]"


@pytest.mark.parametrize(
    "node", ["Gather(x, i)", "GatherElements(x, i)", "ScatterElements(x, i, u)", "MaxUnpool"]
)
def test_an_index_out_of_bounds(node):
    if node == "MaxUnpool":
        node = "MaxUnpool<kernel_shape = [2], strides = [2]>(u, i)"
    model = parsed(
        f"(float[2, 1, 1] x, int64[1, 1, 1] i, float[1, 1, 1] u) => (float y) {{ y = {node} }}"
    )
    for index in 2, -3:
        with pytest.raises(IndexError):
            results(model, normal(2, 1, 1), np.array([[[index]]]), normal(1, 1, 1))


def test_a_real_signal_needs_no_last_axis():
    model = parsed("""(float[b, n] x) => (float y) <int64 step = {3}, int64 length = {4}>
        { y = STFT(x, step, , length) }""")
    x = normal(2, 7)
    wanted = np.fft.rfft(np.stack([x[:, :4], x[:, 3:]], 1))
    (found,) = results(model, x)
    assert_same(found, [np.stack([wanted.real, wanted.imag], -1)])
    assert not found[:, :, ::2, 1].any()
