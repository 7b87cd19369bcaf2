"""When fusion pays. Every refusal has a reason that a user can read."""

from __future__ import annotations

from enum import IntEnum

from ...ir.expr import Call, Size, Symbol, bounds, product, terms
from ...ir.graph import Operation, Value
from ...ir.ops import OPS
from ...ir.scalar import REDUCTIONS, SCALAR_OPS
from ...ir.shapes import Shape
from ...ir.sizes import stride_of
from ..kernel_ir.kernel import loop_variables, may_be_empty
from ..op_rules.index_maps import IndexMaps
from ..rounding.contraction import is_contracted
from .groups import Group, Loop, Use

#: Costs are in additions. Storing an element and loading it again costs about this much.
_ROUND_TRIP = 12
#: The most work worth repeating at each element of a broadcast, instead of one cached load.
_BROADCAST = 3
#: Ops in one kernel. LLVM's time grows faster than a function's length.
_KERNEL_SIZE = 256
#: Divisions within divisions in one index. Each reshape can double an index's length.
_INDEX_DEPTH = 3
#: Reductions within reductions in one kernel. Each pooling of a pyramid would add one.
_NESTING = 4
#: Elements up to which one thread does as well as many.
_SERIAL = 16384
#: Ops whose result is put together in its buffer, part by part.
ASSEMBLED = ("concat", "insert", "scatter")
_OWN_LOOPS = (*ASSEMBLED, "cumulative", "sort", "search")
_NOT_APPRAISED = ("constant", "nonzero", "expand", "for", "while")


class _Weight(IntEnum):
    """The heaviest thing that computing one element involves."""

    POINTWISE = 0
    REDUCTION = 1
    MATMUL = 2


