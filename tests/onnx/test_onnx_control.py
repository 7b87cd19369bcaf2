"""If, Loop, Scan, sequences and the functions of a model."""

import numpy as np
import pytest
from onnx_cases import interpreted
from onnx_text import assert_same, normal, parsed, reference, results

import opkiln.pytensor as pt

TRUE, FALSE = np.array(True), np.array(False)


def test_branches_of_different_sizes():
    model = parsed("""(bool c, float[n, 3] x) => (float[?, 3] y, float z) {
        y, z = If(c) <
            then_branch = a () => (p, q) {
                p = Concat<axis = 0>(x, x) q = ReduceMax<keepdims = 0>(x) },
            else_branch = b () => (p, q) { p = Neg(x) q = ReduceMin<keepdims = 0>(x) }>
    }""")
    op, x = pt.from_onnx(model), normal(2, 3)
    assert_same(op(TRUE, x), [np.concat([x, x]), x.max()])
    assert_same(op(FALSE, x), [-x, x.min()])


def test_a_branch_that_is_not_taken_raises_nothing():
    model = parsed("""(bool c, float[n] x) => (float y) <int64 five = {5}> {
        y = If(c) <
            then_branch = a () => (p) { p = Gather(x, five) },
            else_branch = b () => (p) { p = ReduceSum<keepdims = 0>(x) }>
    }""")
    assert_same(results(model, FALSE, x := normal(2)), [x.sum()])
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        results(model, TRUE, x)


@pytest.mark.parametrize("test", ["Identity", "Not"])
def test_a_branch_for_other_sizes_fails_only_if_it_is_taken(test):
    names = ["then_branch", "else_branch"][:: 1 if test == "Identity" else -1]
    model = parsed(f"""(bool c, float[n] x) => (float y) <int64[1] four = {{4}}> {{
        d = {test}(c)
        y = If(d) <{names[0]} = a () => (p) {{ ["{{}}"] p = Reshape(x, four) }},
                   {names[1]} = b () => (p) {{ p = Neg(x) }}>
    }}""")
    op, x = pt.from_onnx(model, sizes={"n": 3}), normal(3)
    assert_same(interpreted(op, [FALSE, x]), [-x])
    with pytest.raises(ValueError, match=r"Reshape node .*: cannot reshape a tensor of size 3"):
        interpreted(op, [TRUE, x])


SQUEEZE_IF_ONE = """(float[n, 3] x) => (float[?] y) <int64[1] one = {1}, int64[1] zero = {0}> {
    n = Shape<end = 1>(x)
    c = Equal(n, one)
    y = If(c) <
        then_branch = a () => (p) { p = Squeeze(x, zero) },
        else_branch = b () => (p) { p = Identity(x) }>
}"""


def test_a_known_condition_may_decide_a_rank():
    for n, shape in (1, (3,)), (2, (2, 3)):
        op = pt.from_onnx(parsed(SQUEEZE_IF_ONE), sizes={"n": n})
        assert "opkiln.if" not in op.ir()
        assert op.__wrapped__(normal(n, 3)).shape == shape
    with pytest.raises(NotImplementedError, match=r"If node 2: its condition .* sizes="):
        pt.from_onnx(parsed(SQUEEZE_IF_ONE))


def test_a_loop_that_stops_early_with_a_growing_state_and_a_stack():
    model = parsed("""(int64 most, bool first, float[1, n] x) => (float[?, n] all, float[?, n] ys)
        <float limit = {100}> {
        all, ys = Loop(most, first, x) <body = b (i, c, rows) => (again, more, y)
            <int64[1] axes = {0}> {
            last = ReduceSum(rows, axes)
            y = Squeeze(last, axes)
            more = Concat<axis = 0>(rows, last)
            top = ReduceMax<keepdims = 0>(last)
            again = Less(top, limit)
        }>
    }""")
    op, x = pt.from_onnx(model), np.float32([[1, 3]])
    doubling = x * np.float32(2 ** np.arange(20))[:, None]
    for most, first, steps in (3, TRUE, 3), (50, TRUE, 7), (50, FALSE, 0), (-1, TRUE, 0):
        wanted = [np.concat([x, doubling[:steps]]), doubling[:steps]]
        assert_same(op(np.array(most), first, x), wanted)
        assert_same(op.__wrapped__(np.array(most), first, x), wanted)


