"""Printed IR parses back to itself, here and through MLIR's own tool."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from folders import ROOT
from ir_samples import CONSTANTS, constant, every_op, every_op_body, func

import opkiln.pytensor as pt
from opkiln.aot.cli import main
from opkiln.ir import dtypes
from opkiln.ir.builder import Builder
from opkiln.ir.errors import Location
from opkiln.ir.graph import nested
from opkiln.ir.ops import OPS
from opkiln.ir.parser import parse_ir
from opkiln.ir.printer import print_ir
from opkiln.ir.scalar import REDUCTIONS, SCALAR_OPS
from opkiln.ir.signature import parse_signature

MLIR_OPT = shutil.which("mlir-opt-19") or shutil.which("mlir-opt")
needs_mlir = pytest.mark.skipif(not MLIR_OPT, reason="mlir-opt is not installed")


def mlir_opt(text, *flags):
    command = [MLIR_OPT, "--allow-unregistered-dialect", *flags]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def returning(*arrays):
    builder = Builder("f", {})
    return builder.finish([builder.value("constant", value=x) for x in arrays], True)


def bits(arrays):
    return [(x.dtype, x.shape, x.tobytes()) for x in arrays]


def constants_in(text):
    return [op["value"] for op in parse_ir(text)[0].operations]


def every_fn():
    builder = Builder(
        "f", dict(zip("bif", parse_signature("bool[n], i32[n], f64[n]"), strict=True))
    )
    b, i, f = builder.func.arguments.values()
    results = [builder.value("reduce", f, fn=fn, axes=(0,)) for fn in REDUCTIONS]
    examples = {"i": i, "f": f, "c": builder.value("cast", f, dtype=dtypes.C64)}
    for fn, op in SCALAR_OPS.items():
        x = next(examples[kind] for kind in "fic" if kind in op.kinds)
        operands = [b, f, f] if fn == "where" else [x] * op.arity
        results.append(builder.value("map", *operands, fn=fn))
    return print_ir([builder.finish(results, True)])


GROWING = {"unsize", "measure", "splice"}


def test_a_list_round_trips():
    @pt.op("f64[n]")
    def positives(x):
        return np.array([value for value in x if value > 0])

    (parsed,) = parse_ir(positives.ir())
    assert {op.name for op in nested(parsed.operations)} >= GROWING
    assert print_ir([parsed]) == positives.ir()


def test_a_repeat_round_trips():
    text = pt.op("f32[n], i64[n]")(lambda x, counts: pt.repeat(x, counts)).ir()
    assert '"opkiln.repeat"' in text
    assert print_ir(parse_ir(text)) == text


def test_every_op_round_trips_with_its_location():
    (parsed,) = parse_ir(every_op.ir())
    # In test_loops, test_stride_op, test_stencils, test_bitcast and test_bufferisation.
    elsewhere = {"for", "while", "stride", "let", "bitcast", "range", "if", "repeat", *GROWING}
    elsewhere |= {"sort", "order", "window", "contract"}  # In test_stored_ir.
    elsewhere |= {"detach"}  # In test_canonicalise.
    assert {op.name for op in parsed.operations} == set(OPS) - elsewhere
    assert all(op.location.file.endswith("ir_samples.py") for op in parsed.operations)
    assert print_ir([parsed]) == every_op.ir()


def test_every_scalar_op_and_reduction_round_trips():
    assert print_ir(parse_ir(every_fn()), locations=False) == every_fn()


@pytest.mark.parametrize("name", CONSTANTS)
def test_constants_keep_every_bit(name):
    assert bits(constants_in(print_ir([returning(CONSTANTS[name])]))) == bits([CONSTANTS[name]])


@pytest.mark.parametrize(
    ("dense", "type", "expected"),
    [
        ("dense<1.5> : tensor<2x2xf32>", "f32[2, 2]", [[1.5, 1.5], [1.5, 1.5]]),
        ("dense<[1, -2]> : tensor<2xf64>", "f64[2]", [1.0, -2.0]),
        ("dense<[0x10, 007]> : tensor<2xui8>", "u8[2]", [16, 7]),
        ("dense<1.0e60> : tensor<f32>", "f32[]", np.inf),
        ('dense<"0x05"> : tensor<3xi1>', "bool[3]", [True, False, True]),
        ('dense<"0x010001"> : tensor<3xi1>', "bool[3]", [True, False, True]),
        ("dense<[[], []]> : tensor<2x0xi32>", "i32[2, 0]", [[], []]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_other_spellings_of_constants(dense, type, expected):
    assert constants_in(constant(dense, type))[0].tolist() == expected


@pytest.mark.parametrize("name", ["größe", "a b", "0", 'say "\\"\n', "\udcff"])
def test_any_name_round_trips(name):
    builder = Builder(name, {name: parse_signature("f32[n]")[0]}, Location(name, 1, 2))
    negated = builder.value("map", builder.func.arguments[name], fn="negative")
    (parsed,) = parse_ir(print_ir([builder.finish([negated], False)]))
    assert (parsed.name, list(parsed.arguments), parsed.location) == (name, [name], (name, 1, 2))


@pytest.mark.parametrize("results", [0, 1, 2])
def test_a_tuple_stays_a_tuple(results):
    (parsed,) = parse_ir(pt.op("f32[n]")(lambda x: (x,) * results).ir())
    assert (parsed.returns_tuple, len(parsed.results)) == (True, results)


def test_hand_written_text_may_leave_out_what_has_a_default():
    text = """
    "opkiln.func"() ({  // a comment
    ^bb0(%x: !opkiln.tensor<f32[n, 3]> loc("k.py":2:7)):
      %0 = "opkiln.slice"(%x) {axis = 0 : i64, start = 0 : i64, size = #opkiln.size<min(n, 10)>}
          : (!opkiln.tensor<f32[n, 3]>) -> !opkiln.tensor<f32[min(n, 10), 3]> loc("k.py":3:12)
      "opkiln.return"(%0) : (!opkiln.tensor<f32[min(n, 10), 3]>) -> () loc("k.py":3:5)
    }) {sym_name = "head", version = 1 : i64} : () -> () loc("k.py":2:1)
    """
    (head,) = parse_ir(text)
    (op,) = head.operations
    assert (list(head.arguments), op["step"], op.location) == (["x"], 1, ("k.py", 3, 12))


def test_the_manuals_examples_parse():
    blocks = re.findall(r"```mlir\n(.*?)```", (ROOT / "docs/ir.md").read_text(), re.DOTALL)
    assert [func.name for func in parse_ir("".join(blocks))] == ["head", "powers"]


def test_sizes_are_compared_in_normal_form():
    text = func(
        "%x: T<f32[a, b]>",
        "%0 = @iota() {size = S<(a + 1) * (b + 1) - 1>} : () -> T<i64[b + a + b * a]>",
        "@return(%0) : (T<i64[a * b + a + b]>) -> ()",
    )
    assert str(parse_ir(text)[0].results[0].type) == "i64[a * b + a + b]"


@needs_mlir
@pytest.mark.parametrize("flags", [["--verify-roundtrip"], ["--mlir-print-debuginfo"]])
def test_mlir_reads_our_text_and_we_read_its(flags):
    text = every_op.ir() + every_fn() + pt.op("f32[n]")(lambda größe: (-größe,)).ir()
    text += (ROOT / "tests/stored/ir-1.mlir").read_text()  # Loops, and an overload of every_op.
    text = print_ir(parse_ir(text))
    ours, theirs = parse_ir(text), parse_ir(mlir_opt(text, *flags))
    assert print_ir(theirs, locations=False) == print_ir(ours, locations=False)


@needs_mlir
def test_constants_keep_every_bit_through_mlir():
    text = mlir_opt(print_ir([returning(*CONSTANTS.values())]))
    assert bits(constants_in(text)) == bits(CONSTANTS.values())


@needs_mlir
def test_what_mlir_writes_builds_and_runs(tmp_path):
    (tmp_path / "ops.mlir").write_text(mlir_opt(every_op.ir()))
    assert main(["build", str(tmp_path / "ops.mlir"), "-o", str(tmp_path)]) == 0
    x, rows = np.arange(-4, 11, dtype=np.float32).reshape(5, 3), np.array([4, -5])
    results = pt.load(tmp_path).every_op(x, rows=rows, stop=-1)
    for got, expected in zip(results, every_op_body(np, x, rows, -1), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
