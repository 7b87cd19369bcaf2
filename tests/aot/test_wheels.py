"""`opkiln wheels`, the tags of wheels, and the wheels that can be run here."""

import shutil
import sys
import zipfile
from pathlib import Path

import musl
import pytest
import wine
from folders import ROOT
from imagekit_example import RIGHT, USE, example
from processes import output, run, write_module
from shipped_ops import OPKILN, needs, needs_zig
from wheels import install, wheel_of

pytestmark = needs_zig

TOOLS = Path(sys.executable).parent
PLATFORMS = [
    *("manylinux_2_17_x86_64", "manylinux_2_17_aarch64", "musllinux_1_2_x86_64"),
    *("win_amd64", "macosx_11_0_arm64", "macosx_10_15_x86_64"),
]


def command(project, *targets):
    flags = (word for target in targets for word in ("--target", target))
    return OPKILN, "wheels", project, "-o", project.parent / "dist", *flags


def wheels_of(project, *targets, **settings):
    return [*map(Path, output(*command(project, *targets), **settings).splitlines())]


def tiny(folder, name, standalone=True):
    """An example's build files, around a source that is quick to compile."""
    project = example(folder, name)
    text = (project / "pyproject.toml").read_text().replace("standalone = true\n", "")
    (project / "pyproject.toml").write_text(f"{text}standalone = {str(standalone).lower()}\n")
    write_module(project / "src/imagekit/kernels.py", "twice = pt.op('f32[n]')(lambda x: x * 2)")
    (project / "src/imagekit/__init__.py").write_text("")
    return project


def binaries(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return [x for x in archive.namelist() if x.endswith((".so", ".pyd", ".dll"))]


def test_the_example_s_six_wheels(tmp_path):
    wheels = wheels_of(example(tmp_path / "one", "imagekit-standalone"), PYTHONHASHSEED=1)
    assert [x.name for x in wheels] == [f"imagekit-1.0-cp311-abi3-{x}.whl" for x in PLATFORMS]
    assert output(TOOLS / "twine", "check", "--strict", *wheels).count("PASSED") == 6
    for wheel, platform in zip(wheels[:3], PLATFORMS, strict=False):
        shown = " ".join(output(TOOLS / "auditwheel", "show", wheel).split())
        assert f'is consistent with the following platform tag: "{platform}"' in shown
    install(tmp_path / "env", wheels[0], flags=["--no-deps"])
    assert output(tmp_path / "env/bin/python", "-I", "-c", USE) == RIGHT

    settings = {"OPKILN_CACHE_DIR": tmp_path / "cache", "PYTHONHASHSEED": 2}
    again = wheels_of(example(tmp_path / "an other é", "imagekit-standalone"), **settings)
    assert [x.read_bytes() for x in again] == [x.read_bytes() for x in wheels]


@musl.needed
def test_the_musl_wheel_on_a_musl_python(tmp_path):
    (wheel,) = wheels_of(example(tmp_path, "imagekit-standalone"), "x86_64-linux-musl")
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    forking = """
assert "libc.so.6" not in open("/proc/self/maps").read()
import os, runpy, sys
assert runpy.run_path(sys.argv[1])["system"]() == "x86_64-linux-musl"
if not os.fork():
    imagekit.edge_strength(np.tile(image, (4, 4, 1)))
    os._exit(len(os.listdir("/proc/self/task")))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    settings = {"PYTHONPATH": f"{musl.SITE}:{tmp_path}/site", "OPKILN_NUM_THREADS": 3}
    printed = output(musl.PYTHON, "-c", USE + forking, ROOT / "aot/settings.py", **settings)
    assert printed.splitlines() == [RIGHT, "3"]


@wine.needed
def test_the_windows_wheel_with_only_numpy(tmp_path):
    wheels = wheels_of(example(tmp_path, "imagekit-standalone"), "x86_64-windows")
    python = wine.new_environment(tmp_path / "Zoë's env", *wheels)
    assert wine.output(python, "-I", "-c", USE, OPKILN_NUM_THREADS=3) == RIGHT


@pytest.mark.parametrize(
    "name",
    [
        "imagekit",
        pytest.param("imagekit-meson", marks=needs("ninja")),
        pytest.param("imagekit-cmake", marks=needs("cmake")),
    ],
)
@pytest.mark.sampled(1)
def test_each_back_end_builds_one_system_after_another(tmp_path, name):
    project, path = tiny(tmp_path, name), f"{TOOLS}:/usr/bin:/bin"
    (gone := project / "src/imagekit/gone.py").touch()
    wheels = wheels_of(project, "x86_64-linux", PATH=path)
    gone.unlink()
    wheels.insert(0, *wheels_of(project, "x86_64-windows", PATH=path))
    assert "imagekit/gone.py" not in zipfile.ZipFile(wheels[0]).namelist()
    assert [*map(binaries, wheels)] == [["imagekit/kernels.pyd"], ["imagekit/kernels.abi3.so"]]
    assert wheels[1].name == f"imagekit-1.0-cp311-abi3-{PLATFORMS[0]}.whl"
    assert "imagekit" in install(tmp_path / "env", wheels[1], flags=["--no-deps"])
    first = wheels[0].read_bytes()
    (project / "src/imagekit/kernels.py").touch()
    assert wheels_of(project, "x86_64-windows", PATH=path)[0].read_bytes() == first


def test_a_project_that_needs_opkiln_gets_wheels_for_where_that_runs(tmp_path):
    project = tiny(tmp_path, "imagekit-standalone", standalone=False)
    assert [x.stem.rpartition("-")[2] for x in wheels_of(project)] == [*PLATFORMS[:2], "win_amd64"]
    assert "set standalone = true" in run(*command(project, "arm64-macos")).stderr


@pytest.mark.parametrize("name", ["imagekit", "imagekit-standalone"])
def test_another_s_binary_takes_the_promise_out_of_the_tag(tmp_path, name):
    project = tiny(tmp_path, name)
    shutil.copy("/bin/true", project / "src/imagekit/tool")
    with open(project / "pyproject.toml", "a") as file:
        file.write('[tool.setuptools.package-data]\nimagekit = ["tool"]\n')
    assert wheel_of(project, tmp_path).name.endswith("-abi3-linux_x86_64.whl")
    assert "holds imagekit/tool, which opkiln did not build" in run(*command(project)).stderr


def test_a_back_end_that_leaves_the_kernels_out(tmp_path):
    settings = tiny(tmp_path, "imagekit-standalone") / "pyproject.toml"
    settings.write_text(settings.read_text().replace(".hooks.opkiln]", "]"))
    assert "has no imagekit/kernels.abi3.so" in run(*command(settings.parent)).stderr
    assert not list(tmp_path.glob("dist/*"))
