"""`opkiln build`, and `pt.load` of what it writes."""

import os
import shutil
import sys

import numpy as np
import pytest
from ir_samples import chain
from processes import build, output, python, run, write_module

import opkiln.pytensor as pt
from opkiln.aot.cli import main
from opkiln.aot.format.artifact import SUFFIX

X = np.float32([1, 2, 3])
SCALE = '''
@pt.op("f32[n]", "i64[n]")
def scale(x):
    """Multiplies."""
    return x * {}

negate = pt.op("f32[n]")(lambda x: -x)
'''


@pytest.fixture
def opkiln_build(tmp_path, monkeypatch, capsys):
    """Builds into `out`, in this process. Gives the last line that the command prints."""
    monkeypatch.chdir(tmp_path)

    def run(source, status=0):
        assert main(["build", str(source), "-o", "out"]) == status
        return "".join(capsys.readouterr()).splitlines()[-1]

    return run


def test_a_python_file(tmp_path):
    path = build(write_module(tmp_path / "my kernels-1.py", SCALE.format(2)))
    assert list((tmp_path / "built").iterdir()) == [path]
    assert path.name == f"my kernels-1{SUFFIX}"
    for kernels in (pt.load(path), pt.load(str(path.parent))):
        assert dir(kernels) == ["negate", "scale"]
        assert kernels.scale.__doc__ == "Multiplies."
        assert kernels.scale(X).tolist() == kernels.scale(np.arange(1, 4)).tolist() == [2, 4, 6]
        assert kernels.negate(x=X).tolist() == [-1, -2, -3]
    with pytest.raises(AttributeError, match="has no op 'absent'"):
        kernels.absent(X)


def test_a_module(tmp_path, opkiln_build):
    write_module(tmp_path / "built_package" / "factor.py", "FACTOR = 2")
    source = "from .factor import FACTOR" + SCALE.format("FACTOR")
    write_module(tmp_path / "built_package" / "ops.py", source)
    assert opkiln_build("built_package.ops") == os.path.join("out", f"built_package.ops{SUFFIX}")
    assert pt.load("out").scale(X).tolist() == [2, 4, 6]


def test_ir_text_with_overloads(tmp_path, opkiln_build):
    texts = [chain(t, ("slice", "axis = 0, step = -1", t)) for t in ("f32[n]", "i64[n]")]
    (tmp_path / "flip.mlir").write_text("".join(texts))
    kernels = pt.load(opkiln_build("flip.mlir"))
    assert kernels.f(X).tolist() == kernels.f(np.arange(1, 4)).tolist() == [3, 2, 1]


def test_a_hand_written_slice_is_checked_at_the_call(tmp_path, opkiln_build):
    (tmp_path / "f.mlir").write_text(chain("f32[n]", ("slice", "axis = 0, size = 3", "f32[3]")))
    first_three = pt.load(opkiln_build("f.mlir")).f
    assert first_three(X).tolist() == [1, 2, 3]
    with pytest.raises(IndexError, match="leaves an axis of size 2"):
        first_three(X[:2])


def test_rebuilding_at_one_path_leaves_old_and_new_code_working(
    tmp_path, opkiln_build, monkeypatch
):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    loaded = []
    for factor in (2, 3, 2):
        loaded.append(pt.load(opkiln_build(write_module(tmp_path / "k.py", SCALE.format(factor)))))
    shutil.rmtree("out", ignore_errors=sys.platform == "win32")  # It keeps what is loaded.
    assert [kernels.scale(X)[0] for kernels in loaded] == [2, 3, 2]
    assert not (tmp_path / "__pycache__").exists()


def test_a_source_may_be_named_as_a_module_of_python(tmp_path):
    source = write_module(tmp_path / "selectors.py", SCALE.format(2))
    command = "from opkiln.aot.cli import main; sys.exit(main(sys.argv[1:]))"
    python(command, "build", source, "-o", tmp_path, OPKILN_CACHE_DIR=tmp_path / "cache")
    assert pt.load(tmp_path).scale(X).tolist() == [2, 4, 6]


def test_builds_are_reproducible(tmp_path, monkeypatch):
    built = []
    for seed in "12":
        monkeypatch.setenv("OPKILN_CACHE_DIR", str(tmp_path / seed / "cache"))
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        source = write_module(tmp_path / seed / "k.py", "softmax = pt.op('f32[n, m]')(pt.softmax)")
        built.append(build(source).read_bytes())
    assert built[0] == built[1]


@pytest.mark.parametrize(
    ("source", "code", "message"),
    [
        ("absent.py", None, "absent.py: no such file"),
        ("absent.module", None, "absent.module: no such file or module"),
        ("some/folder", None, "some/folder: no such file or module"),
        ("notes.txt", "", "a source is a .py, .mlir or .onnx file, or the name of a module"),
        ("empty.py", "", "empty.py defines no ops"),
        ("bad.py", "f = pt.op('f32[2], f32[3]')(lambda x, y: x + y)", "bad.py:4:42: <lambda>: sh"),
    ],
)
def test_bad_sources_get_one_line(tmp_path, opkiln_build, source, code, message):
    if code is not None:
        write_module(tmp_path / source, code)
    assert message in opkiln_build(source, status=1)
    assert not (tmp_path / "out").exists()


def test_errors_in_the_users_code_keep_their_traceback(tmp_path, opkiln_build):
    with pytest.raises(ZeroDivisionError):
        opkiln_build(write_module(tmp_path / "divides.py", "1 / 0"))
    write_module(tmp_path / "needy_package" / "__init__.py", "import absent_dependency")
    with pytest.raises(ModuleNotFoundError, match="absent_dependency"):
        opkiln_build("needy_package.ops")


def test_an_output_that_is_not_a_folder(tmp_path, opkiln_build):
    (tmp_path / "out").touch()
    error = opkiln_build(write_module(tmp_path / "k.py", SCALE.format(2)), status=1)
    assert ("already exists" if sys.platform == "win32" else "File exists") in error


def test_a_folder_must_hold_one_artifact(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds no"):
        pt.load(tmp_path)
    for name in "ab":
        (tmp_path / f"{name}{SUFFIX}").touch()
    with pytest.raises(ValueError, match=f"name one of a{SUFFIX}, b{SUFFIX}"):
        pt.load(tmp_path)
    with pytest.raises(FileNotFoundError):
        pt.load(tmp_path / "absent")


def test_version_and_usage():
    command = shutil.which("opkiln", path=os.path.dirname(sys.executable))
    assert output(command, "--version") == f"opkiln {pt.__version__}"
    done = run(command)
    assert (done.returncode, done.stderr[:13]) == (2, "usage: opkiln")
