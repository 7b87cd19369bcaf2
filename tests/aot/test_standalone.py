"""Builds that run without opkiln: extension modules, C programs, and other systems."""

import ast
import os
import sys

import pytest
from processes import output, python, run, write_module
from shipped_ops import OPKILN, PRINTED, PROGRAM, SOURCE, build, needs, needs_zig


def test_a_standalone_module(tmp_path):
    path = build(tmp_path, "--standalone")
    assert (path.name, path.stat().st_size < 500_000) == ("ops.abi3.so", True)
    code = """
import pickle, sys
sys.modules["opkiln"] = None
import numpy as np, ops
x = np.float32([[0, 0], [-np.inf, 1]])
assert ops.softmax(x, 2).tolist() == [[0.5, 0.5], [0, 1]]
assert not [name for name in sys.modules if name.endswith(".calls")], "a plain call needs no Python"
tables = [op.__call__.__self__[0] for op in (ops.softmax, ops.positives, ops.pick)]
assert ops.softmax(double=2, x=x.T.astype(">f8"), out=(out := np.ones((2, 2)))) is out
assert out[0, 0] == 1
assert [a.tolist() for a in ops.positives(x[1])] == [[1], [1]]
for op, table in zip((ops.softmax, ops.positives, ops.pick), tables):
    assert table == op._general().__call__.__self__[0], "the start-up code's table has drifted"
assert pickle.loads(pickle.dumps(ops.pick)) is ops.pick
print(ops.__all__, ops.softmax.__doc__[:21])
ops.pick(np.ones((3, 2), "i4"), x)
"""
    done = run(sys.executable, "-c", code, cwd=path.parent, PATH="")
    assert done.stdout == "['softmax', 'positives', 'pick'] Rows that sum to one.\n", done.stderr
    assert done.stderr.endswith("TypeError: pick: rows must be i64[k], got f32[2, 2]\n")
    stub = ast.parse(path.with_name("ops.pyi").read_text())
    functions = [node for node in stub.body if isinstance(node, ast.FunctionDef)]
    assert [f.name for f in functions] == ["softmax", "softmax", "positives", "pick"]
    assert ast.get_docstring(functions[0]).endswith("''' \\ é")
    assert ast.unparse(functions[3].returns) == "NDArray[np.int64]"


def test_standalone_modules_share_one_pool(tmp_path):
    paths = [build(tmp_path, "--standalone", name=name) for name in ("one", "two")]
    code = """
    import one, two
    x = np.ones((1000, 1000), "f4")
    one.softmax(x, 1), two.softmax(x, 1), pt.exp(pt.asarray(x))
    print(len(os.listdir("/proc/self/task")), end=" ")
    pt.set_num_threads(5)
    two.softmax(x, 1)
    print(len(os.listdir("/proc/self/task")))
    """
    assert python(code, cwd=paths[0].parent, OPKILN_NUM_THREADS=3) == "3 5"


@pytest.mark.parametrize(
    ("compiler", "target", "runner"),
    [
        pytest.param("cc -std=c99", "cpu", "", marks=needs("cc")),
        pytest.param("c++ -x c++", "x86_64-linux", "", marks=needs("c++")),
        pytest.param(
            "aarch64-linux-gnu-gcc",
            "aarch64-linux",
            "qemu-aarch64 -L /usr/aarch64-linux-gnu",
            marks=needs("aarch64-linux-gnu-gcc", "qemu-aarch64"),
        ),
    ],
)
def test_a_c_program(tmp_path, compiler, target, runner):
    path = build(tmp_path, "--header", "--target", target)
    (tmp_path / "main.c").write_text(PROGRAM)
    flags = f"-Wall -Wextra -pedantic -Werror -Iout main.c -Lout -l:{path.name} -Wl,-rpath,out -lm"
    output(*compiler.split(), *flags.split(), cwd=tmp_path)
    for threads in ("", 1, 5):
        printed = output(*runner.split(), "./a.out", cwd=tmp_path, OPKILN_NUM_THREADS=threads)
        assert printed.splitlines() == PRINTED


@needs("aarch64-linux-gnu-ld")
def test_a_cross_build_is_inspected_but_not_loaded(tmp_path):
    path = build(tmp_path, "--target", "aarch64-linux")
    assert output(OPKILN, "inspect", path).splitlines()[2:] == [
        "runtime:  version 1 or later",
        "targets:  aarch64-linux: armv8-a",
        "softmax(x: f32[n, m], double: f32) -> f32[n, m]",
        "softmax(x: f64[n, m], double: f64) -> f64[n, m]",
        "positives(x: f32[n]) -> (f32[count0], i64[count0])",
        "pick(table: i32[n, 2], rows: i64[k]) -> i64[2]",
    ]
    assert (
        "another kind of processor"
        in run(sys.executable, "-c", f"import opkiln.pytensor as pt; pt.load('{path}')").stderr
    )


@needs_zig
def test_builds_with_nothing_on_the_path(tmp_path):
    path = build(tmp_path, "--standalone", PATH="", OPKILN_CACHE_DIR=tmp_path / "cache")
    assert python("import ops; print(ops.positives(np.float32([2]))[0])", cwd=path.parent) == "[2.]"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--target cpu --target aarch64-linux", "one build is for one system"),
        ("--target arm64-macos", "does not run on arm64-macos"),
        ("--target x86_64-linux-musl", "does not run on x86_64-linux-musl"),
        ("--standalone --target cuda", "for the CPU only"),
        ("--target windows", "aarch64-linux"),
    ],
)
def test_what_cannot_be_built_is_named(tmp_path, flags, cause):
    done = run(
        OPKILN, "build", write_module(tmp_path / "ops.py", SOURCE), "-o", tmp_path, *flags.split()
    )
    assert done.returncode
    assert cause in done.stderr


def test_an_unsupported_machine_is_named(monkeypatch):
    from opkiln.aot.building import targets

    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "", "", "", "riscv64")))
    with pytest.raises(targets.BuildError, match="this is riscv64-linux"):
        targets.parse_targets(["cpu"])
