"""A project's wheel with its kernels in it, from the build to a user's machine."""

import re
import shlex
import shutil
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from imagekit_example import RIGHT, USE, example
from processes import output, python_on, run
from wheels import (
    BUILD_CACHE,
    PIP,
    ROOT,
    committed,
    copy_source,
    install,
    link_in,
    opkiln_wheel,
    wheel_of,
)

PLACEHOLDER = "file:///path/to/opkiln"
TOOLS = Path(sys.executable).parent


def user(environment):
    """How a machine with no tools runs a Python."""
    return (environment / "bin/python", "-I", "-c", USE)


def snapshot(*folders):
    return {path: path.stat().st_mtime_ns for folder in folders for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    return opkiln_wheel(tmp_path_factory)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    return wheel_of(example(folder), folder)


@pytest.fixture
def installed(runtime, wheel, tmp_path):
    install(tmp_path / "env", runtime, wheel, flags=["--no-deps"])
    return tmp_path / "env"


def test_the_wheel_runs_with_nothing_and_writes_nothing(wheel, installed, tmp_path):
    assert wheel.name == "imagekit-1.0-cp311-abi3-manylinux_2_17_x86_64.whl"
    (home := tmp_path / "home").mkdir()
    output("chmod", "-R", "a-w", home, installed / "lib")
    before = snapshot(home, installed)
    bare = {"PATH": "", "HOME": home, "TMPDIR": home, "XDG_CACHE_HOME": "", "OPKILN_CACHE_DIR": ""}
    assert output(*user(installed), **bare) == RIGHT
    assert snapshot(home, installed) == before
    output("chmod", "-R", "u+w", home, installed / "lib")


@pytest.mark.parametrize("cpu", ["Haswell", "Nehalem"])
def test_the_wheel_runs_on_older_cpus(installed, cpu):
    assert python_on(cpu, USE, executable=(installed / "bin/python", "-I")) == RIGHT


def test_a_changed_file_is_traced_and_an_upgrade_is_not(installed):
    (site,) = installed.glob("lib/*/site-packages")
    with open(site / "opkiln/codegen/pipeline.py", "a") as compiler:
        compiler.write("# another release\n")
    assert output(*user(installed)) == RIGHT
    with open(site / "imagekit/__init__.py", "a") as source:
        source.write("# edited\n")
    assert "`compile` extra" in run(*user(installed), OPKILN_CACHE_DIR=installed / "cache").stderr


def test_repaired_wheels(runtime, wheel, tmp_path):
    path = f"{TOOLS}:/usr/bin:/bin"
    for built in (runtime, wheel):
        output(TOOLS / "auditwheel", "repair", "--strip", "-w", tmp_path, built, PATH=path)
    repaired = list(tmp_path.glob("*.whl"))
    assert [
        int(min(re.findall(r"manylinux_2_(\d+)", w.name), key=int)) <= 28 for w in repaired
    ] == [True] * 2
    install(tmp_path / "env", *repaired, flags=["--no-deps"])
    assert output(*user(tmp_path / "env")) == RIGHT


def test_a_pyinstaller_bundle(installed, tmp_path):
    link_in(
        installed, "pyinstaller", "pyinstaller-hooks-contrib", "altgraph", "packaging", "setuptools"
    )
    (tmp_path / "app.py").write_text(USE + "import opkiln.pytensor as pt; print(pt.ones(3).sum())")
    output(installed / "bin/python", "-m", "PyInstaller", "app.py", cwd=tmp_path, HOME=tmp_path)
    shutil.rmtree(installed)
    assert output(tmp_path / "dist/app/app", PATH="").splitlines() == [RIGHT, "3.0"]


@pytest.mark.parametrize("backend", ["setuptools", "hatchling"])
@pytest.mark.parametrize("standalone", [False, True])
@pytest.mark.sampled(2)
def test_each_backend_in_each_mode(backend, standalone, runtime, tmp_path):
    project = example(tmp_path, "imagekit" if backend == "setuptools" else "imagekit-standalone")
    text = (project / "pyproject.toml").read_text().replace("standalone = true\n", "")
    (project / "pyproject.toml").write_text(f"{text}standalone = {str(standalone).lower()}\n")
    output(sys.executable, "-m", "build", "--no-isolation", "--skip-dependency-check", cwd=project)
    (built,) = project.glob("dist/*-cp311-abi3-manylinux_2_17_x86_64.whl")
    added = {"kernels.abi3.so", "kernels.pyi"} if standalone else {"kernels.opkiln.so"}
    with zipfile.ZipFile(built) as archive:
        files = {Path(name).name for name in archive.namelist() if name.startswith("imagekit/")}
    assert files == {"__init__.py", "kernels.py", *added}
    install(tmp_path / "env", built, *[runtime] * (not standalone), flags=["--no-deps"])
    assert output(*user(tmp_path / "env"), PATH="") == RIGHT


OWN_METADATA = """
from importlib import metadata
__version__ = metadata.version("Image.Kit")
(command,) = metadata.distribution("image-kit").entry_points
assert (__version__, command.value) == ("1.0", "imagekit:edge_strength")
assert metadata.requires("image_kit")
"""


@pytest.mark.parametrize("name", ["imagekit", "imagekit-standalone"])
@pytest.mark.parametrize("editable", [False, True])
@pytest.mark.sampled(2)
def test_a_package_reads_its_own_metadata(tmp_path, name, editable):
    project = example(tmp_path, name)
    text = (project / "pyproject.toml").read_text().replace('"imagekit"', '"Image.Kit"')
    (project / "pyproject.toml").write_text(
        f'{text}[project.scripts]\nedges = "imagekit:edge_strength"\n'
        '[tool.hatch.build]\npackages = ["src/imagekit"]\ndev-mode-dirs = ["src"]\n'
    )
    with open(project / "src/imagekit/__init__.py", "a") as source:
        source.write(OWN_METADATA)
    flags = ("--no-build-isolation", "--no-deps", "--no-index", "--prefix", tmp_path / "prefix")
    output(*PIP, "install", *flags, *["--editable"] * editable, project)
    (site,) = tmp_path.glob("prefix/lib/*/site-packages")
    assert len(list(site.glob("*.dist-info"))) == 1
    code = f"import site; site.addsitedir({str(site)!r})\n{USE}"
    printed = output(sys.executable, "-c", code, cwd=tmp_path)
    assert printed.startswith("right") if editable else printed == RIGHT


def test_a_project_keeps_its_own_build_command(tmp_path):
    (project := example(tmp_path)).joinpath("setup.py").write_text(
        "from pathlib import Path\nfrom setuptools import setup\n"
        "from setuptools.command.build import build\n"
        "class Theirs(build):\n    def run(self):\n        super().run()\n"
        "        Path(self.build_lib, 'imagekit/theirs.txt').touch()\n"
        "setup(cmdclass={'build': Theirs})\n"
    )
    with zipfile.ZipFile(wheel_of(project, tmp_path)) as archive:
        assert {"imagekit/theirs.txt", "imagekit/kernels.opkiln.so"} <= set(archive.namelist())


@pytest.mark.parametrize("name", ["imagekit", "imagekit-standalone"])
@pytest.mark.parametrize(
    ("old", "new", "named"),
    [("modules", "moduels", "moduels"), (".kernels", ".kernles", "imagekit.kernles")],
)
def test_a_misspelling_fails_the_build(tmp_path, name, old, new, named):
    settings = example(tmp_path, name) / "pyproject.toml"
    settings.write_text(settings.read_text().replace(old, new))
    done = run(*PIP, "wheel", "--no-build-isolation", "--no-deps", settings.parent, cwd=tmp_path)
    assert done.returncode
    assert named in done.stdout + done.stderr


def test_an_editable_install_prebuilds_nothing(tmp_path):
    project = example(tmp_path)
    flags = ("--no-build-isolation", "--no-deps", "--prefix", tmp_path / "prefix", "--editable")
    output(*PIP, "install", *flags, project)
    assert not list(tmp_path.rglob("*.so"))
    assert output(sys.executable, "-c", USE, cwd=project / "src").startswith("right")


def test_builds_in_two_folders_are_identical(tmp_path):
    artifacts = []
    for seed, name in enumerate(["one", "an other é"]):
        settings = {"OPKILN_CACHE_DIR": tmp_path / f"cache{seed}", "PYTHONHASHSEED": seed}
        with zipfile.ZipFile(
            wheel_of(example(tmp_path / name), tmp_path / name, **settings)
        ) as archive:
            artifacts.append(archive.read("imagekit/kernels.opkiln.so"))
    assert artifacts[0] == artifacts[1]


# These install as a user does, with build isolation, and so need a package index.


def test_the_tutorial(runtime, tmp_path):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/shipping.md").read_text(), re.DOTALL)
    for _, text in blocks[:2]:
        file = tmp_path / "project" / text.splitlines()[0].removeprefix("# ")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text.replace(PLACEHOLDER, runtime.as_uri()))
    installing, using, printed = blocks[2][1].splitlines()
    assert installing == "$ pip install ."
    venv.create(env := tmp_path / "env", symlinks=True)
    output(*PIP, "--python", env / "bin/python", "install", committed(tmp_path / "project"))
    assert output(env / "bin/python", *shlex.split(using)[2:], OPKILN_JIT=0) == printed
    assert not list(env.glob("lib/*/site-packages/llvmlite"))


@pytest.mark.parametrize(
    "form", ["sdist", pytest.param("git", marks=pytest.mark.sampled(0)), "wheel"]
)
def test_opkiln_installs_and_does_its_main_job(form, runtime, tmp_path):
    source = copy_source(tmp_path / "source")
    if form == "sdist":
        output(sys.executable, "-m", "build", "--sdist", "--no-isolation", cwd=source)
    url = committed(source) if form == "git" else next(source.glob("dist/*"), runtime).as_uri()
    venv.create(env := tmp_path / "env", symlinks=True)
    link_in(env, "numpy", "llvmlite")
    output(
        *PIP, "--python", env / "bin/python", "install", f"opkiln[compile] @ {url}", **BUILD_CACHE
    )
    sources = example(tmp_path) / "src"
    assert output(env / "bin/python", "-c", USE, cwd=sources).startswith("right")
    assert output(
        env / "bin/opkiln", "build", "imagekit.kernels", "--header", "-o", tmp_path, cwd=sources
    ).endswith(".so")
