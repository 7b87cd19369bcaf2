"""Runs Python and the `opkiln` command in processes of their own, with known settings."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest
from folders import SUPPORT

PRELUDE = "import os, sys\nimport numpy as np\nimport opkiln.pytensor as pt\n"


def environment(**settings):
    """Ours without opkiln's settings, apart from the cache, and then `settings`."""
    kept = {k: v for k, v in os.environ.items() if "OPKILN" not in k or k == "OPKILN_CACHE_DIR"}
    kept.pop("OMP_NUM_THREADS", None)
    return kept | {"OPENBLAS_NUM_THREADS": "1"} | {k: str(v) for k, v in settings.items()}


def run(*command, cwd=None, **settings):
    return subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment(**settings),
        capture_output=True,
        text=True,
        timeout=600,
    )


def output(*command, **options):
    """What a command that must succeed prints."""
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def python(code, *arguments, interpreter=(sys.executable,), **options):
    """What `code` prints. It starts with `os`, `sys`, `np` and `pt` imported."""
    return output(*interpreter, "-c", PRELUDE + textwrap.dedent(code), *arguments, **options)


def python_error(code, *arguments, interpreter=(sys.executable,), **options):
    """The last line of the traceback that `code` ends with."""
    done = run(*interpreter, "-c", PRELUDE + textwrap.dedent(code), *arguments, **options)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stderr.strip().splitlines()[-1]


def python_on(cpu, code, *arguments, executable=(sys.executable,)):
    """What `code` prints on an emulated CPU. Skips the test if NumPy itself cannot run there."""
    if not shutil.which("qemu-x86_64"):
        pytest.skip("needs qemu-user")
    command = ("qemu-x86_64", "-cpu", cpu, *executable, "-c")
    done = run(*command, code, *arguments)
    if done.returncode and run(*command, "import numpy").returncode == -signal.SIGILL:
        pytest.skip(f"a bare `import numpy` dies on {cpu}; OPENBLAS_CORETYPE may name a later CPU")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def write_module(path, code):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(PRELUDE + textwrap.dedent(code))
    return path


def build(source):
    """The artifact that `opkiln build` makes of a file, in the folder `built` beside it."""
    command = os.path.join(os.path.dirname(sys.executable), "opkiln")
    return source.parent / output(command, "build", source, "-o", "built", cwd=source.parent)


def with_support(*arguments, **variables):
    """The status and the output of a Python that can import these modules."""
    command, settings = [sys.executable, *arguments], os.environ | {"PYTHONPATH": str(SUPPORT)}
    done = subprocess.run(command, env=settings | variables, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr
