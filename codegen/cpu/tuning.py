"""Choices that depend on the CPU model. They are made at run time, so one artifact suits all."""

from __future__ import annotations

from ...ir.expr import MAX_SIZE
from ..llvm import BOOL, I64, Function, Value
from . import cpuid
from .levels import Caches

_NEVER = MAX_SIZE
_FIRST_ZEN_FAMILY = 0x17
#: The family and the model of Skylake, Cascade Lake and Cooper Lake Xeons.
_SKYLAKE_SERVER = 6, 85


def streams(size: Value, caches: Caches) -> Value:
    """Whether results of `size` bytes should take nontemporal stores."""
    b = size.b
    pays = b.variable(False, BOOL)
    if b.module.system.processor.has_cpuid:
        with b.if_(size >= caches.least_streamed_bytes):
            pays.value = size >= streamed_bytes(b)
    return pays.value


def streamed_bytes(b: Function) -> Value:
    """The size from which they pay on this CPU."""
    return cpuid.cached(b, "streamed_bytes", I64, _streamed_bytes)


def _streamed_bytes(b: Function) -> Value:
    """On Zen they win well before results fill the cache. On a Skylake Xeon they lose at any size.

    Elsewhere they wait until the cache could not keep the results anyway.
    """
    cpu, (family, model) = cpuid.identify(b), _SKYLAKE_SERVER
    is_zen = cpu.is_amd & (cpu.family >= _FIRST_ZEN_FAMILY)
    loses = cpu.is_intel & cpu.family.eq(family) & cpu.model.eq(model)
    cache = cpuid.l3_bytes(b, cpu)
    return b.select(loses | cache.eq(0), _NEVER, b.select(is_zen, cache * 3 >> 3, cache))
