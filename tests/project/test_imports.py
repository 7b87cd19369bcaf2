"""Running imports no compiler, and compiling imports no native code."""

import re
from importlib.util import find_spec

import pytest
from processes import build, python, write_module

COMPILER_MODULES = [
    *("codegen", "aot.building", "pytensor.tracing", "pytensor.eager.library"),
    *("ir.builder", "ir.canonicalise", "ir.verifier", "ir.parser", "ir.printer", "ir.interpreter"),
]
COMPILER = rf"llvmlite|numba|subprocess|opkiln\.({'|'.join(COMPILER_MODULES)})"
SOURCE = "shift = pt.op('f32[n]')(lambda x: x[1:] + pt.ones(1, pt.float32))\n"


def compiler_modules(code, *arguments, pattern=COMPILER):
    names = python(f"{code}\nprint(*sys.modules)", *arguments).split()
    assert "opkiln.aot.libopkiln" in names
    return [name for name in names if re.match(pattern, name)]


def test_a_loaded_op(tmp_path):
    path = build(write_module(tmp_path / "ops.py", SOURCE))
    code = "pt.load(sys.argv[1]).shift(x=np.ones(3, 'f4'))"
    front_end = r"opkiln\.(pytensor\.(functions|methods|eager|from_numpy|ops)|ir\.sizes)"
    assert compiler_modules(code, path, pattern=f"{COMPILER}|{front_end}") == []


def test_eager_ops():
    code = "t = pt.asarray(np.eye(3)); pt.softmax(t @ t + 1)[t > 0].sum(); pt.nonzero(t[[0, 1]])"
    assert compiler_modules(code, pattern=rf"{COMPILER}|opkiln\.pytensor\.(ops|from_numpy)") == []


def test_a_tensor_works_while_python_exits():
    code = """
    class Late:
        def __del__(self):
            self.x[0] = 5
            os.write(1, b"%d" % int(pt.sum(self.x[:2])))
    late = Late()
    late.x = pt.asarray(np.arange(4.0))
    late.x.sum(), late.x + 1
    """
    assert python(code) == "6"


def test_a_trace_imports_only_the_functions_that_it_needs():
    code = "pt.op('f32[n]')(lambda x: x + 1)(np.ones(3, 'f4'))"
    assert compiler_modules(code, pattern=r"opkiln\.pytensor\.functions\.(sets|loops)") == []


def test_an_eager_method_that_numpy_defines():
    assert compiler_modules("pt.asarray(np.eye(3)).trace()") == []


def test_the_compiler_is_where_these_tests_look_for_it():
    assert [name for name in COMPILER_MODULES if not find_spec(f"opkiln.{name}")] == []


@pytest.mark.parametrize(
    "code",
    [
        "import ops; ops.shift.ir()",
        "pt.op('f64[n]')(lambda x: x[[0, 2]] * np.ones(2)).ir()",
        "from opkiln.aot.cli import main; assert main(['build', 'ops.py', '-o', '.']) == 0",
        "from opkiln.pytensor.eager import library;"
        "library.definitions(False)['add']['add_f32']().ir()",
    ],
)
def test_tracing_and_building_need_no_native_runtime(tmp_path, code):
    write_module(tmp_path / "ops.py", SOURCE)
    maps = python(f"{code}\nprint(open('/proc/self/maps').read())", cwd=tmp_path)
    assert not re.findall(r"libopkiln|/\S*\.opkiln\.so|llvmlite", maps)
