"""The artifact file: what is refused, which code runs, and the C ABI."""

import json
import re
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from c_caller import Caller
from processes import PRELUDE, build, output, python, python_on, write_module

import opkiln.pytensor as pt
from opkiln.aot.format import artifact, elf
from opkiln.aot.runtime import native

SOURCE = """
@pt.op("f32[n], f32[n], f32")
def multiply_add(x, y, z):
    return x * y + z

@pt.op("f32[n], i64[m]")
def pick(x, rows):
    return x[rows]
"""
# Only a fused multiply-add, which x86-64-v2 lacks, keeps the last bit of this square.
LEVEL_AND_FUSION = """
from opkiln.aot.runtime import CPU_LEVEL
x = np.full(100, 1 + 2**-12, np.float32)
print(CPU_LEVEL, *set(pt.load(sys.argv[1]).multiply_add(x, x, -1 - 2**-11) == 2**-24))
assert pt.exp(pt.zeros(100)).sum().item() == 100
"""
FUSION_IN_C = """
#include "ops.h"
int main(void) {
    float x[100], y[100];
    int i, fused = 0, rounded = 0;
    for (i = 0; i < 100; i++) x[i] = 1 + 0x1p-12f, y[i] = -1;
    if (ops_multiply_add(x, x, -1 - 0x1p-11f, 100, y, NULL)) return 1;
    for (i = 0; i < 100; i++) fused += y[i] == 0x1p-24f, rounded += y[i] == 0;
    printf("%d fused, %d not", fused, rounded);
}
"""
X = np.float32([1, 2, 3])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return build(write_module(tmp_path_factory.mktemp("artifact") / "ops.py", SOURCE))


def load_bytes(folder, data):
    (folder / "copy.so").write_bytes(data)
    return pt.load(folder / "copy.so")


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 0x10]) + data[offset + 1 :]


def needs(tool):
    return pytest.mark.skipif(not shutil.which(tool), reason=f"{tool} is not installed")


def test_a_truncated_file_is_refused(path, tmp_path):
    data = path.read_bytes()
    for size in [*range(0, len(data), 199), len(data) - 1]:
        with pytest.raises(pt.ArtifactError, match=r"cannot load .*copy\.so: it is"):
            load_bytes(tmp_path, data[:size])


def test_a_changed_bit_is_refused_wherever_it_is(path):
    data = path.read_bytes()
    start = elf.Elf(data).sections[artifact.SECTION].offset
    offsets = {*range(64), *range(start, start + 28), *range(0, len(data), 7)}
    for offset in offsets:
        with pytest.raises(pt.ArtifactError):
            artifact.verify(flipped(data, offset), "ops.so")


def test_foreign_files_are_refused(path, tmp_path):
    with pytest.raises(pt.ArtifactError, match="not a 64-bit ELF"):
        load_bytes(tmp_path, b"version https://git-lfs")
    with pytest.raises(pt.ArtifactError, match="has no opkiln manifest"):
        pt.load(native.__file__)
    data = bytearray(path.read_bytes())
    data[18] = 183  # AArch64
    with pytest.raises(pt.ArtifactError, match="another kind of processor"):
        load_bytes(tmp_path, artifact.seal(bytes(data)))


def test_a_newer_artifact_asks_for_an_upgrade(path, tmp_path):
    file = elf.Elf(bytearray(path.read_bytes()))
    struct.pack_into("<I", file.content(artifact.SECTION), 8, 99)
    data = artifact.seal(bytes(file.data))
    with pytest.raises(pt.ArtifactError, match=r"needs runtime version 99.*upgrade opkiln"):
        load_bytes(tmp_path, data)


