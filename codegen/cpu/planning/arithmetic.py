"""How a microkernel multiplies, which decides what its panels hold."""

from __future__ import annotations

from typing import NamedTuple

from ....ir import dtypes
from ....ir.dtypes import C64, C128, F32, F64, I8, I32, U8, DType
from ....ir.expr import Size
from ....ir.sizes import ceildiv
from ...kernel_ir.analysis import WIDENING_STEPS
from ...kernel_ir.nodes import Apply, Load, Node, Reduce

#: The sums of one row of a panel fill a cache line, at every level.
PANEL_BYTES = 64
#: One step takes so many bytes of each row and column, as VNNI's instruction does.
QUAD = 4


class Step(NamedTuple):
    """One op that widens a weight in a register: a cast, or arithmetic with an operand."""

    fn: str
    dtype: DType
    #: Whether the weight is the second operand.
    is_swapped: bool = False


class Arithmetic(NamedTuple):
    """The dtypes of the sums and of the operands in memory."""

    sums: DType
    left: DType
    right: DType
    steps: tuple[Step, ...] = ()
    #: Whether the weights are signed bytes so small that two products fit in 16 bits.
    has_headroom: bool = False

    @property
    def is_quads(self) -> bool:
        return self.sums == I32

    @property
    def lanes(self) -> int:
        """The columns of a panel."""
        return PANEL_BYTES // self.sums.itemsize

    def panel_rows(self, depth: Size) -> Size:
        if self.is_quads:
            return ceildiv(depth, QUAD) * QUAD
        return depth * (2 if self.sums.kind == "c" else 1)

    def step_count(self, depth: Size) -> Size:
        """Each multiplies and adds once for each sum."""
        return ceildiv(depth, QUAD) if self.is_quads else self.panel_rows(depth)

    def __str__(self) -> str:
        steps = (f"{x.fn}.{dtypes.name(x.dtype)}{'.swapped' * x.is_swapped}" for x in self.steps)
        return ".".join([*map(dtypes.name, self[:3]), *steps, *["small"] * self.has_headroom])


class Factors(NamedTuple):
    """A dot's operands as a microkernel reads them."""

    arithmetic: Arithmetic
    left: Node
    #: With no `steps`, what the dot does with it and with scalars is done to the panels.
    right: Node
    #: The other operand of each step that is not a cast. None changes along the sum.
    vectors: tuple[Node, ...] = ()


def as_factors(dot: Reduce, left: Node, right: Node) -> Factors | None:
    """None if no microkernel has such sums."""
    if dot.dtype == I32:
        x, y = _bytes(left), _bytes(right)
        return Factors(Arithmetic(I32, x.dtype, y.dtype), x, y) if x and y else None
    if dot.dtype not in (F32, F64, C64, C128):
        return None
    narrow, steps, vectors = right, list[Step](), list[Node]()
    while isinstance(narrow, Apply) and narrow.fn in ("cast", *WIDENING_STEPS):
        moving = [x for x in narrow.operands if not x.variables.isdisjoint(dot.axes)]
        if len(moving) != 1 or dtypes.kind(narrow.dtype) not in "iuf":
            break
        steps.insert(0, Step(narrow.fn, narrow.dtype, narrow.operands[0] is not moving[0]))
        vectors[:0] = (x for x in narrow.operands if x is not moving[0])
        (narrow,) = moving
    is_narrow = narrow.dtype.itemsize < dot.dtype.itemsize and narrow.dtype.kind != "b"
    if steps and isinstance(narrow, Load) and is_narrow:
        arithmetic = Arithmetic(dot.dtype, dot.dtype, narrow.dtype, tuple(steps))
        return Factors(arithmetic, left, narrow, tuple(vectors))
    is_scaled = all(x.dtype == narrow.dtype for x in steps) and not any(
        x.variables for x in vectors
    )
    plain = Arithmetic(dot.dtype, dot.dtype, dot.dtype)
    return Factors(plain, left, narrow if is_scaled and isinstance(narrow, Load) else right)


def _bytes(x: Node) -> Node | None:
    """The 8-bit integers that it has widened."""
    match x:
        case Apply(fn="cast", operands=(narrow,)) if narrow.dtype in (I8, U8):
            return narrow
    return None
