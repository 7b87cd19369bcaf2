"""The choices that code makes from the CPU on which it finds itself."""

import platform
import subprocess

import pytest
from plans import llvm
from processes import python_on

import opkiln.pytensor as pt
from opkiln.codegen.cpu import tuning
from opkiln.codegen.cpu.levels import CACHES
from opkiln.codegen.llvm import I64, Module, machine

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="asks CPUID")

#: Prints the least number of megabytes that are streamed.
FIRST_STREAMED = """
import ctypes, sys
streams = ctypes.CDLL(sys.argv[1]).streams
print(next((n for n in range(2000) if streams(ctypes.c_int64(n << 20))), None))
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    module, folder = Module(), tmp_path_factory.mktemp("tuning")
    b = module.function("streams", I64, [I64], exported=True)
    b.return_(tuning.streams(b.arguments[0], CACHES).to(I64))
    (folder / "tuning.o").write_bytes(machine.object_code(str(module)))
    subprocess.run(["ld", "-shared", "-o", "tuning.so", "tuning.o"], cwd=folder, check=True)
    return folder / "tuning.so"


@pytest.mark.parametrize(
    ("cpu", "megabytes"),
    [
        ("EPYC-Milan", 12),  # qemu gives it an L3 of 32 MB, and the next two 16 MB.
        ("EPYC-Rome", 6),
        ("Icelake-Server", 16),
        ("Skylake-Server", None),
        ("Cascadelake-Server", None),
        ("Haswell,l3-cache=off", None),
        ("Haswell,level=3", None),
        ("Haswell,vendor=CentaurHauls,model=85", 16),
    ],
)
def test_nontemporal_stores_begin_where_they_pay_on_this_cpu(library, cpu, megabytes):
    assert python_on(cpu, FIRST_STREAMED, library) == str(megabytes)


def test_only_a_kernel_whose_results_may_be_big_asks():
    for size, asks in ("n", True), (1 << 20, True), (1000, False):
        assert ("ask_streamed_bytes" in llvm(pt.op(f"f32[{size}]")(lambda x: x + 1))) == asks
