"""Meson and CMake builds, and editable installs, as a machine with no compiler then sees them."""

import os
import shutil
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from folders import ROOT
from processes import output, run, write_module
from wheels import link_in

from opkiln.aot.cli import main

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
KERNELS = """
from .config import GAIN

@pt.op("f32[n]")
def scale(x):
    return x * GAIN
"""
USE = """
import numpy as np
from imagekit.kernels import scale
print(scale(np.float32([1, 2])), type(scale).__module__.startswith("opkiln"))
"""


def project(folder, example, standalone=True):
    """An example's build files, around a source that is quick to compile."""
    ignored = shutil.ignore_patterns("src")
    folder = shutil.copytree(ROOT / "examples" / example, folder / "my project", ignore=ignored)
    text = (folder / "pyproject.toml").read_text().replace("standalone = true\n", "")
    (folder / "pyproject.toml").write_text(f"{text}standalone = {str(standalone).lower()}\n")
    write_module(folder / "src/imagekit/kernels.py", KERNELS)
    (folder / "src/imagekit/config.py").write_text("GAIN = 3\n")
    (folder / "src/imagekit/__init__.py").write_text("from .kernels import scale\n")
    if (meson := folder / "meson.build").exists():
        listed = "'src/imagekit/config.py', subdir"
        meson.write_text(meson.read_text().replace("subdir", listed))
    return folder


def built_by(backend, hook, folder):
    code = f"import {backend} as backend; backend.{hook}('..')"
    output(sys.executable, "-c", code, cwd=folder, PATH=PATH)
    (wheel,) = folder.parent.glob("*.whl")
    return wheel


def only_numpy_and(wheel):
    """The command that runs `USE` in a new environment."""
    venv.create(env := wheel.parent / "env", symlinks=True)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(link_in(env, "numpy"))
    return env / "bin/python", "-I", "-B", "-c", USE


@pytest.mark.parametrize("standalone", [False, True])
@pytest.mark.parametrize(
    ("example", "backend", "program"),
    [
        ("imagekit-meson", "mesonpy", "ninja"),
        ("imagekit-cmake", "scikit_build_core.build", "cmake"),
    ],
)
def test_a_wheel_runs_without_compiling(tmp_path, example, backend, program, standalone):
    if not shutil.which(program, path=PATH):
        pytest.skip(f"needs {program}")
    wheel = built_by(backend, "build_wheel", project(tmp_path, example, standalone))
    assert "-none-" not in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site")
    added = {"kernels.abi3.so", "kernels.pyi"} if standalone else {"kernels.opkiln.so"}
    assert set(os.listdir(site / "imagekit")) == {"__init__.py", "config.py", "kernels.py", *added}
    command = only_numpy_and(wheel) if standalone else (sys.executable, "-c", USE)
    printed = output(*command, cwd=site, OPKILN_JIT=0, OPKILN_CACHE_DIR=tmp_path / "empty")
    assert printed == f"[3. 6.] {not standalone}"


@pytest.mark.parametrize(
    ("example", "file"), [("imagekit-meson", "meson.build"), ("imagekit-cmake", "CMakeLists.txt")]
)
def test_the_manual_has_the_tested_recipe(example, file):
    recipe = (ROOT / "examples" / example / file).read_text()
    assert recipe in (ROOT / "docs/shipping.md").read_text()


@pytest.mark.parametrize(
    ("example", "backend"),
    [("imagekit", "setuptools.build_meta"), ("imagekit-standalone", "hatchling.build")],
)
def test_an_editable_standalone_install(tmp_path, example, backend):
    folder = project(tmp_path, example)
    command = only_numpy_and(built_by(backend, "build_editable", folder))
    assert not list(folder.rglob("*.so"))
    with open(folder / "src/imagekit/__init__.py", "a") as file:
        file.write("NEW = 1\n")
    assert output(*command) == "[3. 6.] False"

    (folder / "src/imagekit/config.py").write_text("GAIN = 40\n")
    assert "config.py has changed since imagekit.kernels was built" in run(*command).stderr
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    with_opkiln = f"import site; site.addsitedir({str(site)!r})\n{USE}"
    assert output(sys.executable, "-c", with_opkiln) == "[40. 80.] True"


def test_a_project_build_lists_what_it_read_and_leaves_the_source_alone(tmp_path):
    folder = project(tmp_path, "imagekit-meson")
    before = set(folder.rglob("*"))
    (stale := tmp_path / "out/imagekit/kernels.opkiln.so").parent.mkdir(parents=True)
    stale.touch()
    flags = ["-o", str(tmp_path / "out"), "--depfile", str(tmp_path / "rule")]
    assert main(["build", str(folder / "pyproject.toml"), *flags]) == 0
    assert (set(folder.rglob("*")), stale.exists()) == (before, False)
    read = ["pyproject.toml", "src/imagekit/config.py", "src/imagekit/kernels.py"]
    needs = " ".join(f"{tmp_path}/my\\ project/{name}" for name in read)
    assert (tmp_path / "rule").read_text() == f"{tmp_path}/out/imagekit: {needs}\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "pyproject.toml does not exist"),
        ("", "has no [tool.opkiln] table"),
        ("[tool.opkiln]\nmodules = ['lib.ops']", "--root names the folder"),
    ],
)
def test_a_project_build_names_what_is_missing(tmp_path, capsys, text, cause):
    if text is not None:
        (tmp_path / "pyproject.toml").write_text(text)
    assert main(["build", str(tmp_path / "pyproject.toml"), "-o", str(tmp_path / "out")]) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "cause"),
    [("pyproject.toml --standalone", "says what to build"), ("k.py --root src", "only for")],
)
def test_flags_that_would_be_ignored_are_refused(tmp_path, capsys, words, cause):
    assert main(["build", *words.split(), "-o", str(tmp_path)]) == 1
    assert cause in capsys.readouterr().err
