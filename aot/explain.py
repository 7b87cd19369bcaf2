"""`op.explain()` and `opkiln explain`. The compiling subprocess does the work."""

from __future__ import annotations

import json
import linecache
import operator
import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec

from ..ir.errors import BuildError
from ..ir.expr import MAX_SIZE, LoopCounter, symbols_of
from ..ir.graph import Func, nested, with_passes
from ..ir.printer import print_ir
from ..ir.systems import AARCH64_LINUX, X86_64_LINUX
from .building import compiler, manifest
from .building.compiler import ExplainRequest
from .building.targets import host_system, this_cpu

#: In the order in which an op goes through them.
STAGES = ("tensor", "kernel", "llvm", "assembly", "cuda", "ptx")
#: The system and the level of each target that need not be this machine.
_CROSS_TARGETS = {level: (X86_64_LINUX.name, level) for level in X86_64_LINUX.processor.levels}
_CROSS_TARGETS[AARCH64_LINUX.name] = AARCH64_LINUX.name, AARCH64_LINUX.processor.levels[0]
TARGETS = ("cpu", "cuda", *_CROSS_TARGETS)


class Explanation(str):
    """Text that shows as itself at a prompt, and as its picture in a notebook."""

    #: The graph with its kernels, or None for a stage.
    svg: str | None = None

    def __repr__(self) -> str:
        return self.rstrip("\n")

    def _repr_svg_(self) -> str | None:
        return self.svg


def explain(
    funcs: Sequence[Func], stage: str | None, target: str, sizes: Mapping[str, int] | None
) -> Explanation:
    name, funcs = funcs[0].name, with_passes(funcs)
    if stage not in (None, *STAGES):
        raise ValueError(f"unknown stage {stage!r}; the stages are {', '.join(STAGES)}")
    system, level = _machine(target)
    given = _checked_sizes(funcs, sizes or {})
    if stage == "tensor":
        return Explanation(print_ir(funcs, names_blobs=True))
    if find_spec("llvmlite") is None:
        raise BuildError(f"explaining {name} needs opkiln's `compile` extra (opkiln[compile])")
    if stage == "ptx" and find_spec("numba_cuda") is None:
        raise BuildError(f"the PTX of {name} needs opkiln's `cuda` extra (opkiln[cuda])")
    printed = (print_ir([func], names_blobs=True) for func in funcs)
    texts = dict(zip(manifest.symbols(name, funcs), printed, strict=True))
    request = ExplainRequest(texts, stage, system, level, _threads(), given, _source(funcs))
    with compiler.sharing_blobs(what := f"the explanation of {name}", funcs) as folder:
        text, svg = json.loads(compiler.run(what, "explanation", request, folder))
    explanation = Explanation(text)
    explanation.svg = svg
    return explanation


def _machine(target: str) -> tuple[str, str | None]:
    if target not in TARGETS:
        raise ValueError(f"unknown target {target!r}; the targets are {', '.join(TARGETS)}")
    if target in _CROSS_TARGETS:
        return _CROSS_TARGETS[target]
    return host_system().name, this_cpu().levels[0] if target == "cpu" else None


def _threads() -> int:
    from .runtime import native

    return native.set_threads(0)


def _checked_sizes(funcs: Sequence[Func], sizes: Mapping[str, int]) -> dict[str, int]:
    named = [size for func in funcs for x in func.arguments.values() for size in x.type.shape]
    named += [size for func in funcs for op in nested(func.operations) for size in op.sizes()]
    known = {
        symbol.text: symbol for symbol in symbols_of(*named) if not isinstance(symbol, LoopCounter)
    }
    for name, value in sizes.items():
        if name not in known:
            listed = ", ".join(sorted(known)) or "none"
            raise ValueError(f"{funcs[0].name} has no size {name!r}; it has {listed}")
        lo, hi = known[name].lo, min(known[name].hi, MAX_SIZE)
        if not hasattr(value, "__index__"):
            raise TypeError(f"the size {name} must be an integer, got {value!r}")
        if not lo <= operator.index(value) <= hi:
            raise ValueError(f"the size {name} must be from {lo} to {hi}, got {value}")
    return {name: operator.index(value) for name, value in sizes.items()}


def _source(funcs: Sequence[Func]) -> dict[tuple[str, int], str]:
    """IR text can name any path, and a pipe or a device might never end."""
    places = {op.location[:2] for func in funcs for op in nested(func.operations) if op.location}
    return {
        (file, line): linecache.getline(file, line).strip()
        for file, line in places
        if os.path.isfile(file) or not os.path.exists(file)
    }
