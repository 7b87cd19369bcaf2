"""Calls of ops that write their arguments: a write reaches the caller, or the call is refused."""

import array
import ast
import pickle
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from processes import output, write_module

import opkiln.pytensor as pt
from opkiln.aot.cli import main
from opkiln.aot.format import artifact
from opkiln.aot.format.artifact import SUFFIX
from opkiln.aot.runtime import native

SOURCE = """
@pt.op("f64[n], f64[n]")
def add_to(x, y):
    x += y

@pt.op("f64[n]")
def drain(x):
    before = x * 2
    x[:] = 0
    return before
"""


@pt.op("f32[n], f32[n]", "f64[n], f64[n]")
def add_to(x, y):
    x += y


@pt.op("f64[n]")
def drain(x):
    before = x * 2
    x[:] = 0
    return before


@pt.op("f64[]")
def bump(counter):
    counter[...] += 1


class OnlyDLPack:
    def __init__(self, x, copy=None):
        self.x, self.copy = x, copy

    def __dlpack__(self, **options):
        return self.x.__dlpack__(**options | {"copy": self.copy})

    def __dlpack_device__(self):
        return self.x.__dlpack_device__()


class Convertible:
    """As in several libraries, it ignores `copy`."""

    def __init__(self, convert):
        self.convert = convert

    def __array__(self, dtype=None, copy=None):
        return self.convert()


def read_only(x):
    x.flags.writeable = False
    return x


SHARING = {
    "ndarray": lambda x: x,
    "subclass": lambda x: x.view(np.recarray),
    "Tensor": pt.asarray,
    "buffer": memoryview,
    "DLPack": OnlyDLPack,
    "__array__": lambda x: Convertible(x.view),
    "interface": lambda x: SimpleNamespace(__array_interface__=x.__array_interface__),
}


@pytest.mark.parametrize("kind", SHARING)
@pytest.mark.parametrize("step", [1, -2])
def test_a_write_reaches_whatever_shares_memory(kind, step):
    x, wanted, y = np.arange(6.0), np.arange(6.0), np.arange(6.0)[::step] * 10
    wanted[::step] += 2 * y
    assert add_to(SHARING[kind](x[::step]), y) is None
    assert add_to(y=y.tolist(), x=SHARING[kind](x[::step])) is None
    assert_array_equal(x, wanted)


@pytest.mark.parametrize("kind", SHARING)
def test_a_read_only_argument_is_named(kind):
    x = read_only(np.zeros(3))
    add_to(np.zeros(3), x)
    with pytest.raises(ValueError, match="add_to writes to x, which is read-only"):
        add_to(SHARING[kind](x), np.ones(3))
    assert not x.any()


def test_a_plain_call_stays_in_native_code():
    add_to(x := np.zeros(2), y := np.ones(2))
    table, _ = add_to.__call__.__self__
    call = native.bind((table, lambda *_: "Python"))
    assert (call(x, y), call(pt.asarray(x), y), x.tolist()) == (None, None, [3, 3])
    assert call(read_only(x), y) == "Python"


def test_python_arrays_misaligned_ones_and_empty_ones():
    add_to(items := array.array("d", [1, 2]), np.ones(2))
    add_to(misaligned := np.zeros(17, np.uint8)[1:].view(np.float64), np.ones(2))
    add_to(array.array("d"), np.ones(0))
    assert (items.tolist(), misaligned.tolist()) == ([2, 3], [1, 1])


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        ([1.0, 2.0], "is a list"),
        ((1.0, 2.0), "is a tuple"),
        (np.ones(2, ">f8"), "is byte-swapped"),
        (memoryview(np.ones(2, ">f8")), "converts to a copy, as its type is memoryview"),
        (Convertible(lambda: np.ones(2)), "converts to a copy, as its type is Convertible"),
        (OnlyDLPack(np.ones(2), copy=True), "converts to a copy, as its type is OnlyDLPack"),
    ],
)
def test_what_would_be_copied_is_refused(x, cause):
    with pytest.raises(TypeError, match=f"add_to writes to x, which {cause}"):
        add_to(x, np.ones(2))


def test_a_0d_array_is_written_and_a_scalar_is_refused():
    bump(counter := np.zeros(()))
    bump(pt.asarray(counter))
    assert counter == 2
    for scalar in 1.0, np.float64(1), pt.asarray([1.0])[0]:
        with pytest.raises(TypeError, match="bump writes to counter, which is a scalar"):
            bump(scalar)


def test_a_mismatch_is_reported_first():
    with pytest.raises(TypeError, match=r"x must be f32\[n\] or f64\[n\], got i64\[2\]"):
        add_to(read_only(np.arange(2)), np.ones(2))


def test_overlap_is_refused_even_where_a_conversion_would_hide_it():
    x = np.ones(4)
    for y in x, x[::-1], memoryview(x), x.view(">f8"):
        with pytest.raises(ValueError, match=r"add_to.*overlap"):
            add_to(x, y)
    assert x.tolist() == [1] * 4


def test_out_takes_what_is_returned():
    x, out = np.arange(3.0), np.empty(3)
    assert drain(x, out=out) is out
    assert (x.tolist(), out.tolist()) == ([0, 0, 0], [0, 2, 4])
    assert drain(out, out=out).tolist() == [0, 4, 8]
    with pytest.raises(ValueError, match="out= needs 1 arrays, got 2"):
        drain(out, out=(x, x))
    for given in x, ():
        with pytest.raises(ValueError, match="out= cannot be used, as it returns None"):
            add_to(out, np.ones(3), out=given)
    assert out.tolist() == [0, 4, 8]


