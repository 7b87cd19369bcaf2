"""A few ops to build for any system, and a C program that calls them."""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from processes import output, write_module

OPKILN = Path(sys.executable).with_name("opkiln")
MINGW = "x86_64-w64-mingw32-gcc"
SOURCE = '''
@pt.op("f32[n, m], f32", "f64[n, m], f64")
def softmax(x, double):
    """Rows that sum to one. */ /* ??/ \'\'\' \\\\ é"""
    return pt.softmax(x * double)

@pt.op("f32[n]")
def positives(x):
    return x[x > 0], pt.nonzero(x > 0)[0]

@pt.op("i32[n, 2], i64[k]")
def pick(table, rows):
    return table[rows].sum(0)
'''
PROGRAM = r"""
#include "ops.h"
#include "ops.h"
#include <math.h>
enum { N = 1003, M = 517 };
static float x[N * M], y[N * M];
int main(void) {
    int32_t table[] = {1, 2, 30, 40};
    int64_t rows[] = {1, -2, 1, 2}, sums[2], *where, count, wrong = 0, i, j;
    float *kept;
    opkiln_error error;
    for (i = 0; i < N * M; i++) x[i] = (float)(i % 7 - 3);
    wrong += ops_softmax_f32(x, 0.5f, N, M, y, NULL);
    for (i = 0; i < N; i++) {
        double total = 0;
        for (j = 0; j < M; j++) total += exp(x[i * M + j] / 2);
        for (j = 0; j < M; j++)
            wrong += !(fabs(y[i * M + j] * total / exp(x[i * M + j] / 2) - 1) < 1e-6);
    }
    wrong += ops_positives(x, N * M, &kept, &count, &where, &count, NULL);
    for (i = 0; i < count; i++)
        wrong += where[i] != i / 3 * 7 + 4 + i % 3 || kept[i] != x[where[i]];
    free(kept), free(where);
    wrong += ops_pick(table, rows, 2, 3, sums, &error);
    printf("%d wrong, %d kept, sums %d %d\n", (int)wrong, (int)count, (int)sums[0], (int)sums[1]);
    printf("%d %s\n", (int)ops_pick(table, rows, 2, 4, sums, &error), error.message);
    return ops_softmax_f64(NULL, 1, 0, 5, NULL, NULL);
}
"""
PRINTED = [
    "0 wrong, 222235 kept, sums 61 82",
    "3 pick: index 2 is out of bounds for axis 0 with size 2",
]


def build(folder, *flags, name="ops", code=SOURCE, **settings):
    source = write_module(folder / f"{name}.py", code)
    return Path(
        output(OPKILN, "build", source, "-o", folder / "out", *flags, **settings).splitlines()[-1]
    )


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


needs_zig = pytest.mark.skipif(not find_spec("ziglang"), reason="needs the linker extra")
