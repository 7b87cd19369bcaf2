"""The systems that we generate code for, with one record of all that differs between them.

Code asks a record for the fact that it needs, never for which system it is. The loader, the code
generators and `setup.py` all read these, so this module lies below them and imports none of ours.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar, dataclass_transform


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
    # LLVM would otherwise split 512-bit vectors, and jump over guard pages in large frames.
    attributes='"target-cpu"="{level}" "prefer-vector-width"="512" "probe-stack"="inline-asm"',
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


# Object formats and linking


class Libc(_Facts):
    """Where the functions that `codegen.llvm.libc` allows are found."""

    #: The library, and the symbol version, of any function that the tables below do not name.
    library: str
    version: str
    libraries: Mapping[str, str]
    #: An unversioned reference would bind to the oldest version, which may be another ABI.
    versions: Mapping[str, str]

    def library_of(self, function: str) -> str:
        return self.libraries.get(function, self.library)

    def version_of(self, function: str) -> str:
        return self.versions.get(function, self.version)


class ElfFormat(_Facts):
    """We check what such a file imports, and seal it, so that the loader can verify it."""

    section: ClassVar[str] = ".{name}"
    suffix: ClassVar[str] = ".opkiln.so"
    #: The header's `e_machine`.
    machine: int
    libc: Libc


class MachOFormat(_Facts):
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
    format: ElfFormat | MachOFormat
    linker: Linker
    threads: Pthreads | GrandCentralDispatch
    #: The value of `CLOCK_MONOTONIC`.
    monotonic_clock: int
    #: Of an extension module for Python's stable ABI.
    module_suffix: str
    wheel_tag: str
    #: Whether opkiln itself runs there. Elsewhere only standalone modules and headers do.
    is_host: bool
    has_cuda: bool


X86_64_LINUX = System(
    name="x86_64-linux",
    triple="x86_64-unknown-linux-gnu",
    processor=_X86_64,
    baseline="x86-64",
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
    threads=Pthreads(at_fork="__register_atfork"),
    monotonic_clock=1,
    module_suffix=".abi3.so",
    wheel_tag="linux_x86_64",
    is_host=True,
    has_cuda=True,
)
AARCH64_LINUX = System(
    name="aarch64-linux",
    triple="aarch64-unknown-linux-gnu",
    processor=_AARCH64,
    baseline="generic",
    format=ElfFormat(machine=183, libc=_glibc("GLIBC_2.17")),
    linker=_elf_linker(cross="aarch64-linux-gnu-ld"),
    threads=Pthreads(at_fork="__register_atfork"),
    monotonic_clock=1,
    module_suffix=".abi3.so",
    wheel_tag="linux_aarch64",
    is_host=True,
    has_cuda=True,
)
ARM64_MACOS = System(
    name="arm64-macos",
    triple="arm64-apple-macosx11.0.0",
    processor=_AARCH64,
    baseline="apple-m1",
    format=MachOFormat(),
    linker=Linker(
        native=(),
        cross=(),
        zig="build-lib",
        flags="-dynamic -target aarch64-macos -fno-compiler-rt -fno-ubsan-rt "
        "-fallow-shlib-undefined --name {output} -femit-bin={output}",
    ),
    threads=GrandCentralDispatch(),
    monotonic_clock=6,
    module_suffix=".abi3.so",
    wheel_tag="macosx_11_0_arm64",
    is_host=False,
    has_cuda=False,
)
SYSTEMS = {system.name: system for system in (X86_64_LINUX, AARCH64_LINUX, ARM64_MACOS)}
