"""Libraries for musl and Windows, run under their loaders; and for macOS, read by LLVM's tools."""

import hashlib
import re
import struct

import pytest
import wine
from processes import output, run, write_module
from shipped_ops import MINGW, OPKILN, PRINTED, PROGRAM, SOURCE, build, needs, needs_zig

from opkiln.aot.format import artifact
from opkiln.aot.format.pe import Pe
from opkiln.ir.errors import ArtifactError
from opkiln.ir.systems import SYSTEMS

WARNINGS = ("-Wall", "-Wextra", "-pedantic", "-Werror")
#: These reach the routines, the weights, packed types, native loops and the library's `fmod`.
MANY_KINDS = """
TABLE = np.arange(3000.0).reshape(60, 50)
product = pt.op("f64[n, 60]")(lambda x: x @ TABLE)
ordered = pt.op("i32[n]")(lambda x: np.sort(x))
remainder = pt.op("f32[n]", "f64[n]", "f16[n]")(lambda x: x % 3)
rotated = pt.op("c128[n]")(lambda x: np.exp(x))

@pt.op("i64")
def steps(n):
    count = 0
    while n != 1:
        n, count = 3 * n + 1 if n % 2 else n // 2, count + 1
    return count
"""


@needs("musl-gcc")
def test_a_c_program_on_musl(tmp_path):
    path = build(tmp_path, "--header", "--target", "x86_64-linux-musl")
    (tmp_path / "main.c").write_text(PROGRAM)
    output("musl-gcc", *WARNINGS, "-Iout", "main.c", path, cwd=tmp_path)
    assert b"/ld-musl-x86_64.so.1" in (tmp_path / "a.out").read_bytes()
    for threads in ("", 1, 5):
        assert output("./a.out", cwd=tmp_path, OPKILN_NUM_THREADS=threads).splitlines() == PRINTED
    refusal = run(
        OPKILN.with_name("python"), "-c", f"import opkiln.pytensor as pt; pt.load('{path}')"
    )
    assert "built for x86_64-linux-musl, and this is x86_64-linux" in refusal.stderr


# Windows

HOST = r"""
#include <windows.h>
#include <assert.h>
#include "ops.h"

enum { N = 1 << 20 };
static float x[N], y[N];
static void *return_address;

/* The system can walk from here to `main` only if each of the op's frames has an unwind table. */
static void *place(opkiln_context *c, int32_t n, int32_t type, int32_t rank, const int64_t *shape) {
    void *frames[32];
    int count = CaptureStackBackTrace(0, 32, frames, NULL);
    while (count--) if (frames[count] == return_address) return y;
    return NULL;
}

static int call(HMODULE library) {
    int64_t layout[4] = {1024, 1024};
    float factor = 1;
    opkiln_context context;
    opkiln_tensor arguments[2] = {opkiln_dense(x, 2 + 256 * 32, 2, layout),
                                  opkiln_dense(&factor, 2 + 256 * 32, 0, layout)};
    return_address = __builtin_return_address(0);
    ((void (*)(opkiln_context *))GetProcAddress(library, "opkiln_ops_defaults"))(&context);
    context.allocate_result = place;
    return ((int32_t(*)(void *, void *))GetProcAddress(library, "opkiln_ops_softmax_0"))(
        &context, arguments);
}

int main(void) {
    for (int i = 0; i < 20; i++) {
        HMODULE library = LoadLibraryA("ops.opkiln.dll");
        assert(library && !call(library) && y[N - 1] == 1.0f / 1024);
        assert(FreeLibrary(library)); /* Its workers are still spinning. */
        Sleep(i % 2);
    }
    puts("right");
}
"""


@wine.needed
@needs(MINGW)
def test_c_programs_on_windows(tmp_path):
    folder = build(tmp_path, "--header", "--target", "x86_64-windows").parent
    (folder / "main.c").write_text(PROGRAM)
    output(MINGW, *WARNINGS, "main.c", "ops.opkiln.lib", cwd=folder)
    for threads in ("", 1, 5):
        assert wine.output(folder / "a.exe", OPKILN_NUM_THREADS=threads).splitlines() == PRINTED
    (folder / "host.c").write_text(HOST)
    output(MINGW, "host.c", "-o", "host.exe", cwd=folder)
    assert wine.output(folder / "host.exe", OPKILN_NUM_THREADS=4) == "right"


