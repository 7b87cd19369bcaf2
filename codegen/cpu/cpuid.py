"""Asks the CPU which x86-64 level it has. `/proc/cpuinfo` would lie under an emulator."""

from __future__ import annotations

from ..llvm import I32, U32, VOID, Function, Value

# The bits that each level adds, by CPUID leaf and register, as the x86-64 psABI lists them.
_EBX, _ECX = 1, 2
_EXTENDED = 0x80000001
_FEATURES: dict[int, dict[tuple[int, int], tuple[int, ...]]] = {
    # SSE3, SSSE3, CMPXCHG16B, SSE4.1, SSE4.2, POPCNT; LAHF
    2: {(1, _ECX): (0, 9, 13, 19, 20, 23), (_EXTENDED, _ECX): (0,)},
    # FMA, MOVBE, OSXSAVE, AVX, F16C; BMI1, AVX2, BMI2; LZCNT
    3: {(1, _ECX): (12, 22, 27, 28, 29), (7, _EBX): (3, 5, 8), (_EXTENDED, _ECX): (5,)},
    # AVX-512 F, DQ, CD, BW and VL
    4: {(7, _EBX): (16, 17, 28, 30, 31)},
}
#: The register state that the operating system must save, as bits of XCR0.
_SAVED_STATE = {3: 0x06, 4: 0xE6}


def cpu_level(b: Function) -> Value:
    """1 to 4. CPUID is slow in a virtual machine, so the answer is cached."""
    if not b.module.system.processor.has_cpuid:
        return b.const(I32, min(_FEATURES))
    cached = b.address(b.module.storage("cpu_level", 4), I32)
    with b.if_(b.atomic_load(cached).eq(0), rare=True):
        b.atomic("xchg", cached, b.helper("detect_level", I32, _detect))
    return b.atomic_load(cached)


def _detect(b: Function) -> Value:
    for level, features in _FEATURES.items():
        for (leaf, register), bits in features.items():
            wanted = sum(1 << bit for bit in bits)
            has_leaf = _cpuid(b, leaf & 0x80000000, 0) >= leaf
            with b.if_(~has_leaf | (_cpuid(b, leaf, register) & wanted).ne(wanted)):
                b.return_(level - 1)
        if state := _SAVED_STATE.get(level):
            saved = b.assign(U32, 'call i32 asm sideeffect "xgetbv", "={ax},{cx},~{dx}"(i32 0)')
            with b.if_((saved & state).ne(state)):
                b.return_(level - 1)
    return b.const(I32, max(_FEATURES))


def _cpuid(b: Function, leaf: int, register: int) -> Value:
    four, constraints = "{i32, i32, i32, i32}", "={ax},={bx},={cx},={dx},{ax},{cx}"
    call = f'call {four} asm sideeffect "cpuid", "{constraints}"({b.const(U32, leaf)}, i32 0)'
    return b.assign(U32, f"extractvalue {four} {b.assign(VOID, call).text}, {register}")
