"""Computes values on demand. Each request is one segment, within which ops fuse."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...ir.expr import Size
from ...ir.graph import Operation, Value
from ..fusion.fusion import Fusion, Outputs
from ..fusion.lower import lower_fused
from ..kernel_ir.nodes import Buffer, Placement, dense_buffer
from ..kernel_ir.plan import Step
from .hazards import has_hazard

_STAGED = "it is computed from the memory that it is written to, so all of it is computed first"


@dataclass
class _Shared:
    """What all the blocks of a function share."""

    buffers: int
    positions: dict[Operation, int] = field(default_factory=dict)
    replaced: list[Buffer] = field(default_factory=list)


class Segments:
    """What one block knows so far."""

    def __init__(self, stored: Mapping[Value, Buffer]) -> None:
        self.stored = dict(stored)
        #: The op behind each value that has been met. It is asked only if the value is not stored.
        self.makers: dict[Value, Operation] = {}
        self.checked: set[Size] = {1}
        self._shared = _Shared(len(stored))

    def inner(self, arguments: Mapping[Value, Buffer]) -> Segments:
        """For a region, whose stores and checks count only within it."""
        inner = Segments({**self.stored, **arguments})
        inner.makers, inner.checked, inner._shared = self.makers, {*self.checked}, self._shared
        return inner

    @property
    def replaced(self) -> list[Buffer]:
        """In order, the buffers whose whole contents the blocks so far have replaced."""
        return self._shared.replaced

    def meet(self, op: Operation) -> None:
        self._shared.positions[op] = len(self._shared.positions)
        self.makers |= dict.fromkeys(op.results, op)

    def temporary(self, x: Value, reason: str) -> Buffer:
        buffer = dense_buffer(f"t{self._shared.buffers}", "temporary", x.type.dtype, x.type.shape)
        self._shared.buffers += 1
        return replace(buffer, origin=x.producer, reason=reason)

    def cone(self, values: Iterable[Value], effects: Sequence[Operation] = ()) -> list[Operation]:
        """In order, `effects` and the ops that compute all that is needed from what is stored."""
        found = set(effects)
        pending = [*values, *(x for op in effects for x in op.inputs())]
        while pending:
            if (x := pending.pop()) not in self.stored and (op := self.makers[x]) not in found:
                found.add(op)
                pending += op.inputs()
        return sorted(found, key=self._shared.positions.__getitem__)

    def sources(
        self, values: Sequence[Value], effects: Sequence[Operation] = ()
    ) -> dict[Value, Buffer]:
        """The stored values that those are computed from."""
        used = [*values, *(x for op in self.cone(values, effects) for x in op.inputs())]
        return {x: self.stored[x] for x in used if x in self.stored}

    def compute(self, outputs: Outputs, effects: Sequence[Operation] = ()) -> list[Step]:
        """Store each value in its place, where nothing that they need may lie."""
        values = [x for x, _ in outputs]
        inputs = self.sources(values, effects)
        fusion = Fusion(self.cone(values, effects), inputs, outputs, self._shared.buffers)
        self._shared.buffers += len(fusion.buffers) - len(inputs)
        return lower_fused(fusion, self.checked)

    def overwrite(self, outputs: Outputs, effects: Sequence[Operation] = ()) -> list[Step]:
        """The same, as one parallel assignment: each value is computed from the old contents."""
        outputs = [(x, to) for x, to in outputs if not self.lies_in(x, to)]
        if not self._must_stage(outputs, effects):
            return self.compute(outputs, effects)
        staged = {x: self.temporary(x, _STAGED if x.type.shape else "") for x, _ in outputs}
        steps = self.compute([(x, Placement.whole(to)) for x, to in staged.items()], effects)
        return steps + self.inner(staged).compute(outputs)

    def lies_in(self, x: Value, place: Placement) -> bool:
        return x in self.stored and place == Placement.whole(self.stored[x])

    def _must_stage(self, outputs: Outputs, effects: Sequence[Operation]) -> bool:
        """A trial tells, in which the old contents of each target have a buffer of their own."""
        values, targets = [x for x, _ in outputs], {to.buffer for _, to in outputs}
        inputs = self.sources(values, effects)
        if not (old := {x: replace(x) for x in inputs.values() if x in targets}):
            return False
        if not any(x.type.shape for x in values):  # Staging them costs less than the trial.
            return True
        inputs = {x: old.get(buffer, buffer) for x, buffer in inputs.items()}
        trial = Fusion(self.cone(values, effects), inputs, outputs)
        return has_hazard(lower_fused(trial, {1}), old)
