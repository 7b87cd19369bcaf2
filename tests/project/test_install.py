"""The wheel, and what it can do in an environment that has NumPy and nothing else."""

import os
import runpy
import sys
import zipfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import pytest
import setuptools
from processes import build, output, python, python_error, run, write_module
from wheels import BUILD_CACHE, PACKAGES, ROOT, copy_source, install, wheel_of

from opkiln.aot.building import cache, linker
from opkiln.ir.systems import X86_64_LINUX


class Built(NamedTuple):
    wheel: Path
    links: int


def build_wheel(folder, **settings):
    """From a copy of the source, with the cache of `make build`, and a linker that counts."""
    source, real = copy_source(folder / "source"), " ".join(linker.find_linker("x86_64-linux"))
    (folder / "ld").write_text(f'#!/bin/sh\necho >> "{folder}/links"\nexec {real} "$@"\n')
    (folder / "ld").chmod(0o755)
    settings |= BUILD_CACHE
    output(sys.executable, "-m", "opkiln.pytensor.prebuild", folder / "warm", **settings)
    wheel = wheel_of(source, folder, PATH=f"{folder}:{os.environ['PATH']}", **settings)
    return Built(wheel, len((folder / "links").read_text()))


# One test, so that the wheel is built once however the tests are shared among processes.
def test_the_wheel_needs_only_numpy(tmp_path):
    wheel, links = build_wheel(tmp_path)
    assert wheel.name.endswith("-cp311-abi3-manylinux_2_17_x86_64.whl")
    with zipfile.ZipFile(wheel) as archive:
        shards = [name for name in archive.namelist() if name.endswith(".opkiln.so")]
    assert links < 10 < len(shards), "the library should have come from the cache"

    env = tmp_path / "env"
    assert install(env, wheel) == ["opkiln", f"opkiln-{metadata.version('opkiln')}.dist-info"]
    nowhere = tmp_path / "no cache"
    bare = {"cwd": env, "PATH": "", "PYTHONPATH": "", "OPKILN_CACHE_DIR": nowhere}
    there = {"interpreter": [env / "bin/python"], **bare}
    listing = """
    from importlib import metadata, util
    print([r for r in metadata.requires("opkiln") if "extra" not in r])
    print([name for name in sys.argv[1:] if util.find_spec(name)])
    """
    assert python(listing, *PACKAGES, "llvmlite", **there) == "['numpy>=2.1']\n[]"

    eager = "t = pt.arange(6.0).reshape(2, 3); print((t @ t.T)[t[:, 0] > 0].sum(), pt.exp(t)[0, 0])"
    assert python(eager, **there) == "64.0 1.0"
    ops = write_module(tmp_path / "ops.py", "square = pt.op('i64[n]')(lambda x: x * x)")
    loaded = "print(pt.load(sys.argv[1]).square(np.arange(4)))"
    assert python(loaded, build(ops), **there) == "[0 1 4 9]"
    assert not nowhere.exists()

    error = python_error("pt.op('i64[n]')(lambda x: x + 1)(np.arange(4))", **there)
    assert "BuildError" in error
    assert "`compile` extra" in error
    done = run(env / "bin/opkiln", "build", ops, "-o", "out", **bare)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "`compile` extra" in done.stderr

    fingerprint = "from opkiln.aot.building import cache; print(cache.compiler_fingerprint())"
    assert python(fingerprint, **there) == cache.compiler_fingerprint()


@pytest.mark.sampled(0)
def test_cuda_kernels_can_be_prebuilt(emulated, tmp_path):
    wheel, _ = build_wheel(
        tmp_path, OPKILN_TARGETS="cpu,cuda", _OPKILN_CUDA_SHARDS="exp select fill"
    )
    install(env := tmp_path / "env", wheel)
    bare = {"cwd": env, "PATH": "", "PYTHONPATH": "", "OPKILN_CACHE_DIR": tmp_path / "empty"}
    there = {"interpreter": [env / "bin/python"], **bare, **emulated.environment({})}
    code = """
    from importlib.util import find_spec
    t = pt.asarray([0.0, -np.inf, 3.0], device="cuda")
    print(find_spec("numba"), pt.exp(t)[[True, True, False]].tolist())
    """
    assert python(code, **there) == "None [1.0, 0.0]"
    assert "`cuda` extra" in python_error("-pt.asarray([1.0], device='cuda')", **there)


def test_the_build_asks_for_numba_cuda_only_where_it_is_a_target(monkeypatch):
    options, asks = {}, []
    monkeypatch.setattr(setuptools, "setup", options.update)
    for targets in ("", "cpu,cuda"):
        monkeypatch.setenv("OPKILN_TARGETS", targets)
        runpy.run_path(str(ROOT / "setup.py"))
        asks.append(any(needed.startswith("numba-cuda") for needed in options["setup_requires"]))
    assert asks == [False, True]


@pytest.mark.parametrize("name", [*X86_64_LINUX.linker.native, "not-a-linker"])
def test_the_build_asks_for_ziglang_only_where_there_is_no_linker(name, tmp_path, monkeypatch):
    (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    options = {}
    monkeypatch.setattr(setuptools, "setup", options.update)
    runpy.run_path(str(ROOT / "setup.py"))
    asks = any(needed.startswith("ziglang") for needed in options["setup_requires"])
    assert asks == (name == "not-a-linker")


def test_with_no_linker_at_all_the_error_names_the_extra(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(linker.BuildError, match="`linker` extra"):
        linker.find_linker("x86_64-linux")


def test_the_cuda_extra_leaves_the_toolkit_s_version_to_pytorch():
    import tomllib

    from packaging.requirements import Requirement

    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    allowed = {x.name: x.specifier for x in map(Requirement, extras["cuda"])}
    for name in ("cuda-toolkit", "nvidia-nvjitlink"):
        assert [*allowed[name].filter(["12.9.1", "13.0.3", "13.2.2", "14.0"])] == [
            "13.0.3",
            "13.2.2",
        ]
