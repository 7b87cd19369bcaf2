"""Settings and sources give the same result however an editor saved them, and wherever."""

import unicodedata
import zipfile

import numpy as np
import pytest
from processes import python
from wheels import wheel_of

import opkiln.pytensor as pt
from opkiln.aot.building.targets import parse_targets
from opkiln.aot.cli import main
from opkiln.aot.format.artifact import SUFFIX
from opkiln.aot.plugins.project import read_project

SETTINGS = """[project]
name = "mylib"
version = "1.0"

[tool.opkiln]
modules = ["mylib.größe"]
targets = ["cpu"]
"""
SOURCE = '''import opkiln.pytensor as pt

@pt.op("""f32[n],
          f32""")
def größe(x, factor):
    """Größe,
    in two lines."""
    return x * factor
'''
SAVINGS = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "mark": lambda text: "\ufeff" + text,
    "notepad": lambda text: "\ufeff" + text.rstrip().replace("\n", "\r\n"),
    "spacing": lambda text: "\n \t\n" + text.replace(" = ", "\t=   ").replace("]\n", " ]  \n\n"),
}
FOLDER = "my files (é) 変"


def saved(path, text, saving):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(SAVINGS[saving](text).encode())
    return path


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize(
    "text",
    [
        SETTINGS,
        unicodedata.normalize("NFD", SETTINGS),
        """tool . "opkiln" = { modules = [ ' mylib.größe ', ], targets = [" cpu"] }  # é\n""",
    ],
)
def test_settings(tmp_path, text, saving):
    project = read_project(saved(tmp_path / FOLDER / "pyproject.toml", text, saving))
    assert project[1:] == (["mylib.größe"], parse_targets(["cpu"]), False)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(SETTINGS.encode("utf-16"), "can't decode"), (b"[tool.opkiln]\nmodules = [a]", "at line 2")],
)
def test_settings_that_are_not_toml_name_their_file(tmp_path, data, cause):
    (tmp_path / "pyproject.toml").write_bytes(data)
    with pytest.raises(pt.BuildError, match=rf"pyproject\.toml: .*{cause}"):
        read_project(tmp_path / "pyproject.toml")


@pytest.mark.parametrize("suffix", [".py", ".PY", ".mlir", ".MLIR"])
def test_sources(tmp_path, suffix, capsys):
    exec(SOURCE, names := {})
    text, built = SOURCE if suffix.lower() == ".py" else names["größe"].ir(), set()
    for saving in SAVINGS:
        path = saved(tmp_path / FOLDER / saving / f"mes opérations{suffix}", text, saving)
        assert main(["build", str(path), "-o", str(path.parent / FOLDER)]) == 0
        artifact = path.parent / FOLDER / f"mes opérations{SUFFIX}"
        assert capsys.readouterr().out == f"{artifact}\n"
        built.add(artifact.read_bytes())
    assert len(built) == 1
    assert pt.load(artifact.parent).größe(np.float32([1, 2]), 3).tolist() == [3, 6]


def test_the_lines_of_an_explanation(tmp_path, capsys):
    path = saved(tmp_path / FOLDER / "mes opérations.py", SOURCE, "notepad")
    assert main(["explain", f"{path}:{unicodedata.normalize('NFD', 'größe')}"]) == 0
    assert "  mes opérations.py:8  return x * factor  [multiply]\n" in capsys.readouterr().out


def test_a_wheel_with_accents_everywhere(tmp_path):
    """pip refuses a pyproject.toml with a byte-order mark before we see it."""
    project = saved(tmp_path / FOLDER / "pyproject.toml", SETTINGS, "crlf").parent
    saved(project / "mylib" / "größe.py", SOURCE, "notepad")
    (project / "mylib" / "__init__.py").touch()
    (site := tmp_path / f"site {FOLDER}").mkdir()
    settings = {"OPKILN_CACHE_DIR": site / "cache", "TMPDIR": site}
    with zipfile.ZipFile(wheel_of(project, tmp_path, **settings)) as archive:
        archive.extractall(site)
    code = "from mylib.gr\\xf6\\xdfe import *; print(gr\\xf6\\xdfe(np.float32([1, 2]), 3))"
    assert python(f"exec('{code}')", cwd=site, OPKILN_JIT=0, LC_ALL="C") == "[3. 6.]"
