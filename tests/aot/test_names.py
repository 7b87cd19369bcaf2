"""Names and docstrings stay text, in generated code, headers, stubs, pictures and file names."""

import ast
import os
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from processes import output, python, run

import opkiln.pytensor as pt
from opkiln.aot.building.outputs import write_outputs
from opkiln.aot.building.sources import Source
from opkiln.aot.building.targets import this_cpu
from opkiln.aot.cli import main
from opkiln.aot.explain import explain
from opkiln.ir.graph import Func

#: Each would end a string, a comment, a line or an element in one of our languages.
TEXTS = [
    '") { ret void }\n@"x\\22',
    "*/ #error oops\n/* ??/\n/ *\\\n/ \r#error",
    "'''\"\"\"; raise SystemExit #\\",
    "%s%n%lld {} {0}",
    "</text><script>&amp]]>",
    "../../up/ß é 変数\u202e\x1b[2J\udcff",
    "class",
    "run",
]
X = np.float32([1, 2, 3])


@pytest.fixture(scope="module")
def source():
    """An op for each text, which is its name, its argument's name and its docstring."""
    funcs = []
    for text in TEXTS:
        (func,) = pt.op("f32[int]")(lambda x: x + x[2]).__opkiln_ir__(text)
        arguments = {text: func.arguments["x"]}
        funcs.append(Func(text, arguments, func.operations, func.results))
    return Source("opkiln", funcs, {text: f"{text}\0" for text in TEXTS})


@pytest.fixture(scope="module")
def built(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")
    write_outputs(source, folder, "ops", this_cpu(), header=True)
    write_outputs(source._replace(name="ops"), folder, "ops", this_cpu(), standalone=True)
    return folder


def test_in_machine_code(built, capsys):
    assert sorted(os.listdir(built)) == ["ops.abi3.so", "ops.h", "ops.opkiln.so", "ops.pyi"]
    kernels = pt.load(built)
    for text in TEXTS:
        op = getattr(kernels, text)
        assert op(**{text: X}).tolist() == [4, 5, 6]
        assert op.__doc__ == f"{text}\0"
        with pytest.raises(IndexError) as raised:
            op(X[:1])
        assert str(raised.value).startswith(text.partition("\udcff")[0])
        assert str(raised.value).endswith(": index 2 is out of bounds for axis 0 with size 1")
    assert main(["inspect", str(built / "ops.opkiln.so")]) == 0
    lines = capsys.readouterr().out.split("\n")
    assert len(lines) == 5 + len(TEXTS)
    assert all(map(str.isprintable, lines))


@pytest.mark.parametrize("compiler", ["cc -x c -std=c99", "c++ -x c++"])
def test_in_a_header(built, compiler):
    if not shutil.which(compiler.split()[0]):
        pytest.skip("there is no such compiler")
    output(*compiler.split(), "-Wall", "-Werror", "-fsyntax-only", built / "ops.h")
    assert (built / "ops.h").read_text().count("opkiln_error *error) {") > len(TEXTS)


def test_in_a_standalone_module_and_its_stub(built):
    code = "import ops; print(ascii([(x, vars(ops)[x].__doc__) for x in ops.__all__]))"
    assert ast.literal_eval(python(code, cwd=built)) == [(text, f"{text}\0") for text in TEXTS]
    *imports, definition = ast.parse((built / "ops.pyi").read_bytes()).body
    assert all(isinstance(x, ast.Import | ast.ImportFrom) for x in imports)
    assert (definition.name, ast.get_docstring(definition)) == ("run", "run\0")


def test_in_cuda_source_and_pictures(source):
    kernels = ast.parse(explain(source.funcs, "cuda", "cuda", None)).body
    assert {(type(x), x.name) for x in kernels} == {(ast.FunctionDef, "kernel")}
    picture = ElementTree.fromstring(explain(source.funcs, None, "cpu", None).svg.encode("ascii"))
    tags = {element.tag.partition("}")[2] for element in picture.iter()}
    assert tags == {"svg", "title", "g", "rect", "text", "path"}


def test_a_long_name_does_not_hide_the_error():
    function = lambda x: x[2]  # noqa: E731
    function.__name__ = "é" * 400
    with pytest.raises(IndexError, match="ééé"):
        pt.op("f32[n]")(function)(X[:1])
    function.__name__ = ""
    with pytest.raises(ValueError, match="an op's name cannot be empty"):
        pt.op("f32[n]")(function)(X)


def test_in_file_names(tmp_path):
    stem = "-o $(x); `y` 'z\"\n*caf\udce9"
    (tmp_path / f"{stem}.mlir").write_text(pt.op("f32[n]")(np.negative).ir())
    code = "import sys; from opkiln.aot.cli import main; sys.exit(main())"
    command = ["-c", code, "build", f"./{stem}.mlir", "--header", "-o", "out"]
    done = run("sh", "-c", '"$@" >printed', "sh", sys.executable, *command, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert sorted(os.listdir(tmp_path / "out")) == [f"{stem}.h", f"{stem}.opkiln.so"]
    assert (tmp_path / "printed").read_bytes().endswith(os.fsencode(f"out/{stem}.opkiln.so\n"))
    assert pt.load(tmp_path / "out").negative(X).tolist() == [-1, -2, -3]
