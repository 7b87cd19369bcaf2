"""Asks the CPU for its model and its x86-64 level. `/proc/cpuinfo` would lie under an emulator."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..llvm import I32, I64, U32, VOID, Function, Operand, Type, Value

_EAX, _EBX, _ECX = range(3)
_EXTENDED = 0x80000001
# The bits that each level adds, by CPUID leaf and register, as the x86-64 psABI lists them.
_FEATURES: dict[int, dict[tuple[int, int], tuple[int, ...]]] = {
    # SSE3, SSSE3, CMPXCHG16B, SSE4.1, SSE4.2, POPCNT; LAHF
    2: {(1, _ECX): (0, 9, 13, 19, 20, 23), (_EXTENDED, _ECX): (0,)},
    # FMA, MOVBE, OSXSAVE, AVX, F16C; BMI1, AVX2, BMI2; LZCNT
    3: {(1, _ECX): (12, 22, 27, 28, 29), (7, _EBX): (3, 5, 8), (_EXTENDED, _ECX): (5,)},
    # AVX-512 F, DQ, CD, BW and VL
    4: {(7, _EBX): (16, 17, 28, 30, 31)},
}
#: Those that belong to no level, by LLVM's name: a subleaf of leaf 7, a register and a bit.
_EXTRAS = {"avx512vnni": (0, _ECX, 11), "avxvnni": (1, _EAX, 4)}
#: The register state that the operating system must save, as bits of XCR0.
_SAVED_STATE = {3: 0x06, 4: 0xE6}
#: The leaves that describe one cache for each subleaf, both in one format.
_CACHES, _AMD_CACHES, _MOST_CACHES = 4, 0x8000001D, 8


class Identity(NamedTuple):
    is_intel: Value
    is_amd: Value
    family: Value
    model: Value


def cached(b: Function, name: str, type: Type, ask: Callable[[Function], Value]) -> Value:
    """CPUID is slow in a virtual machine, so `ask` runs once. Its answer must not be 0."""
    answer = b.address(b.module.storage(name, type.size), type)
    with b.if_(b.atomic_load(answer).eq(0), rare=True):
        b.atomic("xchg", answer, b.helper(f"ask_{name}", type, ask))
    return b.atomic_load(answer)


def cpu_level(b: Function) -> Value:
    """1 to 4."""
    if not b.module.system.processor.has_cpuid:
        return b.const(I32, min(_FEATURES))
    return cached(b, "cpu_level", I32, _detect)


def _detect(b: Function) -> Value:
    for level, features in _FEATURES.items():
        for (leaf, register), bits in features.items():
            wanted = sum(1 << bit for bit in bits)
            with b.if_(~_has_leaf(b, leaf) | (_cpuid(b, leaf)[register] & wanted).ne(wanted)):
                b.return_(level - 1)
        if state := _SAVED_STATE.get(level):
            saved = b.assign(U32, 'call i32 asm sideeffect "xgetbv", "={ax},{cx},~{dx}"(i32 0)')
            with b.if_((saved & state).ne(state)):
                b.return_(level - 1)
    return b.const(I32, max(_FEATURES))


def has_feature(b: Function, name: str) -> Value:
    """For code of level 3 or 4, whose CPUs have leaf 7."""
    subleaf, register, bit = _EXTRAS[name]
    return cached(b, name, I64, lambda b: _bits(_cpuid(b, 7, subleaf)[register], bit, 1) + 1).eq(2)


def identify(b: Function) -> Identity:
    vendor, version = _cpuid(b, 0)[_EBX], _cpuid(b, 1)[_EAX]
    intel, amd = (vendor.eq(int.from_bytes(start, "little")) for start in (b"Genu", b"Auth"))
    family = _bits(version, 8, 4)
    family += b.select(family.eq(15), _bits(version, 20, 8), 0)
    return Identity(intel, amd, family, _bits(version, 16, 4) << 4 | _bits(version, 4, 4))


def l3_bytes(b: Function, cpu: Identity) -> Value:
    """Of the one L3 cache that this core uses, or 0 if the CPU describes none."""
    leaf, size = b.select(cpu.is_amd, b.const(U32, _AMD_CACHES), _CACHES), b.variable(0)
    with b.if_(_has_leaf(b, leaf)), b.loop(_MOST_CACHES) as n:
        kind, shape, sets, _ = _cpuid(b, leaf, n.to(U32))
        with b.if_(_bits(kind, 0, 5).ne(0) & _bits(kind, 5, 3).eq(3)):
            line, partitions, ways = _bits(shape, 0, 12), _bits(shape, 12, 10), _bits(shape, 22, 10)
            size.value = (line + 1) * (partitions + 1) * (ways + 1) * (sets.to(I64) + 1)
    return size.value


def _bits(register: Value, lowest: int, count: int) -> Value:
    return (register >> lowest & (1 << count) - 1).to(I64)


def _has_leaf(b: Function, leaf: Operand) -> Value:
    return _cpuid(b, b.coerce(leaf, U32) & 0x80000000)[_EAX] >= leaf


def _cpuid(b: Function, leaf: Operand, subleaf: Operand = 0) -> list[Value]:
    four, constraints = "{i32, i32, i32, i32}", "={ax},={bx},={cx},={dx},{ax},{cx}"
    inputs = f"{b.coerce(leaf, U32)}, {b.coerce(subleaf, U32)}"
    result = b.assign(VOID, f'call {four} asm sideeffect "cpuid", "{constraints}"({inputs})')
    return [b.assign(U32, f"extractvalue {four} {result.text}, {n}") for n in range(4)]
