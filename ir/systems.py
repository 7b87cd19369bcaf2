"""The systems that we generate code for, with one record of all that differs between them.

Code asks a record for the fact that it needs, never for which system it is. The loader, the code
generators and `setup.py` all read these, so this module lies below them and imports none of ours.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, dataclass_transform


@dataclass_transform(kw_only_default=True, frozen_default=True)
class _Facts:
    """A dataclass to the type checker. Real ones, or named tuples, would slow every start-up."""

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)


# Processors


class Mxcsr(_Facts):
    """x86's register for the rounding mode and for flushing subnormals."""


class Fpcr(_Facts):
    """Arm's."""


class Processor(_Facts):
    #: The names of its instruction-set levels, lowest first. `codegen.cpu.levels` describes each.
    levels: tuple[str, ...]
    #: Whether CPUID chooses among those at run time.
    has_cpuid: bool
    #: LLVM's attributes for a function of one `level`, on a system with some `baseline`.
    attributes: str
    float_mode: Mxcsr | Fpcr
    #: The intrinsic for a spin-wait loop, and its i32 arguments.
    spin_hint: tuple[str, tuple[int, ...]]
    #: The intrinsic that orders nontemporal stores, or None where we use no such stores.
    nontemporal_fence: str | None


_X86_64 = Processor(
    levels=("x86-64-v2", "x86-64-v3", "x86-64-v4"),
    has_cpuid=True,
    # LLVM would otherwise split 512-bit vectors.
    attributes='"target-cpu"="{level}" "prefer-vector-width"="512"',
    float_mode=Mxcsr(),
    spin_hint=("llvm.x86.sse2.pause", ()),
    nontemporal_fence="llvm.x86.sse.sfence",
)
_AARCH64 = Processor(
    levels=("armv8-a",),
    has_cpuid=False,
    attributes='"target-cpu"="{baseline}" "target-features"="+neon"',
    float_mode=Fpcr(),
    spin_hint=("llvm.aarch64.hint", (1,)),  # yield
    nontemporal_fence=None,
)
#: Without these, a large frame jumps over the stack's guard page.
_INLINE_PROBES = '"probe-stack"="inline-asm"'


# Object formats and linking


class Libc(_Facts):
    """Where the functions that `codegen.llvm.libc` allows are found."""

    #: The library, and the symbol version if any, of a function that the tables below do not name.
    library: str
    version: str
    libraries: Mapping[str, str]
    #: An unversioned reference would bind to the oldest version, which may be another ABI.
    versions: Mapping[str, str]

    def library_of(self, function: str) -> str:
        return self.libraries.get(function, self.library)

    def version_of(self, function: str) -> str:
        return self.versions.get(function, self.version)


class _Format(_Facts):
    section: ClassVar[str] = ".{name}"
    #: LLVM's storage classes for what a library exports, and for data that it imports.
    exported: ClassVar[str] = ""
    imported: ClassVar[str] = ""


class ElfFormat(_Format):
    """We check what such a file imports, and seal it, so that the loader can verify it."""

    suffix: ClassVar[str] = ".opkiln.so"
    #: The header's `e_machine`.
    machine: int
    libc: Libc


class PeFormat(_Format):
    """A DLL, which names the library of each import. It is sealed as ELF is."""

    suffix: ClassVar[str] = ".opkiln.dll"
    exported: ClassVar[str] = "dllexport "
    imported: ClassVar[str] = "dllimport "
    #: The header's `Machine`.
    machine: int


class MachOFormat(_Format):
    """The system's loader finds the imports of such a file wherever they are."""

    section: ClassVar[str] = "__TEXT,__{name}"
    suffix: ClassVar[str] = ".opkiln.dylib"


class Linker(_Facts):
    #: The programs to look for, on the system itself and on any other.
    native: tuple[str, ...]
    cross: tuple[str, ...]
    #: The subcommand of `zig` that stands in for them.
    zig: str
    #: What makes any of these write a shared library named `output`.
    flags: str


def _elf_linker(cross: str) -> Linker:
    return Linker(
        native=("ld", "ld.lld", "ld.gold", "mold"),
        cross=(cross, "ld.lld"),
        zig="ld.lld",
        flags="-shared -Bsymbolic --hash-style=gnu -z now -z relro -z noexecstack -o {output}",
    )


def _mach_o_linker(target: str) -> Linker:
    return Linker(
        native=(),
        cross=(),
        zig="build-lib",
        flags=f"-dynamic -target {target} -fno-compiler-rt -fno-ubsan-rt -fstrip "
        "-fallow-shlib-undefined --name {output} -femit-bin={output}",
    )


def _glibc(version: str, **versions: str) -> Libc:
    threads = "cond_broadcast", "cond_wait", "create", "join", "mutex_lock", "mutex_unlock"
    libraries = {f"pthread_{name}": "libpthread.so.0" for name in (*threads, "sigmask")}
    libraries |= dict.fromkeys(("dlopen", "dlsym"), "libdl.so.2")
    libraries |= dict.fromkeys(("fmod", "fmodf"), "libm.so.6")
    return Libc(library="libc.so.6", version=version, libraries=libraries, versions=versions)


# Threads


class Pthreads(_Facts):
    """Our own pool of workers, on POSIX threads."""

    #: The function of libc that registers a fork handler.
    at_fork: str
    #: Whether a new thread gets as big a stack as the main one, unasked.
    has_big_stacks: bool


