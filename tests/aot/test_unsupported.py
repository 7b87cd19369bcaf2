"""Interpreters and NumPys whose objects our native code would misread are refused."""

import sys
from pathlib import Path

import pytest
from folders import ROOT
from processes import output, python_error, run, write_module

#: All that opkiln asks of an interpreter, to learn that it is free-threaded.
FREE_THREADED = "import sys; sys.abiflags = 't'\n"
REFUSAL = "does not support free-threaded Python; use a build of Python with the GIL"
#: Swaps NumPy's table of functions for one that gives another ABI version.
OTHER_NUMPY = """
import ctypes
from numpy._core import _multiarray_umath
version = ctypes.CFUNCTYPE(ctypes.c_uint)(lambda: {})
table = (ctypes.c_void_p * 1)(ctypes.cast(version, ctypes.c_void_p))
ctypes.pythonapi.PyCapsule_New.restype = ctypes.py_object
_multiarray_umath._ARRAY_API = ctypes.pythonapi.PyCapsule_New(table, None, None)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unsupported")
    write_module(folder / "ops.py", "twice = pt.op('f32[n]')(lambda x: x * 2)")
    opkiln = Path(sys.executable).with_name("opkiln")
    output(opkiln, "build", "ops.py", "--standalone", "-o", "alone", cwd=folder)
    (folder / "pyproject.toml").write_text('[tool.opkiln]\nmodules = ["ops"]')
    return folder


@pytest.mark.parametrize(
    ("code", "subject"),
    [
        ("import alone.ops", "ops, which opkiln built,"),
        ("import opkiln.aot.libopkiln", "opkiln"),
        ("pt.ones(3)", "opkiln"),
    ],
)
def test_free_threaded_python_is_refused_at_import(folder, code, subject):
    assert python_error(FREE_THREADED + code, cwd=folder) == f"ImportError: {subject} {REFUSAL}"


@pytest.mark.parametrize(
    "code",
    [
        "from opkiln.aot.cli import main; exit(main('build ops.py --standalone -o no'.split()))",
        "import setuptools; setuptools.setup(script_args=['build'])",
        f"import runpy; runpy.run_path({str(ROOT / 'setup.py')!r})",
    ],
)
def test_free_threaded_python_is_refused_at_build(folder, code):
    start = "import sysconfig; sysconfig.get_config_vars()\n"  # Its file is named after the flags.
    done = run(sys.executable, "-c", start + FREE_THREADED + code, cwd=folder)
    assert done.returncode == 1
    assert done.stderr.endswith(f"opkiln {REFUSAL}\n")
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("code", "version"), [("import alone.ops", 0x3000000), ("pt.ones(3)", 0x1000009)]
)
def test_another_numpy_abi_is_refused(folder, code, version):
    assert python_error(OTHER_NUMPY.format(version) + code, cwd=folder) == (
        "ImportError: opkiln's native code needs NumPy 2, whose ABI version is 0x2000000, "
        f"and this NumPy's is {version:#x}"
    )
