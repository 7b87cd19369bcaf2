"""Loops, lists, threads and `raise` in a wheel, in a standalone module and behind a C header."""

import shutil
import sys
import zipfile

import pytest
from processes import output, write_module

from opkiln.aot.cli import main

SOURCE = """
@pt.op("f64[n], f64")
def clip_peaks(x, limit):
    if limit < 0:
        raise ValueError(f"a negative limit for {len(x)} samples")
    places = []
    for i, value in enumerate(x):
        if value > limit:
            places.append(i)
    for i in pt.prange(len(x)):
        while x[i] > limit:
            x[i] /= 2
    return np.array(places, np.int64)
"""
USE = """
import sys
import numpy as np
from peaks import clip_peaks

x = np.tile([1.0, 12.0], 50_000)
print(clip_peaks(x, 2.0)[-1], x.sum())
try:
    clip_peaks(x, -1.0)
except ValueError as error:
    print(error, [name for name in sys.modules if name.endswith(("tracer", "codegen"))])
"""
PRINTED = ["99999 125000.0", "clip_peaks: a negative limit for 100000 samples []"]
PROJECT = """
[build-system]
requires = ["setuptools", "opkiln"]
[project]
name = "peaks"
version = "1"
[tool.setuptools]
packages = ["peaks"]
[tool.opkiln]
modules = ["peaks.kernels"]
"""
PROGRAM = r"""
#include "peaks.h"
int main(void) {
    double x[] = {12, 1, 5};
    int64_t *places, count;
    opkiln_error error;
    int status = peaks_clip_peaks(x, 2, 3, &places, &count, NULL);
    printf("%d %d %g\n", (int)count, (int)places[1], x[0]);
    free(places);
    return peaks_clip_peaks(x, -1, 3, &places, &count, &error) ? puts(error.message), status : 1;
}
"""


def build(folder, flag):
    source = write_module(folder / "peaks.py", SOURCE)
    assert main(["build", str(source), "-o", str(folder / "out"), flag]) == 0
    return folder / "out"


def test_a_wheel(tmp_path):
    write_module(tmp_path / "peaks/kernels.py", SOURCE)
    (tmp_path / "peaks/__init__.py").write_text("from .kernels import clip_peaks\n")
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    output(sys.executable, "-m", "build", "-wnx", cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as archive:
        archive.extractall(site := tmp_path / "site")
    assert output(sys.executable, "-c", USE, cwd=site).splitlines() == PRINTED


def test_a_standalone_module(tmp_path):
    code = f"import sys; sys.modules['opkiln'] = None{USE}"
    folder = build(tmp_path, "--standalone")
    assert output(sys.executable, "-c", code, cwd=folder).splitlines() == PRINTED


@pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")
def test_a_c_program(tmp_path):
    build(tmp_path, "--header")
    (tmp_path / "main.c").write_text(PROGRAM)
    flags = "-Wall -Werror -Iout main.c -Lout -l:peaks.opkiln.so -Wl,-rpath,out"
    output("cc", *flags.split(), cwd=tmp_path)
    done, refused = output("./a.out", cwd=tmp_path).splitlines()
    assert done == "2 2 1.5"
    assert refused.endswith("a negative limit for 3 samples")