def test_nested_loops_use_values_from_outside_and_keep_a_known_count():
    model = parsed("""(float[n] x) => (float[n] y, float[3, n] ys) <int64 three = {3}> {
        y, ys = Loop(three, , x) <body = outer (i, c, a) => (c, b, b2) {
            b = Loop(i, , a) <body = inner (j, d, s) => (d, t) { t = Add(s, x) }>
            b2 = Identity(b)
        }>
    }""")
    op, x = pt.from_onnx(model), normal(4)
    assert_same(op(x), [4 * x, np.stack([x, 2 * x, 4 * x])])
    assert "f32[3, n]" in op.ir().splitlines()[-2]


def test_a_stack_whose_rows_have_a_size_from_the_data():
    model = parsed("""(int64 count, bool[k, n] masks) => (int64[?, 1, ?] ys) {
        ys = Loop(count, "") <body = b (i, c) => (c, y) { row = Gather(masks, i) y = NonZero(row) }>
    }""")
    op, masks = pt.from_onnx(model), np.array([[1, 0, 1], [0, 1, 1], [1, 1, 1]], bool)
    assert op(np.array(2), masks).tolist() == [[[0, 2]], [[1, 2]]]
    with pytest.raises(ValueError, match="scan output changes its shape"):
        op(np.array(3), masks)


def test_a_loop_with_no_end_is_refused():
    model = parsed(
        '(float x) => (float y) { y = Loop("", "", x) <body = b (i, c, s) => (c, s) {}> }'
    )
    with pytest.raises(ValueError, match="never end"):
        pt.from_onnx(model)


def test_scan_along_other_axes_and_backwards():
    model = parsed("""(float[m] first, float[m, n] xs) => (float[m] last, float[m, n] ys) {
        last, ys = Scan(first, xs) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
            body = b (s, x) => (t, y) { t = Add(s, x) y = Neg(t) }>
    }""")
    first, xs = normal(3), normal(3, 5)
    sums = first[:, None] + xs[:, ::-1].cumsum(1)[:, ::-1]
    assert_same(results(model, first, xs), [sums[:, 0], -sums])


def test_sequences_within_a_graph():
    model = parsed("""(float[5, n] x) => (float[?, n] y, float[?, n] z, int64 count)
        <int64 two = {2}, int64 last = {-1}, int64 zero = {0}> {
        parts = SplitToSequence(x, two)
        z = SequenceAt(parts, last)
        fewer = SequenceErase(parts)
        turned = SequenceInsert(fewer, z, zero)
        mapped = SequenceMap(turned) <body = b (float[?, ?] p) => (float[?, ?] q) { q = Neg(p) }>
        y = ConcatFromSequence<axis = 0>(mapped)
        count = SequenceLength(mapped)
    }""")
    x = normal(5, 3)
    assert_same(results(model, x), [-np.roll(x, 1, 0), x[4:], np.array(3)])


FUNCTIONS = """
<domain: "own", opset_import: ["": 21]>
leak <slope: float = 0.5> (x, low) => (y) {
    z = LeakyRelu<alpha: float = @slope>(x)
    y = Clip(z, low)
}
<domain: "own", opset_import: ["": 21, "own": 1]>
twice <slope> (x) => (y) {
    z = own.leak<slope: float = @slope>(x)
    y = own.leak(z)
}
"""


def test_functions_with_defaults_references_and_missing_inputs():
    graph = """(float[n] x, float low) => (float[n] y, float[n] z) {
        y = own.twice<slope = 0.25>(x)
        z = own.leak(x, low)
    }"""
    found = results(parsed(graph + FUNCTIONS, own=1), np.float32([-8, 2]), np.float32(-3))
    assert [x.tolist() for x in found] == [[-1, 2], [-3, 2]]


def test_an_operator_with_a_function_body_has_symbolic_sizes():
    model = parsed(
        "(float[b, 2, n, 4] q, float[b, 2, m, 4] k) => (float[b, 2, n, 4] y)"
        "{ y = Attention<is_causal = 1>(q, k, k) }",
        opset=23,
    )
    q, k = normal(2, 2, 3, 4), normal(2, 2, 5, 4)
    assert_same(results(model, q, k), reference(model, q, k))
    assert "opkiln.read" not in pt.from_onnx(model).ir()