class Policy:
    def __init__(self, operations: list[Operation], maps: IndexMaps) -> None:
        self._maps = maps
        self._cost: dict[Value, int] = {}
        self._weight: dict[Value, _Weight] = {}
        #: The shape and the axes of the last reduction behind a value, and whether it is ordered.
        self._reduced: dict[Value, tuple[Shape, tuple[int, ...], bool]] = {}
        for op in operations:
            if op.results and op.name not in (*_OWN_LOOPS, *_NOT_APPRAISED):
                self._appraise(op)

    def _appraise(self, op: Operation) -> None:
        """What one element costs if everything behind it is inlined.

        Whatever is broadcast counts as free: it will be hoisted or stored on its own account.
        """
        x = op.result
        behind = {y for y in op.operands if y.type.shape or op.name != "map" or not x.type.shape}
        own = SCALAR_OPS[op["fn"]].cost if op.name == "map" else int(not OPS[op.name].view)
        self._cost[x] = min(own + sum(self._cost.get(y, 0) for y in behind), 1 << 20)
        weights = [self._weight.get(y, _Weight.POINTWISE) for y in behind]
        if op.name in ("reduce", "matmul"):
            weights = [_Weight.REDUCTION if op.name == "reduce" else _Weight.MATMUL]
        reduced = [self._reduced[y] for y in op.operands if y in behind and y in self._reduced]
        if op.name == "reduce":
            is_ordered = REDUCTIONS[op["fn"]].is_ordered(x.type.dtype)
            self._reduced[x] = op.operands[0].type.shape, op["axes"], is_ordered
        elif reduced:
            self._reduced[x] = reduced[0]
        self._weight[x] = max(weights, default=_Weight.POINTWISE)

    def reduces(self, x: Value) -> bool:
        return self._weight.get(x, _Weight.POINTWISE) > _Weight.POINTWISE

    def refusal(self, op: Operation, uses: list[Use]) -> str | None:
        """Why the result of `op` must be stored, or None if its users should compute it."""
        if any(use.group.host and use.group.serves and use.group.serves.body for use in uses):
            return "a loop that the host runs uses it"
        if any(use.group.host and use.group.serves for use in uses):
            return "it is the table of a search"
        if any(use.group.host for use in uses):
            return "a size or a check depends on it"
        if op.name in _OWN_LOOPS:
            return f"{'an' if op.name[0] == 'i' else 'a'} {op.name} is written by loops of its own"
        if op.name == "reshape" and any(_depth(i) > _INDEX_DEPTH for u in uses for i in u.at):
            return "its index has been through so many reshapes that storing it is cheaper"
        if OPS[op.name].view or op.name in ("iota", "size") or is_contracted(op.result):
            return None
        if any(use.group.size >= _KERNEL_SIZE for use in uses):
            return "its user's kernel is full"
        if self.reduces(op.result):
            return self._reduction_refusal(op.result, uses)
        cost = self._cost[op.result]
        for use in uses:
            in_matmul = any(loop.owner and loop.owner.name == "matmul" for loop in use.loops)
            if cost > (0 if in_matmul else _BROADCAST) and self._repeated(use, guarded=False):
                return "it would be computed again all along a broadcast"
        places = {(use.group, use.at) for use in uses}
        runs = sum(2 if group.serves else 1 for group, _ in places)
        if (runs - 1) * cost > _ROUND_TRIP:
            return f"computing it {runs} times would cost more than storing it"
        return None

    def _reduction_refusal(self, x: Value, uses: list[Use]) -> str | None:
        if len({(use.group, use.at, self.hoisted(use, guarded=True)) for use in uses}) > 1:
            return "it involves a reduction, and several loops use it"
        use = uses[0]
        if use.group.serves and use.group.serves.body:
            return "it involves a reduction, and a loop uses it"
        if use.group.serves:
            return "it involves a reduction, and a mask or a scan may be computed twice"
        if len({loop.owner for loop in self.hoisted(use, guarded=True) if loop.owner}) >= _NESTING:
            return "its reduction would be nested within too many others"
        if not all(map(self._is_affine, use.at)):
            return "it involves a reduction, and is read through a gather or a reshape"
        if self._repeated(use, guarded=True):
            return "its reduction would be done again all along a broadcast"
        if self._weight[x] == _Weight.MATMUL and not self._is_epilogue(use):
            return "a matmul fuses only with what follows it element by element"
        if use.loops and not self._maps.depends_on(use.at) and not _is_small(x, use):
            return "a reduction to one value needs all threads to finish before its users start"
        return None

    def may_store_in_user(self, x: Value, uses: list[Use]) -> bool:
        """Whether the one kernel that makes all of `uses` can store `x` as it goes."""
        group = uses[0].group
        return _has_room(group, x) and all(use == group.root_use() for use in uses)

    def may_join(self, x: Value, group: Group) -> bool:
        """Whether a kernel that does not use `x` should store it too, to share loops and loads."""
        has_matmul = group.has_matmul or self._weight.get(x) == _Weight.MATMUL
        # Only reductions that share their loops can be split among threads together.
        loops = {self._reduced.get(y) for y in (x, *(y for _, _, y in group.stores))} - {None}
        return _has_room(group, x) and not has_matmul and len(loops) <= 1

    def hoisted(self, use: Use, guarded: bool) -> tuple[Loop, ...]:
        """The loops that stay around a use once it has left those that it does not depend on.

        With `guarded`, it also stays behind the test of any reduction that might be empty.
        """
        needed, loops = self._maps.depends_on(use.at), use.loops
        while loops and loops[-1].axis not in needed:
            axis, owner = loops[-1]
            leaves_it = not any(loop.owner is owner and loop.axis in needed for loop in loops)
            if guarded and owner and leaves_it and may_be_empty([axis], use.group.axes):
                return tuple(loop for loop in loops if loop.owner is not owner)
            loops = loops[:-1]
        return loops

    def _repeated(self, use: Use, guarded: bool) -> bool:
        needed = self._maps.depends_on(use.at)
        return len(self.hoisted(use, guarded)) > len(needed)

    def _is_affine(self, index: Size) -> bool:
        return all(
            variable not in self._maps.looked_up and isinstance(stride_of(index, variable), int)
            for variable in loop_variables(index)
        )

    def _is_epilogue(self, use: Use) -> bool:
        variables = [i for i in use.at if isinstance(i, Symbol)]
        return use.loops == use.group.root_use().loops and set(variables) == set(use.group.axes)


def _depth(index: Size) -> int:
    """How deeply the calls that a loop changes are nested."""
    atoms = {atom for monomial in terms(index) for atom in monomial}
    calls = (atom for atom in atoms if isinstance(atom, Call) and loop_variables(atom))
    return max((1 + _depth(x) for call in calls for x in call.arguments), default=0)


def _has_room(group: Group, x: Value) -> bool:
    is_kernel = not group.host and not group.serves
    return (
        is_kernel and group.shape == x.type.shape and group.size + len(group.stores) < _KERNEL_SIZE
    )


def _is_small(x: Value, use: Use) -> bool:
    """Whether the reduction behind `x`, and the kernel that uses it, are too short for threads."""
    op = x.producer
    while op and op.name != "reduce" and op.operands:
        op = op.operands[0].producer
    shapes = [use.group.shape, *(y.type.shape for y in (op.operands if op else ()))]
    return bool(op and op.operands) and all(bounds(product(s))[1] <= _SERIAL for s in shapes)
