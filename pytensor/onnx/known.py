"""Partial evaluation: what is known of a small tensor while the graph is traced.

ONNX computes shapes with the operators that compute data. Those are traced like any others, and
this module follows their IR back to constants and symbolic sizes. What only fed a shape then dies.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeAlias, cast
from weakref import WeakKeyDictionary

import numpy as np

from ...ir import dtypes
from ...ir import sizes as s
from ...ir.definition import Trait
from ...ir.dtypes import BOOL, I32, I64, DType
from ...ir.expr import Expr, Size, bounds, within_limits
from ...ir.graph import Operation, Value
from ...ir.scalar import REDUCTIONS, SCALAR_OPS
from ..core.array import Array
from ..core.backend import current
from ..core.operands import converted, tensor
from ..core.predication import require_all
from ..functions.manipulation import reshape
from ..tracing.tracer import Traced

if TYPE_CHECKING:
    from numpy.typing import NDArray

#: With its own dtype if it is a constant. Otherwise it holds objects: sizes, or None if unknown.
Elements: TypeAlias = "NDArray[Any]"
#: What older opsets give as an attribute, and newer ones as an input.
Integers: TypeAlias = Array | Sequence[int]

#: The most elements that are followed. That many pad a tensor of the greatest rank.
_SMALL = 128
_FLAGS: dict[str, Callable[..., Size]] = {
    "bitwise_and": s.all_of,
    "bitwise_or": s.any_of,
    "bitwise_xor": lambda x, y: 1 - s.eq(x, y),
    "bitwise_invert": lambda x: 1 - x,
}
_ARITHMETIC: dict[str, Callable[..., Size]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "abs": lambda x: s.maximum(x, -x),
    "floor_divide": s.floordiv,
    "remainder": s.mod,
}
_COMPARISONS: dict[str, Callable[..., Size]] = {
    "minimum": s.minimum,
    "maximum": s.maximum,
    "less": s.lt,
    "less_equal": s.le,
    "equal": s.eq,
    "not_equal": lambda x, y: 1 - s.eq(x, y),
    "where": s.select,
}

_found: WeakKeyDictionary[Value, Elements | None] = WeakKeyDictionary()


def constant(x: Array) -> NDArray[Any] | None:
    """The elements of `x`, if all are known numbers."""
    found = _elements(x)
    return found if _is_constant(found) else None


def required(x: Array, what: str) -> NDArray[Any]:
    """The same, for a tensor that the operator cannot do without."""
    if (found := constant(x)) is None:
        raise unknown(x, what)
    return found


def unknown(x: Array, what: str) -> NotImplementedError:
    names = ", ".join(f"{name!r}: ..." for name in _arguments_behind(cast(Traced, x)))
    advice = f"pass constants={{{names}}}" if names else "fix the sizes behind it with sizes="
    return NotImplementedError(f"its {what} must be known on import; {advice}")


def integers(x: Integers, what: str) -> list[int]:
    return list(map(int, required(x, what).flat if isinstance(x, Array) else x))


def static(length: Size, what: str) -> int:
    if not isinstance(length, int):
        raise NotImplementedError(f"{what} must be known on import; use sizes= or constants=")
    return length


def sizes(x: Integers) -> list[Size]:
    """Each integer of `x` as a size. One that is not known is read from the data at each call."""
    if not isinstance(x, Array):
        return list(x)
    if static(math.prod(x._shape), "the number of its sizes") > 1 << 16:
        raise ValueError(f"{x.size:,} sizes are too many")
    found = _objects(_elements(x), x._shape).flat
    return [x._backend.read(reshape(x, -1)[n]) if y is None else y for n, y in enumerate(found)]


def size(x: Array) -> Size:
    """The one element of `x`."""
    return sizes(reshape(x, ()))[0]


def require(condition: Array, text: str, error: type[Exception] = ValueError) -> None:
    """That every element is true: now if they are known, and otherwise at each call."""
    if (found := constant(condition)) is None:
        require_all(condition, text, error)
    elif not found.all():
        raise error(text)


def vector(values: Sequence[Size]) -> Array:
    """The opposite of `sizes`."""
    if all(isinstance(x, int) for x in values):
        return tensor(np.array(values, I64))
    return current().apply("concat", *(reshape(current().size(x), 1) for x in values), axis=0)


def simplified(x: Array) -> Array:
    """As a constant or as one size, if it is known to be that. The compiler sees through those."""
    if not isinstance(x, Traced) or (found := _elements(x)) is None or found.size > _SMALL:
        return x
    if _is_constant(found):
        return tensor(found)
    if found.size == 1 and found.item() is not None:
        return reshape(converted(x._backend.size(found.item()), x.dtype), x._shape)
    return x


def _arguments_behind(x: Traced) -> list[str]:
    reached, pending = set[Value](), [x._backend.value(x)]
    while pending:
        if (value := pending.pop()) not in reached:
            reached.add(value)
            pending += value.producer.inputs() if value.producer else ()
    return [name for name, y in x._backend.builder.func.arguments.items() if y in reached]


def _elements(x: Array) -> Elements | None:
    return _evaluated(x._backend.value(x)) if isinstance(x, Traced) else np.asarray(x)


def _is_constant(x: Elements | None) -> bool:
    return x is not None and not x.dtype.hasobject


def _evaluated(x: Value) -> Elements | None:
    """Operands come first, and a chain of them may be longer than Python's stack."""
    pending = [x]
    while pending:
        op = (value := pending[-1]).producer
        if value in _found:
            pending.pop()
        elif op and op.has(Trait.CONSTANT):
            _found[value] = op["value"]
        elif not op or not _is_followed(op):
            _found[value] = None
        elif missing := [y for y in op.operands if y not in _found]:
            pending += missing
        else:
            _found[value] = _result(op, [_found[y] for y in op.operands])
    return _found[x]


