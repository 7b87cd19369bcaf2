"""Defaults, choices, dtype variables, batch axes and structured results, in each way to ship."""

import ast
import os
import shutil
import sys

import numpy as np
import pytest
from processes import output, python, run, write_module

import opkiln.pytensor as pt
from opkiln.aot.building.header import header
from opkiln.aot.building.manifest import describe
from opkiln.aot.building.sources import ops_in, read_source
from opkiln.aot.building.stubs import stub
from opkiln.aot.building.targets import this_cpu
from opkiln.aot.cli import main
from opkiln.aot.format.artifact import SUFFIX

SOURCE = '''
from collections import namedtuple

Span = namedtuple("Span", "low count")

@pt.op("T[..., n], T[...]", T="f32 f64")
def ramp(row, scale=2.0):
    """Each element's distance from the first."""
    return (row - row[0]) * scale

@pt.op("f64[n], f64[n + 1] | None, 'sum' | 'max'")
def total(heights, edges=None, how="sum"):
    areas = heights if edges is None else heights * np.diff(edges)
    return {"value": getattr(np, how)(areas)}

@pt.op("f64[n], f64[(n - 3) // 2], f64")
def nested(x, half, limit=np.inf):
    return Span(x.min(), (x < limit).sum()), (None, {"a b": -half})
'''
#: `k` has the ops. Each way to ship them must print what the plain functions do, and these errors.
USE = """
import inspect
x, h, e = np.arange(24.0).reshape(2, 3, 4) ** 2, np.array([1.0, 2.0]), np.array([0.0, 5.0, 6.0])
same = lambda got, wanted: np.testing.assert_array_equal(got, wanted, strict=True)
for y in x, x.astype("f4"), x[0], x[0, 0], x[::-1, :, ::2], x[:0]:
    same(k.ramp(y), (y - y[..., :1]) * 2)
same(k.ramp(x, axis=0), (x - x[:1]) * 2)
same(k.ramp(x, scale=x[0, 0], axis=1), (x - x[:, :1]) * x[0, 0])
assert k.ramp(x, 1, out=(out := np.empty_like(x))) is out
same(out, x - x[..., :1])
assert [k.total(h), k.total(h, how="max"), k.total(h, e), k.total(h, e, "max")] == [
    {"value": value} for value in (3, 2, 7, 5)
]
span, (none, named) = k.nested(x[0].ravel()[:6], h[:1])
assert (type(span).__name__, span.low, span.count, none, named) == ("Span", 0, 6, None, {"a b": -1})
assert k.nested(e, h[:0], limit=5.5)[0].count == 2
print(k.ramp.signatures, k.total.signatures, k.nested.signatures, k.ramp.__doc__)
print([*inspect.signature(k.total).parameters][:3])
for call in "total(h, h)", "total(h, how='mean')", "ramp(x, axis=3)", "ramp(x, h)", "nested(e, e)":
    try:
        eval(f"k.{call}")
    except (IndexError, ValueError) as error:
        print(type(error).__name__, error)
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_module(tmp_path_factory.mktemp("signatures") / "stats.py", SOURCE)


@pytest.fixture(scope="module")
def expected(source):
    printed = python("import stats as k" + USE, cwd=source.parent)
    assert printed.count("Error") == 5
    return printed


def no_compiler(tmp_path):
    return {"OPKILN_JIT": 0, "OPKILN_CACHE_DIR": tmp_path / "empty"}


def built(source, folder, *flags):
    assert main(["build", str(source), "-o", str(folder), *flags]) == 0
    return folder


def manifest_of(**ops):
    source = ops_in("lib", ops)
    return describe("lib", source.funcs, this_cpu(), source.docs, {})


def test_in_a_wheel(source, expected, tmp_path):
    shutil.copy(source, tmp_path)
    (tmp_path / "pyproject.toml").write_text('[tool.opkiln]\nmodules = ["stats"]')
    built(tmp_path / "pyproject.toml", tmp_path)
    assert python("import stats as k" + USE, cwd=tmp_path, **no_compiler(tmp_path)) == expected


def test_in_a_standalone_module(source, expected, tmp_path):
    code = "import sys; sys.modules['opkiln'] = None; import numpy as np, stats as k" + USE
    folder = built(source, tmp_path, "--standalone")
    assert output(sys.executable, "-c", code, cwd=folder) == expected


def test_loaded_and_pickled(source, expected, tmp_path):
    dump = """
    import pickle, stats, types
    k = pt.load(sys.argv[1])
    ops = types.SimpleNamespace(ramp=k.ramp, total=stats.total, nested=stats.nested)
    with open(sys.argv[1] + "/ops", "wb") as file:
        pickle.dump(ops, file)
    """
    python(dump, built(source, tmp_path, "--header"), cwd=source.parent)
    for load in "k = pt.load('.')", "import pickle; k = pickle.load(open('ops', 'rb'))":
        assert python(load + USE, cwd=tmp_path, **no_compiler(tmp_path)) == expected


def test_inspect(source, tmp_path, capsys):
    assert main(["inspect", str(built(source, tmp_path, "--header") / f"stats{SUFFIX}")]) == 0
    *lines, last = capsys.readouterr().out.partition("targets:")[2].splitlines()[1:]
    assert "limit: f64 = inf) -> (Span(low=f64[], count=i64[]), (None, {'a b': f64[" in last
    assert lines == [
        "ramp(row: f32[..., n], scale: f32[...] = 2.0, *, axis=-1) -> f32[..., n]",
        "ramp(row: f64[..., n], scale: f64[...] = 2.0, *, axis=-1) -> f64[..., n]",
        "total(heights: f64[n], edges: f64[n + 1], how: 'sum' = 'sum') -> {'value': f64[]}",
        "total(heights: f64[n], edges: f64[n + 1], how: 'max') -> {'value': f64[]}",
        "total(heights: f64[n], edges: None = None, how: 'sum' = 'sum') -> {'value': f64[]}",
        "total(heights: f64[n], edges: None = None, how: 'max') -> {'value': f64[]}",
    ]


@pytest.mark.parametrize("name", ["bare.py", "pyproject.toml"])
def test_a_bare_op_is_refused(tmp_path, capfd, name):
    write_module(tmp_path / "bare.py", "double = pt.op(lambda x: x * 2)")
    (tmp_path / "pyproject.toml").write_text('[tool.opkiln]\nmodules = ["bare"]')
    assert main(["build", str(tmp_path / name), "-o", str(tmp_path / "out")]) == 1
    printed = capfd.readouterr().err
    assert printed.startswith("opkiln: error: double has no signatures")
    assert "double.signatures" in printed
    assert not (tmp_path / "out").exists()


PROGRAM = r"""
#include "stats.h"
int main(void) {
    const double h[] = {1, 2}, e[] = {0, 5, 6}, x[] = {1, 2, 4, 8, 16, 32}, by[] = {1, 10, 100};
    const float small[] = {1, 3}, one = 1;
    double v[4], y[6], low, half;
    float z[2];
    int64_t count;
    opkiln_error error;
    int status = stats_total_with_edges_sum(h, e, 2, v, NULL);
    status |= stats_total_with_edges_max(h, e, 2, v + 1, NULL);
    status |= stats_total_no_edges_sum(h, 2, v + 2, NULL);
    status |= stats_total_no_edges_max(h, 2, v + 3, NULL);
    printf("%g %g %g %g\n", v[0], v[1], v[2], v[3]);
    status |= stats_ramp_f64(x, by, 2, 1, 3, y, NULL);
    printf("%g %g %g\n", y[2], y[4], y[5]);
    status |= stats_ramp_f64_columns(x, by, 1, 2, 3, y, NULL);
    printf("%g %g %g\n", y[3], y[4], y[5]);
    status |= stats_ramp_f32(small, &one, 1, 1, 2, z, NULL);
    status |= stats_nested(x, by, 5, 6, &low, &count, &half, NULL);
    printf("%g %g %d %g\n", (double)z[1], low, (int)count, half);
    printf("%d\n", stats_nested(x, by, 5, 2, &low, &count, &half, &error) != 0);
    return status;
}
"""


@pytest.mark.parametrize("compiler", ["cc -std=c99", "c++ -x c++"])
def test_a_c_program(source, tmp_path, compiler):
    if not shutil.which(compiler.split()[0]):
        pytest.skip("there is no such compiler")
    text = (built(source, tmp_path, "--header") / "stats.h").read_text()
    for comment in [
        "For edges = None, how = 'max'.",
        "Python's defaults, which C must pass: limit = inf.",
        "row, scale, each result are the first and the last: [batch0, ..., batch1].",
        "result1 is Python's result[0].count.\n   result2 is Python's result[1][1]['a b'].",
    ]:
        assert comment in text
    (tmp_path / "main.c").write_text(PROGRAM)
    flags = "-Wall -Wextra -pedantic -Werror main.c -L. -l:stats.opkiln.so -Wl,-rpath,."
    output(*compiler.split(), *flags.split(), cwd=tmp_path)
    printed = output("./a.out", cwd=tmp_path).splitlines()
    assert printed == ["7 5 3 2", "3 80 240", "7 140 2800", "2 1 3 -1", "1"]


def functions_in(text):
    lines = (line.partition("(")[0].split() for line in text.splitlines())
    return [x[-1] for x in lines if x[:2] == ["static", "inline"] and x[-1].startswith("lib_")]


@pytest.mark.parametrize(
    ("signatures", "names"),
    [
        (["f32[n], f32[n]", "f64[n], f32[n]"], "f32 f64"),
        (["f32[n], f32[n]", "f32[n], f64[n]"], "f32 f64"),
        (["f32[n], f32", "f32[n, m], f32", "f32[n], f32[]"], "1d_scalar 2d_scalar 1d_0d"),
        (["f32[2], f32", "f32[n, 3], f32", "f32[n, 4], f32"], "1d_2 2d_nx3 2d_nx4"),
        (["f32[n], True | 1 | -1 | None"], "y_true y_1 y_minus_1 no_y"),
        (["f32[n] | f64[n], 'a' | 'b'"], "f32_a f32_b f64_a f64_b"),
        (["f32[n], 'a b' | 'a-b' | '*/ #error'"], "a_b a_b_2 error"),
    ],
)
def test_names_in_c(signatures, names):
    text = header(manifest_of(f=pt.op(*signatures)(lambda x, y: -x)))
    assert functions_in(text) == [f"lib_f_{name}" for name in names.split()]
    assert "*/ #error" not in text


def test_released_names_in_c_stay():
    """The number counts the words of `opkiln.h`, so a new word there would change it."""
    text = header(manifest_of(f=pt.op("f32[n]", "f32[n, m]")(lambda x: -x)))
    assert "#define lib_f_f32 lib_f_1d\n" in text
    assert "#define lib_f_f32240 lib_f_2d\n" in text


#: mypy must accept each line but those that ignore an error, which it must find.
TYPED = """
from typing import assert_type
import numpy as np
from numpy.typing import NDArray
import lib, stats

