"""The scalar expressions of the kernel IR, and the buffers that they load from.

There are no statements: a reduction is a node like any other, and a node belongs in the outermost
loop that binds all its `variables`. So softmax is one store of `exp(x[i, j] - max(i)) / sum(i)`,
and a back end that hoists gets the three passes over each row.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from ...ir import sizes
from ...ir.dtypes import BOOL, F32, F64, I64, DType
from ...ir.expr import Call, Size, Symbol, bounds, symbol, symbols_of, total
from ...ir.graph import Operation
from ...ir.scalar import REDUCTIONS, SCALAR_OPS
from ...ir.shapes import Shape, dense_strides
from ...ir.types import UNSIZED

_N = TypeVar("_N", bound="Node")
Indices: TypeAlias = "tuple[Size, ...]"
BufferKind: TypeAlias = Literal["argument", "scalar", "constant", "result", "temporary"]
#: What we take the steps of a while loop to be, in sharing its work among threads.
TYPICAL_STEPS = 128


@dataclass(eq=False)
class Buffer:
    """Memory that kernels read or write. Only an argument has strides other than the dense ones."""

    name: str
    kind: BufferKind
    dtype: DType
    shape: Shape
    #: In elements. An argument's are symbols, but for the last if the target needs it dense.
    strides: Shape
    #: Which argument or result it is.
    position: int = 0
    data: NDArray[Any] | None = None
    #: For explanations: the op whose result it holds, and why that is not fused into its users.
    origin: Operation | None = None
    reason: str = ""
    #: The vector of size ? whose memory this is, at one of its lengths.
    storage: Buffer | None = None

    @property
    def memory(self) -> Buffer:
        """What is allocated and released for it."""
        return self.storage or self

    @property
    def is_unsized(self) -> bool:
        return self.shape == (UNSIZED,)


def dense_buffer(
    name: str, kind: BufferKind, dtype: DType, shape: Shape, position: int = 0
) -> Buffer:
    return Buffer(name, kind, dtype, shape, dense_strides(shape), position)


class Placement(NamedTuple):
    """A place in a buffer for a whole tensor."""

    buffer: Buffer
    start: Size
    strides: Shape

    @staticmethod
    def whole(buffer: Buffer) -> Placement:
        return Placement(buffer, 0, buffer.strides)

    def offset(self, at: Indices) -> Size:
        return self.start + offset(at, self.strides)


class Node:
    """A scalar. Nodes are interned, so a common subexpression is one object."""

    dtype: DType
    operands: tuple[Node, ...] = ()
    #: The loop variables that it depends on.
    variables: frozenset[Symbol] = frozenset()


class Const(Node):
    value: complex


class Indexed(Node):
    """A node with an index expression, in which each of `lookups` stands for one of `operands`."""

    index: Size
    #: A lookup is its operand's value, counted from the end if negative, and clamped to its limit.
    lookups: tuple[Symbol, ...]


class Index(Indexed):
    """The value of `index`, as an i64."""


class Load(Indexed):
    """The element at offset `index`."""

    buffer: Buffer


class Apply(Node):
    """A scalar op, a conversion or `multiply_add`."""

    fn: str


class Reduce(Node):
    fn: str
    axes: tuple[Symbol, ...]
    #: Whether this is a matmul's sum of products, for which back ends have a template.
    dot: bool

    @property
    def body(self) -> Node:
        return self.operands[0]

    @property
    def is_ordered(self) -> bool:
        """Whether its terms must be taken one by one, in the row-major order of `axes`."""
        return REDUCTIONS[self.fn].is_ordered(self.dtype)

    @property
    def sees_order(self) -> bool:
        """Whether another order of its terms could change more than its rounding."""
        return self.is_ordered or REDUCTIONS[self.fn].gives_index

    @property
    def is_search(self) -> bool:
        """Whether the first term that is `sought` settles it."""
        return self.body.dtype == BOOL

    @property
    def sought(self) -> bool:
        return not REDUCTIONS[self.fn].identity(BOOL)


class State(Indexed):
    """In the loop over `axis`, the element at offset `index` of a state, as a step finds it."""

    axis: Symbol
    number: int


class Loop(Node):
    """A recurrence of scalars. It has no value itself: `Final` gives those of its states."""

    #: The one variable that counts its steps. If it `stops`, the limit of that is only a guess.
    axes: tuple[Symbol]
    #: Whether it runs for as long as its first state is true, which each step then finds it to be.
    stops: bool

    @property
    def axis(self) -> Symbol:
        return self.axes[0]

    @property
    def states(self) -> tuple[Node, ...]:
        return self.operands[0::3]

    @property
    def first(self) -> tuple[Node, ...]:
        return self.operands[1::3]

    @property
    def next(self) -> tuple[Node, ...]:
        return self.operands[2::3]


class Final(Node):
    """The last value of one of the states of its operand, a loop."""

    number: int

    @property
    def loop(self) -> Loop:
        (loop,) = self.operands
        assert isinstance(loop, Loop)
        return loop


def limit(variable: Symbol) -> Size:
    assert variable.limit is not None, f"{variable} is not an index"
    return variable.limit


def axes_of(indices: Indices) -> tuple[Symbol, ...]:
    return tuple(i for i in indices if isinstance(i, Symbol))


def offset(indices: Indices, strides: Shape) -> Size:
    return total(i * stride for i, stride in zip(indices, strides, strict=True))


def loop_variables(*indices: Size) -> frozenset[Symbol]:
    return frozenset(s for s in symbols_of(*indices) if s.limit is not None)


def may_be_empty(axes: Iterable[Symbol], enclosing: Iterable[Symbol]) -> bool:
    """Whether loops over `axes` might not run. Nothing may then be hoisted past their test."""
    running = {limit(axis) for axis in enclosing}
    return any(bounds(limit(a))[0] <= 0 and limit(a) not in running for a in axes)


# Constructors

Bindings: TypeAlias = "Mapping[Symbol, Node]"
_interned: WeakValueDictionary[object, Any] = WeakValueDictionary()


def _node(kind: type[_N], dtype: DType, operands: Iterable[Node], /, **fields: Any) -> _N:
    operands = tuple(operands)
    key = (kind, dtype, operands, *(repr(v) if kind is Const else v for v in fields.values()))
    node: _N | None = _interned.get(key)
    if node is None:
        node = _interned[key] = kind()
        variables = frozenset[Symbol]().union(*(x.variables for x in operands))
        if "index" in fields:
            variables |= loop_variables(fields["index"]) - set(fields["lookups"])
        if "axis" in fields:
            variables |= {fields["axis"]}
        if "axes" in fields:
            variables = variables - set(fields["axes"]) | loop_variables(
                *map(limit, fields["axes"])
            )
        vars(node).update(fields, dtype=dtype, operands=operands, variables=variables)
    return node


def const(dtype: DType, value: complex) -> Node:
    return _node(Const, dtype, (), value=np.array(value, dtype).item())


def index_value(index: Size, lookups: Bindings) -> Node:
    index, used = _bind(index, lookups)
    return _node(Index, I64, used.values(), index=index, lookups=tuple(used))


def load(buffer: Buffer, index: Size, lookups: Bindings) -> Node:
    index, used = _bind(index, lookups)
    return _node(Load, buffer.dtype, used.values(), index=index, lookups=tuple(used), buffer=buffer)


def apply(fn: str, *operands: Node) -> Node:
    return _node(Apply, SCALAR_OPS[fn].result([x.dtype for x in operands]), operands, fn=fn)


def cast(x: Node, dtype: DType, fn: str = "cast") -> Node:
    """`fn` is one of `scalar.ops.CONVERSIONS`."""
    return x if x.dtype == dtype else _node(Apply, dtype, [x], fn=fn)


def multiply_add(x: Node, y: Node, z: Node) -> Node:
    """`x * y + z`, rounded once on a target that has the instruction."""
    return _node(Apply, z.dtype, [x, y, z], fn="multiply_add")


def is_real_product(node: Node) -> bool:
    """Whether a sum could take this term unrounded."""
    return isinstance(node, Apply) and node.fn == "multiply" and node.dtype in (F32, F64)


def reduce(fn: str, axes: Iterable[Symbol], body: Node, dot: bool = False) -> Node:
    return _node(
        Reduce, REDUCTIONS[fn].result(body.dtype), [body], fn=fn, axes=tuple(axes), dot=dot
    )


def state(dtype: DType, axis: Symbol, number: int, index: Size) -> Node:
    return _node(State, dtype, (), axis=axis, number=number, index=index, lookups=())


def loop(axis: Symbol, stops: bool, states: Iterable[tuple[Node, Node, Node]]) -> Loop:
    """Each state comes with its first value, and with its next one."""
    return _node(Loop, BOOL, (x for row in states for x in row), axes=(axis,), stops=stops)


def final(loop: Loop, number: int) -> Final:
    return _node(Final, loop.states[number].dtype, [loop], number=number)


def _bind(index: Size, lookups: Bindings) -> tuple[Size, dict[Symbol, Node]]:
    """Keep the lookups that `index` uses. One whose value is a known index becomes that index."""
    used = {s: lookups[s] for s in sorted(symbols_of(index), key=str) if s in lookups}
    known: dict[Symbol, Size] = {}
    for lookup, node in used.items():
        if (value := _as_index(node)) is not None and _is_within(value, limit(lookup)):
            known[lookup] = value
    return substituted_index(index, known), {s: node for s, node in used.items() if s not in known}


def _as_index(node: Node) -> Size | None:
    """Its value, if it is an index or the sum of two, as in a sliding window."""
    parts = node.operands if isinstance(node, Apply) and node.fn == "add" else [node]
    indices = [x.index for x in parts if isinstance(x, Index) and not x.lookups]
    return total(indices) if len(indices) == len(parts) else None


def _is_within(value: Size, size: Size) -> bool:
    """A loop of `max(n, 0)` steps takes one only if that is `n`, which the prover cannot see."""
    if sizes.within(value, size):
        return True
    running = {
        x: symbol(x.text, x.lo, x.hi, next(n for n in x.limit.arguments if n != 0))
        for x in loop_variables(value)
        if isinstance(x.limit, Call)
        and x.limit.function == "max"
        and len(x.limit.arguments) == 2
        and 0 in x.limit.arguments
    }
    return bool(running) and sizes.within(sizes.substitute(value, running), size)


# Traversal


def walk(roots: Iterable[Node], enter: Callable[[Node], bool] = lambda _: True) -> Iterator[Node]:
    """Each node once, after its operands. Operands are skipped where `enter` says no."""
    seen: set[Node] = set()
    stack = [(node, False) for node in reversed(list(roots))]
    while stack:
        node, finished = stack.pop()
        if finished:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if enter(node):
                stack += [(operand, False) for operand in reversed(node.operands)]


def outside_reductions(roots: Iterable[Node]) -> Iterator[Node]:
    """`walk`, without entering the body of any reduction or loop."""
    return walk(roots, lambda node: not isinstance(node, Reduce | Loop))


def reductions(nodes: Iterable[Node]) -> list[Reduce]:
    return [node for node in nodes if isinstance(node, Reduce)]


def rebuilt(node: Node, operands: Iterable[Node], index: Size | None = None) -> Node:
    """`node` with other operands, and perhaps another index."""
    if isinstance(node, Indexed):
        index = node.index if index is None else index
        lookups = dict(zip(node.lookups, operands, strict=True))
        if isinstance(node, Load):
            return load(node.buffer, index, lookups)
        if isinstance(node, State):
            return state(node.dtype, node.axis, node.number, index)
        return index_value(index, lookups)
    if isinstance(node, Loop):
        return _node(Loop, BOOL, operands, axes=node.axes, stops=node.stops)
    if isinstance(node, Final):
        return _node(Final, node.dtype, operands, number=node.number)
    if isinstance(node, Reduce):
        return reduce(node.fn, node.axes, next(iter(operands)), node.dot)
    return _node(Apply, node.dtype, operands, fn=node.fn) if isinstance(node, Apply) else node


def rewriting(rule: Callable[[Node], Node]) -> Callable[[Node], Node]:
    """A function that applies `rule` to each node of an expression, operands first."""
    done: dict[Node, Node] = {}

    def change(root: Node) -> Node:
        for node in walk([root], lambda node: node not in done):
            if node not in done:
                done[node] = rule(rebuilt(node, [done[x] for x in node.operands]))
        return done[root]

    return change


def substitution(values: Mapping[Symbol, Size]) -> Callable[[Node], Node]:
    """A function that replaces free symbols. One that a reduction binds is left alone inside it."""
    scopes: defaultdict[frozenset[Symbol], dict[Node, Node]] = defaultdict(dict)

    def change(root: Node, symbols: frozenset[Symbol] = frozenset(values)) -> Node:
        done, free = scopes[symbols], {s: values[s] for s in symbols}
        for node in walk([root], lambda node: node not in done and not isinstance(node, Reduce)):
            if node in done:
                continue
            if isinstance(node, Reduce):
                done[node] = rebuilt(node, [change(node.body, symbols - set(node.axes))])
            else:
                index = substituted_index(node.index, free) if isinstance(node, Indexed) else None
                done[node] = rebuilt(node, [done[x] for x in node.operands], index)
        return done[root]

    return change


def substituted_index(index: Size, values: Mapping[Symbol, Size]) -> Size:
    return sizes.recombine(sizes.substitute(index, values))
