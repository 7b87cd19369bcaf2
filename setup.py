"""Prebuilds the native runtime and the eager library into the wheel, with opkiln itself."""

import os
import platform
import runpy
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

PACKAGES = ("ir", "codegen", "aot", "pytensor")
ROOT = Path(__file__).parent
# These two modules import none of ours, so they run before the source has its installed shape.
SYSTEMS = runpy.run_path(str(ROOT / "ir/systems.py"))["SYSTEMS"]
HOST = SYSTEMS.get(runpy.run_path(str(ROOT / "aot/settings.py"))["system"]())


class Prebuild(build_py):
    def run(self) -> None:
        if not (HOST and HOST.is_host):
            here = (sys.platform, platform.machine(), platform.libc_ver()[0])
            supported = "x86-64 and aarch64 Linux with glibc"
            raise SystemExit(f"opkiln supports {supported}; this is {' '.join(here)}")
        if set(os.environ.get("OPKILN_TARGETS", "").replace(",", " ").split()) - {"cpu", "cuda"}:
            raise SystemExit(
                f"OPKILN_TARGETS is cpu or cpu,cuda; got {os.environ['OPKILN_TARGETS']!r}"
            )
        super().run()
        destination = [] if self.editable_mode else [os.path.abspath(f"{self.build_lib}/opkiln")]
        with tempfile.TemporaryDirectory() as folder:
            # The source imports only in its installed shape, under `opkiln`.
            Path(folder, "opkiln").mkdir()
            for package in PACKAGES:
                Path(folder, "opkiln", package).symlink_to(Path(package).resolve())
            path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
            command = [sys.executable, "-m", "opkiln.pytensor.prebuild", *destination]
            subprocess.run(command, check=True, cwd=folder, env=os.environ | {"PYTHONPATH": path})


class Binary(Distribution):
    def has_ext_modules(self) -> bool:
        return True


def build_requirements() -> list[str]:
    """The extras that this machine, and OPKILN_TARGETS, make the build need."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = {
        "linker": HOST and not any(map(shutil.which, HOST.linker.native)),
        "cuda": "cuda" in os.environ.get("OPKILN_TARGETS", ""),
    }
    return [r for name in needs if needs[name] for r in project["optional-dependencies"][name]]


# Before setuptools refuses the stable ABI there, in words that do not say what to do.
if "t" in getattr(sys, "abiflags", ""):
    sys.exit("opkiln does not support free-threaded Python; use a build of Python with the GIL")

setup(
    cmdclass={"build_py": Prebuild},
    distclass=Binary,
    options={"bdist_wheel": {"py_limited_api": "cp311", "plat_name": HOST and HOST.wheel_tag}},
    setup_requires=build_requirements(),
)