F32 = NDArray[np.float32]
F64 = NDArray[np.float64]

def use(x: F32, y: F64) -> None:
    assert_type(stats.ramp(x), F32)
    assert_type(stats.ramp(y, y, axis=0, out=y), F64)
    assert_type(stats.ramp(x, np.float32(2)), F32)
    assert_type(stats.total(y)["value"], F64)
    stats.total(y, how="max"), stats.total(y, y, "max"), stats.total(y, None)
    span, (none, named) = stats.nested(y, y, limit=np.float32(1))
    assert_type((span.count, none, named["a b"]), tuple[NDArray[np.int64], None, F64])
    assert_type(lib.ranks(x), F32)
    assert_type(lib.by_rank(x), F32 | tuple[F32, F32])
    assert_type(lib.gap(x, how="index"), NDArray[np.int64])
    assert_type(lib.gap(x, 2, "index"), NDArray[np.int64])
    assert_type(lib.gap(x), F32)
    assert_type(lib.numbers(1), NDArray[np.int64])
    assert_type(lib.numbers(1.5), F64)
    assert_type(lib.float(x, 1.5), F32)
    stats.total(y, how="mean")  # type: ignore[arg-type]
    stats.total(x)  # type: ignore[arg-type]
    stats.total(y, axis=0)  # type: ignore[call-arg]
    stats.total(y)["other"]  # type: ignore[typeddict-item]
    stats.ramp("a")  # type: ignore[call-overload]
    stats.nested(y)  # type: ignore[call-arg]
