"""`pt.from_onnx` and the commands, as a user meets them."""

import os
import pickle
import re
import sys

import numpy as np
import onnx
import pytest
from onnx_text import assert_same, normal, parsed
from processes import output, python, python_error

import opkiln.pytensor as pt
from opkiln.aot.cli import main
from opkiln.aot.format.artifact import SUFFIX

AFFINE = "(float[batch, 2] x) => (float[batch, 2] y) <float[2] w = {2, 3}> { y = Mul(x, w) }"
X = np.float32([[1, 2], [3, 4]])
INPUTS = ["input.1", "past_key_values.0.key", "out", "class", "\"'*/ %s {} é 変数\\"]
DIMS = ["past_sequence_length + 1", "past_sequence_length  1", "min", "0", '変数 "{}"']


@pytest.fixture
def path(tmp_path):
    onnx.save(parsed(AFFINE), tmp_path / "my-model.v2.onnx")
    return tmp_path / "my-model.v2.onnx"


@pytest.fixture(scope="module")
def named():
    helper = onnx.helper
    inputs = [helper.make_tensor_value_info(x, 1, [n]) for x, n in zip(INPUTS, DIMS, strict=True)]
    node = helper.make_node("Concat", INPUTS, ['"""y'], name="{} '", axis=0)
    result = helper.make_tensor_value_info('"""y', 1, [None])
    return helper.make_model(helper.make_graph([node], "g", inputs, [result]))


def test_names_are_any_text(named, tmp_path):
    given = {name: normal(n) for n, name in enumerate(INPUTS, 1)}
    wanted = [np.concat([*given.values()])]
    op = pt.from_onnx(named, sizes={DIMS[0]: 1, DIMS[-1]: 5})
    assert op.signatures == ["f32[1], f32[past_sequence_length_1], f32[min_1], f32[n0], f32[5]"]
    assert_same(op(**dict(reversed(given.items()))), wanted)
    assert_same(op(*given.values()), wanted)
    onnx.save(named, source := tmp_path / "_modèle.onnx")
    options = "-o", str(tmp_path), "--size", f"{DIMS[0]}=1", "--header"
    assert main(["build", str(source), *options]) == 0
    assert_same(pt.load(tmp_path)._modèle(**given), wanted)
    output("cc", "-fsyntax-only", "-xc", source.with_suffix(".h"))


def test_a_stem_that_is_a_keyword(path):
    assert pt.from_onnx(path.rename(path.with_stem("global"))).__name__ == "global_"


def test_each_unnamed_dim_is_a_size_of_its_own():
    model = parsed("(float[None, None] x, float[?] y) => (float z) { z = Neg(x) }")
    assert pt.from_onnx(model).signatures == ["f32[x_0, x_1], f32[y_0]"]
    assert pt.from_onnx(model, sizes={"x[1]": 3}).signatures == ["f32[x_0, 3], f32[y_0]"]


def test_an_axis_must_be_bound():
    model = parsed("""(float[n, 2] x, int64[1] a) => (float y) <int64[1] one = {1}>
        { b = Sub(one, a) y = ReduceSum<keepdims = 0>(x, b) }""")
    with pytest.raises(NotImplementedError, match=re.escape("pass constants={'a': ...}")):
        pt.from_onnx(model)
    op = pt.from_onnx(model, constants={"a": [0]})
    assert op.signatures == ["f32[n, 2]"]
    assert op(X).tolist() == [3, 7]