@needs("strip")
def test_a_stripped_artifact_loads_and_is_still_checked(path, tmp_path):
    output("strip", "-o", tmp_path / "stripped.so", path)
    assert pt.load(tmp_path / "stripped.so").multiply_add(X, X, 1).tolist() == [2, 5, 10]
    data = (tmp_path / "stripped.so").read_bytes()
    assert len(data) < path.stat().st_size
    for name in (".text", ".rodata", artifact.SECTION):
        section = elf.Elf(data).sections[name]
        with pytest.raises(pt.ArtifactError, match="checksum does not match"):
            load_bytes(tmp_path, flipped(data, section.offset + section.size // 2))


def test_the_header_and_the_manifest_are_as_documented(path):
    data = path.read_bytes()
    section = bytes(elf.Elf(data).content(".opkiln"))
    magic, oldest_runtime, _, _, size = struct.unpack_from("<8sIIIQ", section)
    assert (magic, oldest_runtime, size) == (b"OPKILN\r\n", 1, len(data))
    manifest = json.loads(section[28:])
    assert manifest["levels"] == ["x86-64-v2", "x86-64-v3", "x86-64-v4"]
    (overload,) = manifest["ops"]["multiply_add"]["overloads"]
    assert overload["symbol"] == "opkiln_ops_multiply_add_0"
    assert overload["arguments"][1:] == [
        {"name": "y", "dtype": "f32", "shape": ["n"]},
        {"name": "z", "dtype": "f32", "shape": None},
    ]
    assert overload["results"] == [{"dtype": "f32", "shape": ["n"]}]


@needs("objdump")
def test_each_level_has_code_of_its_own_width(path):
    widest = {}
    for function in output("objdump", "-d", path).split("\n\n"):
        if level := re.match(r"\w+ <opkiln_ops_multiply_add_0\.kernel\d+\.(v\d)", function):
            widest[level[1]] = max([widest.get(level[1], ""), *re.findall("[xyz]mm", function)])
    assert widest == {"v2": "xmm", "v3": "ymm", "v4": "zmm"}


@pytest.mark.parametrize("cap", [2, 3, 4])
def test_the_setting_caps_the_level(path, cap):
    with open("/proc/cpuinfo") as file:
        flags = set(file.read().split())
    level = min(cap, 2 + ("avx2" in flags) + ({"avx512bw", "avx512vl"} <= flags))
    assert python(LEVEL_AND_FUSION, path, OPKILN_CPU=f"x86-64-v{cap}") == f"{level} {level > 2}"


@pytest.mark.parametrize(("cpu", "expected"), [("Nehalem", "2 False"), ("Haswell", "3 True")])
def test_cpuid_chooses_the_level(path, cpu, expected):
    assert python_on(cpu, PRELUDE + LEVEL_AND_FUSION, path) == expected


@needs("qemu-x86_64")
@needs("cc")
def test_cpuid_chooses_the_level_without_numpy(tmp_path):
    write_module(tmp_path / "ops.py", SOURCE)
    (tmp_path / "main.c").write_text(FUSION_IN_C)
    output(
        Path(sys.executable).with_name("opkiln"), "build", "ops.py", "--header", "-o.", cwd=tmp_path
    )
    output("cc", "main.c", "./ops.opkiln.so", cwd=tmp_path)
    for cpu, expected in [("Nehalem", "0 fused, 100 not"), ("Haswell", "100 fused, 0 not")]:
        assert output("qemu-x86_64", "-cpu", cpu, "./a.out", cwd=tmp_path) == expected


def test_a_c_caller_supplies_memory_and_threads(path):
    caller, x = Caller(path), np.empty(8_000_001, np.uint8)[1:].view("f4")  # It must be copied.
    x[:] = np.arange(len(x)) % 1000
    assert caller.call("opkiln_ops_multiply_add_0", x[::2], x[1::2], np.array(1, "f4")) == 0
    np.testing.assert_array_equal(caller.results[0], x[::2] * x[1::2] + 1)
    assert caller.tasks > 1
    assert caller.allocations
    assert not caller.scratch


@pytest.mark.parametrize(
    ("rows", "has_memory", "status", "message"),
    [
        (X, True, -1, b"rows must be i64[m]"),
        (np.array([3]), True, 3, b"pick: index 3 is out of bounds for axis 0 with size 3"),
        (np.array([0]), False, 5, b"pick: cannot allocate 4 bytes for a tensor of shape (1,)"),
    ],
)
def test_a_c_caller_gets_a_status_and_a_message(path, rows, has_memory, status, message):
    caller = Caller(path, has_memory)
    assert caller.call("opkiln_ops_pick_1", X[::-1], rows) == status
    assert caller.context.message.endswith(message)
    assert not caller.scratch
