"""From a canonical function to its kernels and its host plan."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ..ir import shapes
from ..ir.expr import MAX_SIZE, Call, Size, Symbol, bounds, call, index, product, symbol, terms
from ..ir.graph import Func, Operation, Value
from ..ir.ops import OPS
from ..ir.sizes import all_of, le
from . import kernel as k
from .fusion import Fusion, Inlined
from .groups import Group, Placement
from .indexing import Indices, axes_of, offset
from .kernel import Buffer, Kernel, Node, Scan, Scatter, Selection, Store
from .plan import Allocate, Check, Count, Launch, Plan, Read, Release, Search, Sort, Step
from .selection import fuse_selections


def lower(func: Func, dense_rows: bool = True, in_place: bool = False) -> Plan:
    """With `dense_rows`, the host must copy any argument whose last axis is not dense.

    With `in_place`, the result is written to the first argument, which the function must not read
    except as the target of a scatter.
    """
    fusion = Fusion(func, dense_rows, in_place)
    steps = fuse_selections(list(_Lowering(fusion).steps()))
    arguments = [fusion.buffers[x] for x in func.arguments.values()]
    return Plan(func, arguments, list(_with_memory(steps, fusion.results)))


class _Lowering:
    """Builds, from first to last, the nodes that fusion asked for from last to first."""

    def __init__(self, fusion: Fusion) -> None:
        self.fusion = fusion
        self.nodes: dict[tuple[Group, Value, Indices], Node] = {}
        self.inlined = {(x.group, x.op.result, x.at): x for x in reversed(fusion.inlined)}
        self.ops = {group: [group.serves] if group.serves else [] for group in fusion.groups}
        for key, x in self.inlined.items():
            self._node(*key)
            self.ops[x.group].append(x.op)

    def steps(self) -> Iterator[Step]:
        groups = defaultdict(list)
        for group in reversed(self.fusion.groups):
            groups[group.position].append(group)
        checked: set[Size] = {1}
        for position, op in enumerate([*self.fusion.func.operations, None]):
            for check in _checks(op) if op else ():
                if check.condition not in checked:
                    checked.add(check.condition)
                    yield check
            for group in groups[position]:
                if group.serves and group.serves.name == "nonzero":
                    yield from self._selection(group, group.serves)
                elif group.serves and group.target:
                    yield self._own_step(group, group.serves, group.target)
                elif op and group.host:
                    yield Read(op["symbol"], self.fusion.buffers[op.operands[0]])
                else:
                    stores = (
                        Store(b, i, self._node(group, x, group.at)) for b, i, x in group.stores
                    )
                    yield self._launch(group, Kernel(group.axes, tuple(stores), scan=_scan(group)))

    def _launch(self, group: Group, kernel: Kernel) -> Launch:
        return Launch(replace(kernel, ops=tuple(self.ops[group])))

    def _selection(self, group: Group, op: Operation) -> Iterator[Step]:
        """Count, then fill: the buffers are allocated between the two."""
        position = index(f"position.{group.rank}", op["symbol"])
        selection = Selection(self._node(group, op.operands[0], group.at), position)
        yield self._launch(group, Kernel(group.axes, (), selection))
        yield Count(op["symbol"], position)
        stores = (
            Store(self.fusion.buffers[x], position, k.index_value(i, {}))
            for x, i in zip(op.results, group.at, strict=True)
        )
        yield self._launch(group, Kernel(group.axes, tuple(stores), selection))

    def _own_step(self, group: Group, op: Operation, target: Placement) -> Step:
        buffers = self.fusion.buffers
        if op.name == "sort":
            return Sort.of(target.buffer, buffers[op.result])
        if op.name == "search":
            right = op["side"] == "right"
            return Search(buffers[op.operands[0]], target.buffer, buffers[op.result], right)
        return self._launch(group, self._scatter(group, op, target))

    def _scatter(self, group: Group, op: Operation, target: Placement) -> Kernel:
        x, values, *indices = op.operands
        axis, at = op["axis"], group.at
        end, indexed = axis + indices[0].type.rank, slice(axis, axis + len(indices))
        sized = zip(indices, x.type.shape[indexed], strict=True)
        lookups = tuple(self.fusion.maps.lookup(i, at[axis:end], size) for i, size in sized)
        place = offset(lookups, target.strides[indexed])
        position = symbol(f"position.{group.rank}", -MAX_SIZE, MAX_SIZE, limit=MAX_SIZE)
        others = (*at[:axis], *[0] * len(indices), *at[end:])
        here = target.start + position + offset(others, target.strides)
        value = self._node(group, values, at)
        if op["fn"] == "add":
            value = k.apply("add", k.load(target.buffer, here, {}), value)
        scatter = Scatter(
            position,
            k.index_value(place, self._lookups(group, lookups)),
            len(axes_of(at[:axis])),
            len(axes_of(at[:end])),
        )
        return Kernel(group.axes, (Store(target.buffer, here, value),), scatter=scatter)

    def _node(self, group: Group, x: Value, at: Indices) -> Node:
        """A gather's source may come before its indices, which are then built out of turn."""
        if (key := (group, x, at)) in self.inlined:
            if key not in self.nodes:
                self.nodes[key] = self._compute(self.inlined[key])
            return self.nodes[key]
        buffer = self.fusion.buffers[x]
        if buffer.data is not None and buffer.data.size == 1:
            return k.const(buffer.dtype, buffer.data.item())
        return k.load(buffer, offset(at, buffer.strides), self._lookups(group, at))

    def _lookups(self, group: Group, at: Indices) -> k.Bindings:
        looked_up = self.fusion.maps.looked_up
        return {
            s: self._node(group, *looked_up[s]) for s in k.loop_variables(*at) if s in looked_up
        }

    def _compute(self, inlined: Inlined) -> Node:
        op, group, at, access = inlined
        if op.name in ("iota", "size"):
            return k.index_value(at[0] if at else op["value"], self._lookups(group, at))
        pairs = zip(op.operands, access.operands, strict=True)
        if op.name == "gather" or OPS[op.name].view:
            return self._node(group, *next(pairs))
        operands = [self._node(group, x, indices) for x, indices in pairs]
        if op.name == "cast":
            return k.cast(operands[0], op["dtype"])
        if op.name == "map":
            return k.apply(op["fn"], *operands)
        if op.name == "matmul":
            return k.reduce("sum", access.axes, k.apply("multiply", *operands), dot=True)
        return k.reduce(op["fn"], access.axes, operands[0])