def test_on_cuda(cuda):
    x, y = (pt.asarray(np.arange(n, dtype=float)).to("cuda") for n in (6, 3))
    assert add_to(x[::-2], y) is None
    add_to(OnlyDLPack(x[:3]), y)
    add_to(SimpleNamespace(__cuda_array_interface__=x[3:].__cuda_array_interface__), y)
    assert x.tolist() == [0, 4, 4, 4, 5, 7]
    assert (drain(x[:3], out=y).tolist(), x.tolist()) == ([0, 8, 8], [0, 0, 0, 4, 5, 7])
    for target, error, text in [
        (pt.broadcast_to(x[:1], (3,)), ValueError, "writes to x, which is read-only"),
        (OnlyDLPack(x[:3], copy=True), TypeError, "converts to a copy"),
        (np.ones(3), ValueError, "x is on cpu, and y is on cuda:0"),
        (y, ValueError, "overlap"),
    ]:
        with pytest.raises(error, match=text):
            add_to(target, y)


def test_a_pickle_writes_too():
    loaded = pickle.loads(pickle.dumps(drain))
    x = np.ones(2)
    assert (loaded(x).tolist(), x.tolist()) == ([2, 2], [0, 0])


def test_ir_text_builds_a_version_that_older_releases_refuse(tmp_path, capsys, monkeypatch):
    (tmp_path / "ops.mlir").write_text(drain.ir())
    assert main(["build", str(tmp_path / "ops.mlir"), "-o", str(tmp_path)]) == 0
    path = tmp_path / f"ops{SUFFIX}"
    assert main(["inspect", str(path)]) == 0
    printed = capsys.readouterr().out
    assert "version 2 or later" in printed
    assert printed.endswith("drain(x: f64[n]) -> f64[n]; writes x\n")
    x = np.ones(1)
    assert (pt.load(path).drain(x).tolist(), x.tolist()) == ([2], [0])
    monkeypatch.setattr(artifact, "RUNTIME_VERSION", 1)
    with pytest.raises(pt.ArtifactError, match="needs runtime version 2"):
        pt.load(path)


@pytest.mark.parametrize(("error", "version"), [("IndexError", 1), ("AssertionError", 2)])
def test_a_new_exception_needs_version_2(tmp_path, error, version):
    text = pt.op("f64[n]")(lambda x: x[3]).ir().replace("IndexError", error)
    (tmp_path / "ops.mlir").write_text(text.replace("version = 1", "version = 3"))
    assert main(["build", str(tmp_path / "ops.mlir"), "-o", str(tmp_path)]) == 0
    assert artifact.read(tmp_path / f"ops{SUFFIX}")[0].oldest_runtime == version
    with pytest.raises((IndexError, AssertionError), match="index 3") as caught:
        getattr(pt.load(tmp_path), "<lambda>")(np.ones(2))
    assert caught.typename == error


def build(folder, flag):
    source = write_module(folder / "writers.py", SOURCE)
    assert main(["build", str(source), "-o", str(folder / "out"), flag]) == 0
    return folder / "out"


def test_a_standalone_module_and_its_stub(tmp_path):
    code = """
import sys
sys.modules["opkiln"] = None
import numpy as np, writers
x = np.ones(2)
print(writers.add_to(x, x + 1), writers.add_to(memoryview(x), y=[1.0, 2.0]), x)
for refused in [1.0], np.broadcast_to(1.0, 1):
    try:
        writers.drain(refused)
    except (TypeError, ValueError) as error:
        print(error)
"""
    folder = build(tmp_path, "--standalone")
    assert output(sys.executable, "-c", code, cwd=folder).splitlines() == [
        "None None [4. 5.]",
        "drain writes to x, which is a list; pass an array",
        "drain writes to x, which is read-only",
    ]
    stub = ast.unparse(ast.parse((folder / "writers.pyi").read_text()))
    assert "from typing import Annotated" in stub
    vector = "NDArray[np.float64]"
    assert f"def add_to(x: Annotated[{vector}, 'written'], y: {vector}) -> None:" in stub


@pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")
def test_a_c_program(tmp_path):
    header = (build(tmp_path, "--header") / "writers.h").read_text()
    assert "/* f64[n], f64[n] -> None; writes x */" in header
    assert "writers_add_to(double *x_, const double *y_, int64_t n_, opkiln_error *error)" in header
    (tmp_path / "main.c").write_text(r"""
#include "writers.h"
int main(void) {
    double x[] = {1, 2, 3}, before[2];
    const double y[] = {10, 20, 30};
    int status = writers_add_to(x, y, 3, NULL);
    status |= writers_drain(x, 2, before, NULL);
    printf("%g %g %g ", before[1], x[1], x[2]);
    printf("%d\n", (int)writers_add_to(x, x + 1, 2, NULL));
    return status;
}
""")
    flags = "-Wall -Wextra -pedantic -Werror -Iout main.c -Lout -l:writers.opkiln.so -Wl,-rpath,out"
    output("cc", *flags.split(), cwd=tmp_path)
    assert output("./a.out", cwd=tmp_path).strip() == "44 0 33 2"