@wine.needed
def test_a_module_on_windows_at_each_level(tmp_path):
    path = build(tmp_path, "--standalone", "--target", "x86_64-windows", code=MANY_KINDS)
    code = """
import numpy as np, ops
from numpy.testing import assert_allclose, assert_equal
x = np.random.default_rng(0).integers(-999, 999, (2000, 60))
assert_equal(ops.product(x * 1.0), x @ np.arange(3000.0).reshape(60, 50))
for char in "il":  # Both have 32 bits here.
    assert_equal(found := ops.ordered(x.ravel().astype(char)), np.sort(x.ravel()))
    assert found.dtype.type is np.int32
for char in "efd":
    assert_equal(ops.remainder(x[0].astype(char)), x[0] % 3)
assert_allclose(ops.rotated(x[0] * 1j), np.exp(x[0] * 1j))
print(repr(ops.steps(1 << 40)[()]))
"""
    for level in SYSTEMS["x86_64-windows"].processor.levels:
        settings = {"OPKILN_CPU": level, "OPKILN_NUM_THREADS": 3}
        assert wine.output(wine.PYTHON, "-c", code, cwd=path.parent, **settings) == "np.int64(40)"
    assert b"__chkstk" in path.read_bytes(), "big frames must probe the stack, which Wine forgives"


@needs_zig
def test_a_dll_is_verified(tmp_path):
    path = build(tmp_path, "--header", "--target", "x86_64-windows")
    assert "x86_64-windows: x86-64-v2" in output(OPKILN, "inspect", path)
    data = path.read_bytes()
    signed, start = bytearray(data + b"a certificate..."), data.index(b"PE\0\0")
    struct.pack_into("<I", signed, start + 88, 0x1234)
    struct.pack_into("<II", signed, start + 168, len(data), 16)
    assert artifact.verify(signed, "it").manifest["name"] == "ops"
    places = [x.offset + x.size // 2 for x in Pe(data).sections.values() if x.size]
    for whole in data, signed:
        for place in [*places, start + 6, start + 40, start + 24 + 240 + 12]:
            (damaged := bytearray(whole))[place] ^= 1
            with pytest.raises(ArtifactError):
                artifact.verify(damaged, "it")
    for size in range(0, len(data), 499):
        with pytest.raises(ArtifactError):
            artifact.verify(data[:size], "it")


def test_a_name_that_a_program_could_not_import_is_refused(tmp_path):
    flags = "--header", "--target", "x86_64-windows", "-o", tmp_path
    assert "ASCII" in run(OPKILN, "build", write_module(tmp_path / "é.py", SOURCE), *flags).stderr


# macOS


@needs_zig
@needs("llvm-objdump-19", "llvm-nm-19")
@pytest.mark.parametrize("flag", ["--standalone", "--header"])
@pytest.mark.parametrize(("target", "cpu"), [("arm64-macos", "ARM64"), ("x86_64-macos", "X86_64")])
@pytest.mark.sampled(2)
def test_macos(tmp_path, target, cpu, flag):
    path = build(tmp_path, flag, "--target", target, code=MANY_KINDS)
    headers = " ".join(output("llvm-objdump-19", "--macho", "--private-headers", path).split())
    assert f"MH_MAGIC_64 {cpu} ALL 0x00 DYLIB" in headers
    (oldest,) = re.findall(r"platform macos sdk \S+ minos (\S+)", headers)
    assert SYSTEMS[target].wheel_tag == f"macosx_{oldest.replace('.', '_')}_{cpu.lower()}"
    libraries = re.findall(r"DYLIB cmdsize \d+ name (\S+)", headers)
    assert libraries == ["@rpath/ops.opkiln.dylib", "/usr/lib/libSystem.B.dylib"]

    symbols = output("llvm-nm-19", "-m", "--extern-only", path)
    assert " _PyInit_ops" in symbols if flag == "--standalone" else "_ops_defaults" in symbols
    bindings = output("llvm-objdump-19", "--macho", "--bind", "--lazy-bind", path)
    sources = {name: x for x, name in re.findall(r"(?m)^__DATA.* (\S+) +(\S+)$", bindings)}
    assert sources.keys() == set(re.findall(r"\(undefined\) external (\S+)", symbols))
    for name, source in sources.items():  # The interpreter's are wherever it has them.
        is_python = flag == "--standalone" and name.startswith(("_Py", "__Py"))
        assert source == ("flat-namespace" if is_python else "libSystem"), name

    if cpu == "ARM64":  # Its kernel ends a process that loads an unsigned page.
        start = int(re.search(r"LC_CODE_SIGNATURE cmdsize 16 dataoff (\d+)", headers)[1])
        assert signed_bytes(path.read_bytes(), start) == start


def signed_bytes(data, start):
    """How many the code directory covers. Each page must have its hash there."""
    magic, directory = struct.unpack_from(">I12xI", data, start)
    fields = struct.unpack_from(">I12xI8xIIBBxB", data, start + directory)
    kind, hashes, pages, covered, size, algorithm, shift = fields
    assert (magic, kind, size, algorithm) == (0xFADE0CC0, 0xFADE0C02, 32, 2)
    parts = [data[n : min(n + (1 << shift), covered)] for n in range(0, covered, 1 << shift)]
    stored = data[start + directory + hashes :][: pages * size]
    assert stored == b"".join(hashlib.sha256(part).digest() for part in parts)
    return covered
