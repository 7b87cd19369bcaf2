"""Whether tensors may share memory. Each test is cheap, and errs only toward saying so."""

from __future__ import annotations

from typing import NamedTuple

from .llvm import BOOL, I64, Record, Value


class Footprint(NamedTuple):
    first: Value
    itemsize: int
    #: For each axis, its stride, and the bytes from its first element to its last. An axis of one
    #: element has the greatest stride.
    axes: list[tuple[Value, Value]]
    is_empty: Value

    @staticmethod
    def of(tensor: Record, rank: int, itemsize: int) -> Footprint:
        b = tensor.address.b
        axes, is_empty = [], b.const(BOOL, False)
        for axis in range(rank):
            size, stride = tensor["shape"][axis], tensor["strides"][axis]
            axes.append((b.select(size > 1, stride, -(2**63 - 1)), (size - 1) * stride))
            is_empty |= size.eq(0)
        return Footprint(tensor["data"].to(I64), itemsize, axes, is_empty)

    def bounds(self) -> tuple[Value, Value]:
        b, low, high = self.first.b, self.first, self.first + self.itemsize
        for _, reach in self.axes:
            low, high = low + b.min(reach, 0), high + b.max(reach, 0)
        return low, high

    def meets(self, other: Footprint) -> Value:
        (low, high), (other_low, other_high) = self.bounds(), other.bounds()
        return (low < other_high) & (other_low < high) & ~(self.is_empty | other.is_empty)

    def meets_itself(self) -> Value:
        """It does not if each axis steps over all that the axes of smaller strides cover."""
        b = self.first.b
        meets = b.const(BOOL, False)
        for n, (stride, _) in enumerate(self.axes):
            covered = b.const(I64, self.itemsize)
            for other, reach in [*self.axes[:n], *self.axes[n + 1 :]]:
                covered += b.select(abs(other) <= abs(stride), abs(reach), 0)
            meets |= abs(stride) < covered
        return meets & ~self.is_empty
