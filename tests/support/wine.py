"""A real Windows CPython, under Wine. Running this file installs it, as `make wine` does."""

import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from processes import environment

FOLDER = Path(sys.prefix, "wine")
#: It has NumPy and nothing else. Later Pythons ask WMI for `platform`, and abort under Wine 8.
PYTHON, VERSION = FOLDER / "python/python.exe", "3.11"
#: For an environment's path, where it is to install, compile or run tests.
TOOLS = FOLDER / "tools"
_TOOLS = ("llvmlite", "ziglang", "pip", "pytest", "ml_dtypes", "mpmath", "threadpoolctl", "onnx")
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


def run(*words, cwd=None, **settings):
    return subprocess.run(
        command(*words),
        cwd=cwd,
        env=environment(**SETTINGS | settings),
        input="",  # Python starts only if Wine can make a handle of each stream.
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=600,
    )


def output(*words, **options):
    done = run(*words, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def new_environment(folder, *wheels, with_tools=False):
    """Its Python. Windows' own pip installs the wheels, so their tags must suit."""
    output(PYTHON, "-m", "venv", "--clear", "--without-pip", "--system-site-packages", folder)
    python = folder / "Scripts/python.exe"
    flags = "--no-index", "--no-compile", "--disable-pip-version-check"
    output(python, "-m", "pip", "install", *flags, *wheels, PYTHONPATH=spelt(TOOLS))
    if with_tools:
        (folder / "Lib/site-packages/tools.pth").write_text(spelt(TOOLS))
    return python


def _install():
    shutil.rmtree(FOLDER, ignore_errors=True)
    create = ["micromamba", "create", "-y", "-q", "--platform", "win-64", "-c", "conda-forge", "-p"]
    subprocess.run([*create, PYTHON.parent, f"python={VERSION}"], check=True)
    # Packages for any platform land in `lib`, which Windows would take for `Lib`.
    shutil.rmtree(PYTHON.parent / "lib", ignore_errors=True)
    _pip(PYTHON.parent / "Lib/site-packages", "numpy")
    _pip(TOOLS, *_TOOLS, f"llvmlite=={metadata.version('llvmlite')}", "colorama")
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
    _install()