def _scan(group: Group) -> Scan | None:
    if not (op := group.serves) or not isinstance(axis := group.at[op["axis"]], Symbol):
        return None
    dtype = op.result.type.dtype
    # Unlike 0.0, -0.0 leaves every first element as it is.
    zero = complex(-0.0, -0.0) if dtype.kind == "c" else -0.0
    return Scan(op["fn"], axis, k.const(dtype, zero if op["fn"] == "sum" else 1))


def _checks(op: Operation) -> list[Check]:
    """The checks that the IR states, and those that it leaves to the host."""
    if op.name == "check":
        return [Check(op["condition"], op["error"], op["message"], op["sizes"])]
    checks = []

    def require(condition: Size, error: type[Exception], text: str, *sizes: Size) -> None:
        checks.append(Check(condition, error.__name__, text, sizes))

    if op.name == "slice":
        shapes.slice(require, op.operands[0].type.shape, **op.attributes)
    elif op.name == "insert":
        x, piece = op.operands
        shapes.insert(require, x.type.shape, piece.type.shape, **op.attributes)
    elif op.name in ("iota", "expand", "reshape", "concat", "gather", "matmul"):
        shape = op.result.type.shape
        fits = all_of(*(le(size, MAX_SIZE) for size in (*shape, product(shape))))
        require(fits, ValueError, f"a tensor of shape {shapes.holes(shape)} is too big", *shape)
    sizes = [op["value"]] if op.name == "size" else op.sizes()
    overflows = [_fits_64_bits(size) for size in sizes if _may_overflow(size)]
    return overflows + checks if op.name in ("slice", "insert") else checks + overflows


def _may_overflow(size: Size) -> bool:
    """Proofs assume exact arithmetic, so they say nothing of a size with a part that wraps."""
    atoms = (atom for monomial in terms(size) for atom in monomial)
    parts = (part for atom in atoms if isinstance(atom, Call) for part in atom.arguments)
    lo, hi = bounds(size)
    return lo < -(2**63) or hi >= 2**63 or any(map(_may_overflow, parts))


def _fits_64_bits(size: Size) -> Check:
    """The condition is kept from the prover, so that the host evaluates all of it."""
    condition = call("le", (size, 2**63 - 1), 0, 1)
    return Check(condition, "OverflowError", f"computing {size} overflows 64 bits")


def _with_memory(steps: list[Step], results: list[Buffer]) -> Iterator[Step]:
    """Allocate each buffer just before its first use, and release a temporary after its last."""
    touched = [_buffers(step) for step in steps]
    last = {buffer: n for n, buffers in enumerate(touched) for buffer in buffers}
    allocated: set[Buffer] = set()
    for n, (step, buffers) in enumerate(zip(steps, touched, strict=True)):
        ours = [b for b in buffers if b.kind in ("result", "temporary")]
        yield from (Allocate(b) for b in ours if b not in allocated)
        allocated.update(ours)
        yield step
        yield from (Release(b) for b in ours if b.kind == "temporary" and last[b] == n)
    yield from (Allocate(b) for b in results if b.kind == "result" and b not in allocated)


def _buffers(step: Step) -> list[Buffer]:
    if isinstance(step, Launch):
        return step.kernel.buffers()
    return [field for field in step if isinstance(field, Buffer)]