class Win32Threads(_Facts):
    """Our own pool of workers, on Windows. `codegen.runtime.win32` gives it POSIX's locks."""


class GrandCentralDispatch(_Facts):
    """Apple's pool, which the system sizes and looks after."""


# Systems


class System(_Facts):
    #: As `--target`, a manifest and `aot.settings.system` give it.
    name: str
    triple: str
    processor: Processor
    #: The LLVM CPU that all its machines can run.
    baseline: str
    #: LLVM's attributes for each function's stack frame.
    frames: str
    #: The size of C's `long`.
    long_bits: int
    format: ElfFormat | PeFormat | MachOFormat
    linker: Linker
    threads: Pthreads | Win32Threads | GrandCentralDispatch
    #: The value of `CLOCK_MONOTONIC`.
    monotonic_clock: int
    #: Whether it has Linux's `madvise`, which gives huge pages and pages of zeros.
    has_madvise: bool
    #: Of an extension module for Python's stable ABI.
    module_suffix: str
    #: Of a wheel whose only binaries are ours.
    wheel_tag: str
    #: Whether opkiln itself runs there. Elsewhere only standalone modules and headers do.
    is_host: bool
    #: The library of NVIDIA's driver, or "" where we have no CUDA.
    cuda_driver: str

    def but(self, **changes: Any) -> System:
        return System(**vars(self) | changes)


X86_64_LINUX = System(
    name="x86_64-linux",
    triple="x86_64-unknown-linux-gnu",
    processor=_X86_64,
    baseline="x86-64",
    frames=_INLINE_PROBES,
    long_bits=64,
    format=ElfFormat(
        machine=62,
        libc=_glibc(
            "GLIBC_2.2.5",
            __register_atfork="GLIBC_2.3.2",
            clock_gettime="GLIBC_2.17",
            memcpy="GLIBC_2.14",
            pthread_cond_broadcast="GLIBC_2.3.2",
            pthread_cond_wait="GLIBC_2.3.2",
            sched_getaffinity="GLIBC_2.3.4",
            sched_getcpu="GLIBC_2.6",
            sched_setaffinity="GLIBC_2.3.4",
        ),
    ),
    linker=_elf_linker(cross="x86_64-linux-gnu-ld"),
    threads=Pthreads(at_fork="__register_atfork", has_big_stacks=True),
    monotonic_clock=1,
    has_madvise=True,
    module_suffix=".abi3.so",
    wheel_tag="manylinux_2_17_x86_64",
    is_host=True,
    cuda_driver="libcuda.so.1",
)
AARCH64_LINUX = X86_64_LINUX.but(
    name="aarch64-linux",
    triple="aarch64-unknown-linux-gnu",
    processor=_AARCH64,
    baseline="generic",
    frames="",
    format=ElfFormat(machine=183, libc=_glibc("GLIBC_2.17")),
    linker=_elf_linker(cross="aarch64-linux-gnu-ld"),
    wheel_tag="manylinux_2_17_aarch64",
)
X86_64_MUSL = X86_64_LINUX.but(
    name="x86_64-linux-musl",
    triple="x86_64-unknown-linux-musl",
    format=ElfFormat(
        machine=62,
        libc=Libc(library="libc.musl-x86_64.so.1", version="", libraries={}, versions={}),
    ),
    threads=Pthreads(at_fork="pthread_atfork", has_big_stacks=False),
    wheel_tag="musllinux_1_2_x86_64",
    is_host=False,
    cuda_driver="",
)
X86_64_WINDOWS = System(
    name="x86_64-windows",
    triple="x86_64-pc-windows-msvc",
    processor=_X86_64,
    baseline="x86-64",
    # Exceptions, debuggers and profilers walk the stack by these. LLVM probes it there unasked.
    frames="uwtable",
    long_bits=32,
    format=PeFormat(machine=0x8664),
    linker=Linker(
        native=("lld-link",),
        cross=("lld-link",),
        zig="lld-link",
        flags="-dll -noentry -nodefaultlib -noimplib -machine:x64 -Brepro -out:{output}",
    ),
    threads=Win32Threads(),
    monotonic_clock=1,
    has_madvise=False,
    module_suffix=".pyd",
    wheel_tag="win_amd64",
    is_host=True,
    cuda_driver="nvcuda.dll",
)
ARM64_MACOS = System(
    name="arm64-macos",
    triple="arm64-apple-macosx11.0.0",
    processor=_AARCH64,
    baseline="apple-m1",
    frames="",
    long_bits=64,
    format=MachOFormat(),
    linker=_mach_o_linker("aarch64-macos.11.0"),
    threads=GrandCentralDispatch(),
    monotonic_clock=6,
    has_madvise=False,
    module_suffix=".abi3.so",
    wheel_tag="macosx_11_0_arm64",
    is_host=False,
    cuda_driver="",
)
X86_64_MACOS = ARM64_MACOS.but(
    name="x86_64-macos",
    triple="x86_64-apple-macosx10.15.0",
    processor=_X86_64,
    baseline="x86-64",
    frames=_INLINE_PROBES,
    linker=_mach_o_linker("x86_64-macos.10.15"),
    wheel_tag="macosx_10_15_x86_64",
)
SYSTEMS = {
    x.name: x
    for x in (X86_64_LINUX, AARCH64_LINUX, X86_64_MUSL, X86_64_WINDOWS, ARM64_MACOS, X86_64_MACOS)
}
#: Those that `is_host`, for messages.
HOSTS = "x86-64 and aarch64 Linux with glibc, and x86-64 Windows"
