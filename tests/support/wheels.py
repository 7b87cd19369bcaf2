"""Wheels of opkiln and of projects that use it, and new environments to install them in."""

import os
import shutil
import sys
import venv
from importlib import metadata

from folders import ROOT
from processes import output

PACKAGES = ("ir", "codegen", "aot", "pytensor")
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
#: What `make build` filled, so that installing opkiln need not compile its library again.
BUILD_CACHE = {"OPKILN_CACHE_DIR": os.environ.get("BUILD_CACHE_DIR", "")}


def copy_source(folder):
    generated = shutil.ignore_patterns("*.so", "*.pyd", "prebuilt", "__pycache__")
    for package in PACKAGES:
        shutil.copytree(ROOT / package, folder / package, ignore=generated)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


def wheel_of(project, folder, **settings):
    """Built with the tools of this environment, which needs no index."""
    flags = ("--no-build-isolation", "--no-deps", "--no-index", "--wheel-dir", folder)
    output(*PIP, "wheel", *flags, project, **settings)
    (wheel,) = folder.glob("*.whl")
    return wheel


def opkiln_wheel(tmp_path_factory):
    """Built once for each run, however many processes ask."""
    import fcntl  # Windows has none, and imports this module.

    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "opkiln-wheel"
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        built = list(folder.glob("*.whl"))
        return (
            built[0] if built else wheel_of(copy_source(folder / "source"), folder, **BUILD_CACHE)
        )


def link_in(environment, *names):
    """Give a new environment some of the packages of this one."""
    (site,) = environment.glob("lib/*/site-packages")
    for package in map(metadata.distribution, names):
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            (site / name).symlink_to(package.locate_file(name))
    return site


def install(folder, *wheels, flags=()):
    """What a new environment gains. NumPy is linked in, and there is no index to give more."""
    venv.create(folder, symlinks=True)
    site = link_in(folder, "numpy")
    before = set(site.iterdir())
    output(*PIP, "--python", folder / "bin/python", "install", "--no-index", *flags, *wheels)
    return sorted(path.name for path in set(site.iterdir()) - before)


def committed(folder):
    """The URL of `folder` as a new git repository."""
    identity = ("-c", "user.name=tests", "-c", "user.email=tests@example.invalid")
    for command in (("init",), ("add", "."), (*identity, "commit", "-m", "all")):
        output("git", *command, cwd=folder)
    return f"git+file://localhost{folder}"  # After a name, older pips want a host.