def test_an_input_with_an_initializer_is_a_constant_that_can_be_replaced():
    model = parsed("(float[2] x, float[2] w = {2, 3}) => (float[2] y) { y = Mul(x, w) }")
    w = np.float32([5, 7])
    ops = pt.from_onnx(model), pt.from_onnx(model, constants={"w": w})
    w[:] = 0
    assert [op(X[0]).tolist() for op in ops] == [[2, 6], [5, 14]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": {"bach": 1}}, "sizes: the model has no size 'bach'; it has 'batch'"),
        ({"sizes": {"batch": -1}}, "the size 'batch' must be a whole number"),
        ({"sizes": {"batch": 1.5}}, "the size 'batch' must be a whole number"),
        ({"constants": {"y": 1}}, "constants: the model has no input 'y'; it has 'x'"),
        ({"constants": {"x": [1, 2]}}, "'x' must be i64[batch, 2]: its shape is (2,)"),
        ({"constants": {"x": [[1, 2.5]]}}, "cannot hold its values"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        pt.from_onnx(parsed("(int64[batch, 2] x) => (int64 y) { y = Neg(x) }"), **options)


def test_one_error_lists_every_node_that_cannot_be_imported():
    graph = """(float[n] x, int64[1] axes, bool c) => (float y) {
        [noise] a = RandomNormalLike(x)
        b = Relu(a)
        d = vendor.Fused(b)
        e = Unsqueeze(x, axes)
        f = Cast<to = 17>(x)
        g = NoSuchOp(x)
        h = unlisted.Op(x)
        k = Upsample(x, x)
        y = If(c) <then_branch = p () => (r) { [inner] r = RandomUniformLike(d) },
                   else_branch = q () => (r) { r = Identity(x) }>
    }"""
    with pytest.raises(NotImplementedError) as caught:
        pt.from_onnx(parsed(graph, vendor=1))
    assert [line.partition(":")[0].strip() for line in str(caught.value).splitlines()] == [
        "cannot import model",
        "RandomNormalLike node 'noise'",
        "vendor.Fused node 2",
        "Unsqueeze node 3",
        "Cast node 4",
        "NoSuchOp node 5",
        "unlisted.Op node 6",
        "Upsample node 7",
        "RandomUniformLike node 'inner', in If node 8",
    ]


def test_inputs_that_are_no_tensors_are_listed_with_the_nodes():
    model = parsed(
        "(string[2] s, seq(float) t, float[] x) => (float y) { y = RandomNormalLike(x) }"
    )
    with pytest.raises(
        NotImplementedError, match=r"(?s)'s': .* string.*'t': .*'x': .*rank.*Random"
    ):
        pt.from_onnx(model)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("[sum] y = Add(x, i)", r"Add node 'sum': .*int64"),
        ("y = MatMul(x, x)", "MatMul node 0: Incompatible dimensions"),
        ("y = Transpose<perm = [0, 0]>(x)", "Transpose node 0: "),
    ],
)
def test_an_invalid_node_is_named(node, message):
    with pytest.raises(ValueError, match=message):
        pt.from_onnx(parsed(f"(float[2, 3] x, int64 i) => (float y) {{ {node} }}"))


def test_it_is_an_op_like_any_other():
    before = (model := parsed(AFFINE)).SerializeToString()
    op = pt.from_onnx(model)
    assert model.SerializeToString() == before
    assert pickle.loads(pickle.dumps(op))(X).tolist() == (X * [2, 3]).tolist()
    assert pt.op("f32[2, n]")(lambda x: op(op(x.T)).sum())(X) == (X.T * [4, 9]).sum()
    with pytest.raises(TypeError, match=r"x must be f32\[batch, 2\]"):
        op(X.astype(float))


def test_a_build_needs_only_numpy_to_run(path):
    out = path.parent / "out"
    assert main(["build", str(path), "-o", str(out), "--header", "--standalone"]) == 0
    names = ["my_model_v2.abi3.so", "my_model_v2.h", "my_model_v2.opkiln.so", "my_model_v2.pyi"]
    assert sorted(os.listdir(out)) == names
    code = """import sys, numpy, my_model_v2 as m
print(m.my_model_v2(numpy.ones((1, 2), 'f4')), {'onnx', 'opkiln'} & {*sys.modules})"""
    assert output(sys.executable, "-c", code, cwd=out) == "[[2. 3.]] set()"


def test_a_build_with_a_fixed_size(path, capsys):
    assert main(["build", str(path), "-o", str(path.parent), "--size", "batch=2"]) == 0
    assert capsys.readouterr().out.endswith(f"my-model.v2{SUFFIX}\n")
    code = "print(pt.load(sys.argv[1]).my_model_v2.signatures, 'onnx' in sys.modules)"
    assert python(code, path.parent) == "['f32[2, 2]'] False"


def test_explaining_names_the_nodes(path, capsys):
    assert main(["explain", str(path), "--size", "batch=4"]) == 0
    assert "Mul" in capsys.readouterr().out


def test_the_commands_report_errors_in_a_line(path, capsys):
    onnx.save(parsed("(float x) => (float y) { y = RandomNormalLike(x) }"), path)
    for source, *more in [path], [path.with_name("no.onnx")], ["ops.py", "--size", "n=1"]:
        assert main(["build", str(source), "-o", str(path.parent), *more]) == 1
    errors = capsys.readouterr().err
    assert re.search("(?s)RandomNormalLike node 0.*no.onnx.*--size is only for", errors)


def test_without_the_extra():
    code = "sys.modules['onnx'] = None; pt.from_onnx('m.onnx')"
    assert "needs opkiln's `onnx` extra" in python_error(code)