def _is_followed(op: Operation) -> bool:
    if op.regions or op.symbol is not None or op.has(Trait.RESIZES):
        return False
    shapes = [x.type.shape for x in op.results]
    shapes += [x.type.shape for x in op.operands if not (x.producer and op.has(Trait.PICKS))]
    is_small = all(not isinstance(n := math.prod(x), Expr) and n <= _SMALL for x in shapes)
    return is_small and all(isinstance(n, int) for shape in shapes for n in shape)


def _result(op: Operation, operands: list[Elements | None]) -> Elements | None:
    dtype = op.result.type.dtype
    if op.name == "size":
        return _typed(np.array(op["value"], object), dtype)
    if any(True for _ in op.sizes()) or not op.definition.reference:
        return None
    if all(map(_is_constant, operands)) and _is_exact(op):
        with np.errstate(all="ignore"):
            return np.asarray(op.definition.reference(*operands, **op.attributes))
    are_integers = all(x.type.dtype.kind in "biu" for x in (op.result, *op.operands))
    if not are_integers or all(x is None for x in operands):
        return None
    pairs = zip(operands, op.operands, strict=True)
    if op.has(Trait.PICKS):
        source, *indices = operands
        if source is None or not all(map(_is_constant, indices)):
            return None
        found = op.definition.reference(source, *indices, **op.attributes)
    else:
        found = _symbolic(op, [_objects(x, value.type.shape) for x, value in pairs])
    return None if found is None else _typed(np.array(found, object), dtype)


def _is_exact(op: Operation) -> bool:
    """Whether NumPy gives the very bits that a kernel would."""
    dtype = op.operands[-1].type.dtype if op.operands else I64
    if op.name == "map":
        return dtype.kind in "biu" or SCALAR_OPS[op["fn"]].rounds_alike(dtype)
    return dtype.kind in "biu" or not op.has(Trait.ACCUMULATES)


def _symbolic(op: Operation, operands: list[Elements]) -> Any:
    is_flag = op.operands[-1].type.dtype == BOOL
    functions = _COMPARISONS | (_FLAGS if is_flag else _ARITHMETIC)
    match op.name:
        case "concat":
            return np.concatenate(operands, op["axis"])
        case "cast" if op["dtype"] == BOOL:
            return _mapped(functions["not_equal"], *operands, 0)
        case "cast":
            return operands[0]
        case "map" if op["fn"] in functions:
            return _mapped(functions[op["fn"]], *operands)
        case "reduce" if op.result.type.shape == () and operands[0].size:
            reduction = REDUCTIONS[op["fn"]]
            if not reduction.gives_index and (combine := functions.get(reduction.combine)):
                return reduce(lambda x, y: _mapped(combine, x, y), operands[0].flat)
    return None


def _mapped(function: Callable[..., Size], *operands: Any) -> Any:
    def element(*values: Size | None) -> Size | None:
        if function is s.select and isinstance(values[0], int):
            return values[1 if values[0] else 2]
        return None if None in values else within_limits(function(*values))

    return np.frompyfunc(element, len(operands), 1)(*operands)


def _objects(x: Elements | None, shape: Any) -> Elements:
    if x is None:
        return np.full(shape, None)
    return (x.astype(I64) if x.dtype == BOOL else x).astype(object)


def _typed(x: Elements, dtype: DType) -> Elements:
    """An element that may wrap is unknown. But a size that a model keeps in i32 is checked."""
    lo, hi = dtypes.integer_range(dtype)
    for place, y in np.ndenumerate(x):
        if isinstance(y, Expr) and dtype == I32:
            fits = s.all_of(s.le(lo, y), s.le(y, hi))
            current().require(fits, OverflowError, "the size {} does not fit in int32", y)
        elif y is not None and not lo <= bounds(y)[0] <= bounds(y)[1] <= hi:
            x[place] = y if isinstance(y, Expr) and dtype == I64 else None
    return x.astype(dtype) if all(isinstance(y, int) for y in x.flat) else x
