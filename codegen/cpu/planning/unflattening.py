"""Cuts an axis in two where a reshape has left its quotient and remainder in an index."""

from __future__ import annotations

from dataclasses import replace

from ....ir.expr import Call, Size, Symbol, index, terms
from ....ir.sizes import floordiv, mod
from ...kernel_ir import nodes as k
from ...kernel_ir.kernel import Kernel
from ...kernel_ir.nodes import Indexed, limit


def unflatten(kernel: Kernel) -> Kernel:
    """The indices are then affine, so loads are dense or strided, not picked lane by lane."""
    nodes = list(k.walk(kernel.roots))
    if not kernel.is_parallel or k.reductions(nodes):
        return kernel
    indices = [node.index for node in nodes if isinstance(node, Indexed)]
    atoms = (atom for x in indices for monomial in terms(x) for atom in monomial)
    for atom in dict.fromkeys(atoms):
        if isinstance(atom, Call) and atom.function == "mod":
            axis, divisor = atom.arguments
            if isinstance(axis, Symbol) and axis in kernel.axes and _divides(divisor, limit(axis)):
                return unflatten(_cut(kernel, axis, divisor))
    return kernel


def _divides(divisor: Size, size: Size) -> bool:
    return not k.loop_variables(divisor, size) and divisor != 0 and mod(size, divisor) == 0


def _cut(kernel: Kernel, axis: Symbol, size: Size) -> Kernel:
    high, low = index(f"{axis}.high", floordiv(limit(axis), size)), index(f"{axis}.low", size)
    axes = (new for old in kernel.axes for new in ((high, low) if old is axis else (old,)))
    return replace(kernel.substituted({axis: high * size + low}), axes=tuple(axes))