"""


def test_a_stub_passes_mypy_and_checks_calls(source, tmp_path):
    scale = pt.op("f32[n], f64")(lambda x, np: x * np)
    ops = dict.fromkeys(["float", "np", "overload", "NDArray", "tuple", "Literal"], scale) | {
        "ranks": pt.op("f32[n]", "f32[n, m]", "f32[]")(lambda x: -x),
        "by_rank": pt.op("f32[n]", "f32[n, m]")(lambda x: (x, -x) if x.ndim == 2 else x),
        "gap": pt.op("f32[n], f64, 'value' | 'index'")(
            lambda x, by=1.0, how="value": x * by if how == "value" else np.argmax(x)
        ),
        "numbers": pt.op("i64", "f64", "bool")(lambda x: pt.asarray(x * 1)),
        "flags": pt.op("f32[n], True | 1 | i64 | '\"\\n'")(lambda x, y: x if y is True else (x,)),
        "halves": pt.op("bf16[n]", "f16[n]")(lambda x: -x),
    }
    (tmp_path / "lib.pyi").write_text(stub(manifest_of(**ops)))
    found = read_source(str(source))
    text = stub(describe("stats", found.funcs, this_cpu(), found.docs, {}))
    (tmp_path / "stats.pyi").write_text(text)
    defined = [x.name for x in ast.parse(text).body if isinstance(x, ast.FunctionDef)]
    assert defined == ["ramp", "ramp", "total", "nested"]
    (tmp_path / "use.py").write_text(TYPED)
    done = run(
        sys.executable, "-m", "mypy", "--strict", f"--cache-dir={os.devnull}", ".", cwd=tmp_path
    )
    assert done.returncode == 0, done.stdout + done.stderr
