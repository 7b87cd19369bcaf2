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
systems, settings = (runpy.run_path(str(ROOT / x)) for x in ("ir/systems.py", "aot/settings.py"))
HOSTS = {name: system for name, system in systems["SYSTEMS"].items() if system.is_host}
HERE = settings["system"]()
TARGETS = set(os.environ.get("OPKILN_TARGETS", "").replace(",", " ").split())
#: The system that the wheel is for.
SYSTEM = HOSTS.get(min(TARGETS - {"cpu", "cuda"}, default=HERE))


class Prebuild(build_py):
    def run(self) -> None:
        if HERE not in HOSTS:
            here = (sys.platform, platform.machine(), platform.libc_ver()[0])
            raise SystemExit(f"opkiln supports {systems['HOSTS']}; this is {' '.join(here)}")
        if not SYSTEM or len(TARGETS - {"cuda"}) > 1:
            raise SystemExit(
                f"OPKILN_TARGETS is one of cpu, {', '.join(HOSTS)}, and may add ,cuda; "
                f"got {os.environ['OPKILN_TARGETS']!r}"
            )
        super().run()
        destination = os.path.abspath(ROOT if self.editable_mode else f"{self.build_lib}/opkiln")
        with tempfile.TemporaryDirectory() as folder:
            # The source imports only in its installed shape, and Windows lets few users make links.
            built = shutil.ignore_patterns("prebuilt", "libopkiln.*", "__pycache__")
            for package in PACKAGES:
                shutil.copytree(ROOT / package, Path(folder, "opkiln", package), ignore=built)
            path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
            command = [sys.executable, "-m", "opkiln.pytensor.prebuild", destination]
            subprocess.run(command, check=True, cwd=folder, env=os.environ | {"PYTHONPATH": path})


class Binary(Distribution):
    def has_ext_modules(self) -> bool:
        return True


def build_requirements() -> list[str]:
    """The extras that this machine, and OPKILN_TARGETS, make the build need."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    linkers = SYSTEM and (SYSTEM.linker.native if SYSTEM.name == HERE else SYSTEM.linker.cross)
    needs = {"linker": linkers and not any(map(shutil.which, linkers)), "cuda": "cuda" in TARGETS}
    return [r for name in needs if needs[name] for r in project["optional-dependencies"][name]]


# Before setuptools refuses the stable ABI there, in words that do not say what to do.
if not settings["has_gil"]():
    sys.exit("opkiln does not support free-threaded Python; use a build of Python with the GIL")

setup(
    cmdclass={"build_py": Prebuild},
    distclass=Binary,
    options={"bdist_wheel": {"py_limited_api": "cp311", "plat_name": SYSTEM and SYSTEM.wheel_tag}},
    setup_requires=build_requirements(),
)
