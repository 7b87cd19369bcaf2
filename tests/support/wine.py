"""A real Windows CPython, under Wine.

With no arguments, this file installs it (`make wine`). With some, it builds and installs opkiln's
wheel there, and passes them to pytest (`make test-windows`).
"""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import pytest
from folders import ROOT
from processes import environment
from wheels import PIP, copy_source

FOLDER = Path(sys.prefix, "wine")
#: It has NumPy and nothing else. Later Pythons ask WMI for `platform`, and abort under Wine 8.
PYTHON, VERSION = FOLDER / "python/python.exe", "3.11"
#: For an environment's path, where it is to install, compile or run tests.
TOOLS = FOLDER / "site-packages"
_TOOLS = "ziglang pip setuptools build pytest colorama ml_dtypes mpmath onnx scipy threadpoolctl"
_READY = FOLDER / "ready"
SETTINGS = {
    "WINEPREFIX": FOLDER / "prefix",
    "WINEDEBUG": "-all",
    # Microsoft's C library comes with Python, and NumPy needs more of it than Wine's has.
    "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winedbg.exe,winemenubuilder.exe=d",
    "LC_ALL": "C.UTF-8",
    "PYTHONIOENCODING": "utf-8",
    "PYTHONPATH": "",
    "PYTHONDONTWRITEBYTECODE": "",
    "OPKILN_CACHE_DIR": "",
}

needed = pytest.mark.skipif(
    not (shutil.which("wine") and _READY.exists()), reason="needs Wine, and `make wine`"
)


def spelt(path):
    """As Windows programs know it."""
    return "Z:" + str(path).replace("/", "\\")


def command(*words):
    return ["wine", *(spelt(x) if isinstance(x, Path) else str(x) for x in words)]


def output(*words, cwd=None, **settings):
    """What a program that must succeed prints. Python starts only if its streams are pipes."""
    options = {"cwd": cwd, "env": environment(**SETTINGS | settings), "timeout": 600}
    # Wine's server keeps the streams of the program that starts it, for as long as any other runs.
    nowhere = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    subprocess.run(command("cmd", "/c", "exit"), **nowhere, **options)
    streams = {"input": "", "capture_output": True, "encoding": "utf-8", "errors": "replace"}
    done = subprocess.run(command(*words), **streams, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def new_environment(folder, *wheels, with_tools=False, **settings):
    """Its Python. Windows' own pip installs the wheels, so their tags must suit."""
    output(PYTHON, "-m", "venv", "--clear", "--without-pip", "--system-site-packages", folder)
    python = folder / "Scripts/python.exe"
    flags = "--no-index", "--no-compile", "--disable-pip-version-check"
    output(python, "-m", "pip", "install", *flags, *wheels, PYTHONPATH=spelt(TOOLS), **settings)
    if with_tools:
        (folder / "Lib/site-packages/tools.pth").write_text(spelt(TOOLS))
    return python


def opkiln_wheel(folder, **settings):
    command = *PIP, "wheel", "-q", "--no-build-isolation", "--no-deps", "--no-index", "-w", folder
    env = environment(OPKILN_TARGETS="x86_64-windows", **settings)
    subprocess.run([*command, copy_source(folder / "source")], env=env, check=True)
    return next(folder.glob("*.whl"))


def _test(arguments):
    with tempfile.TemporaryDirectory() as folder:
        python = new_environment(FOLDER / "suite", opkiln_wheel(Path(folder)), with_tools=True)
    words = command(python, "-m", "pytest", "-p", "no:cacheprovider", *arguments)
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    env = environment(**SETTINGS, PYTHONUTF8=1)
    with subprocess.Popen(words, cwd=ROOT, env=env, **streams) as tests:
        while printed := tests.stdout.read1():
            os.write(1, printed)
    return tests.returncode


def _install():
    shutil.rmtree(FOLDER, ignore_errors=True)
    create = ["micromamba", "create", "-y", "-q", "--platform", "win-64", "-c", "conda-forge", "-p"]
    subprocess.run([*create, PYTHON.parent, f"python={VERSION}"], check=True)
    # Packages for any platform land in `lib`, which Windows would take for `Lib`.
    shutil.rmtree(PYTHON.parent / "lib", ignore_errors=True)
    _pip(PYTHON.parent / "Lib/site-packages", "numpy")
    _pip(TOOLS, *_TOOLS.split(), f"llvmlite=={metadata.version('llvmlite')}")
    for numpy in TOOLS.glob("numpy*"):
        shutil.rmtree(numpy)
    output("winecfg", "-v", "win10")
    print(output(PYTHON, "-c", "import numpy, sys; print(sys.version, numpy.__version__)"))
    _READY.touch()


def _pip(target, *names):
    flags = f"--platform win_amd64 --python-version {VERSION} --only-binary :all: --target".split()
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-warn-conflicts"
    subprocess.run([*pip, *flags, target, *names], check=True)


if __name__ == "__main__":
    sys.exit(_test(sys.argv[1:]) if sys.argv[1:] else _install())
