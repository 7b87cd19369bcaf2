"""Python numbers whose values are not known until run time: symbolic sizes and scalar arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from ...aot.arguments import number_types
from ...ir import dtypes, sizes
from ...ir.dtypes import BOOL, C128, F64, I64, U64, DType
from ...ir.expr import Expr, Size, product, within_limits
from ..protocols import TracesNumPy

if TYPE_CHECKING:
    from .array import Array
    from .backend import Backend


def unknown_value(what: str, use: str, instead: str) -> TypeError:
    return TypeError(
        f"{use} needs the value of {what}, which is not known until run time; use {instead}"
    )


class Unknowable(TracesNumPy):
    """Refuses what Python can do only with a value at hand, and says what to do instead."""

    __slots__ = ()

    def _refuse(self, use: str, instead: str) -> NoReturn:
        raise unknown_value(repr(self), use, instead)

    def __bool__(self) -> NoReturn:
        self._refuse(
            "if, while, and, or, min() or max()", "pt.where, &, |, pt.minimum or pt.maximum"
        )

    def __index__(self) -> NoReturn:
        self._refuse(
            "int(), range() or NumPy",
            "it as it is in slices, shapes and arithmetic, or pt.arange, pt.zeros and the like",
        )

    def __float__(self) -> NoReturn:
        self._refuse("float() or the math module", "it as it is in arithmetic, or pt's functions")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        self._refuse(
            "making, indexing or writing to an ndarray",
            "the function of the same name in pt, np.stack for a list, or pt.asarray(table)[i]",
        )

    def item(self) -> NoReturn:
        self._refuse("item() or tolist()", "it as it is")

    tolist = item


_SIZE_ARITHMETIC: dict[str, Callable[[Size, Size], Size]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": sizes.floordiv,
    "remainder": sizes.mod,
}
_SIZE_COMPARISONS: dict[str, Callable[[Size, Size], Size]] = {
    "less": sizes.lt,
    "less_equal": sizes.le,
    "equal": sizes.eq,
    "not_equal": lambda x, y: 1 - sizes.eq(x, y),
}


def _operators(name: str) -> tuple[Callable[[Number, Any], Any], Callable[[Number, Any], Any]]:
    return (lambda x, y: _apply(name, x, y)), (lambda x, y: _apply(name, y, x))


class Number(Unknowable):
    """Acts as a Python number of type `kind` does. Its `value` is a size, or a 0-d tensor."""

    __slots__ = ("_backend", "kind", "value")

    def __init__(self, backend: Backend, kind: type, value: Size | Array) -> None:
        self._backend, self.kind, self.value = backend, kind, value

    def __repr__(self) -> str:
        return (
            str(self.value)
            if isinstance(self.value, int | Expr)
            else f"<traced {self.kind.__name__}>"
        )

    @property
    def own_dtype(self) -> DType:
        """The dtype that it has when no tensor gives it one."""
        if self.kind is int:
            return U64 if getattr(self.value, "dtype", I64) == U64 else I64
        return {bool: BOOL, float: F64, complex: C128}[self.kind]

    def as_size(self) -> Size:
        if self.kind in (float, complex):
            raise TypeError(f"a {self.kind.__name__} cannot be a size or an index")
        return self.value if isinstance(self.value, int | Expr) else self._backend.read(self.value)

    def is_zero(self) -> Size:
        """For an integer or a bool."""
        return _size(self == 0)

    def to(self, dtype: DType) -> Array:
        """As a 0-d tensor. An integer that does not fit raises OverflowError, as in NumPy."""
        backend, value = self._backend, self.value
        if self.kind is complex and dtype.kind not in "bc":
            raise TypeError(f"a complex number cannot be converted to {dtypes.name(dtype)}")
        if self.kind is int and dtype.kind in "iu" and getattr(value, "dtype", None) is not dtype:
            size, (lo, hi) = self.as_size(), dtypes.integer_range(dtype)
            fits = sizes.all_of(sizes.le(lo, size), sizes.le(size, hi) if hi < 2**63 - 1 else 1)
            backend.require(
                fits, OverflowError, f"Python integer {{}} out of bounds for {dtype}", size
            )
        return backend.cast(backend.size(value) if isinstance(value, int | Expr) else value, dtype)

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    _power, __rpow__ = _operators("pow")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__ = _operators("bitwise_right_shift")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")
    __eq__ = _operators("equal")[0]
    __ne__ = _operators("not_equal")[0]
    __hash__ = None  # type: ignore[assignment]

    def __pow__(self, exponent: Any, modulus: Any = None) -> Any:
        if modulus is not None:
            self._refuse("pow() with a modulus", "** and %, if the power fits in 64 bits")
        return self._power(exponent)

    def __neg__(self) -> Any:
        if self.kind is complex:
            return Number(self._backend, complex, -self.to(C128))
        return self * -1

    def __pos__(self) -> Any:
        return self if self.kind is complex else self * 1

    def __invert__(self) -> Any:
        return self ^ -1 if self.kind in (float, complex) else -1 - self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __abs__(self) -> Any:
        if self.kind in (float, complex):
            return Number(self._backend, float, abs(self.to(self.own_dtype)))
        return Number(self._backend, int, sizes.maximum(self.as_size(), -self.as_size()))


def _apply(name: str, x: Any, y: Any) -> Any:
    from ..functions import elementwise, powers, wide_integers
    from . import operands

    if not operands.is_operand(x) or not operands.is_operand(y):
        return NotImplemented
    function, backend = getattr(elementwise, name), (x if isinstance(x, Number) else y)._backend
    kinds = {_kind(x), _kind(y)}
    if not kinds <= {bool, int, float, complex}:
        return function(x, y)
    _check_divisor(backend, name, x, y)
    if kinds <= {bool, int} and (result := _on_sizes(backend, name, x, y)) is not None:
        kind = bool if name in _SIZE_COMPARISONS else int
        return (
            kind(result)
            if isinstance(result, int)
            else Number(backend, kind, within_limits(result))
        )
    if complex in kinds and name in ("less", "less_equal"):
        raise TypeError("Python's complex numbers have no order")
    if name == "pow" and isinstance(y, int) and y < 0:
        y = float(y)
    elif kinds <= {bool, int}:
        if name == "pow":
            return powers.integer_power(backend, x, y)
        if name == "bitwise_left_shift":
            return powers.Power(backend, x, 2, y)
        if name == "divide" and wide_integers.needs_correction(x, y):
            function = wide_integers.quotient
    elif name == "pow" and complex not in kinds and _kind(y) is float:
        powers.require_real_power(backend, x, y)
    elif name in _SIZE_COMPARISONS and _kind(x) is int:
        x, y = wide_integers.comparable(x, y)
    elif name in _SIZE_COMPARISONS and _kind(y) is int:
        y, x = wide_integers.comparable(y, x)
    tensor = function(x, y)
    return Number(backend, number_types(tensor.dtype)[-1], tensor)


def _kind(x: Any) -> type:
    return x.kind if isinstance(x, Number) else type(x)


def _check_divisor(backend: Backend, name: str, x: Any, y: Any) -> None:
    """A float that is not known until run time divides by IEEE's rules, as the host lacks it."""
    if name in ("divide", "floor_divide", "remainder"):
        divisor = y
    elif name == "pow" and not isinstance(y, Number) and y.real < 0:
        divisor = x
    else:
        return
    if not isinstance(divisor, Number):
        backend.require(int(divisor != 0), ZeroDivisionError, "division by zero")
    elif divisor.kind in (bool, int):
        backend.require(1 - divisor.is_zero(), ZeroDivisionError, "division by zero")


def _on_sizes(backend: Backend, name: str, x: Any, y: Any) -> Size | None:
    """The result for two integers, if the language of sizes can express it."""
    if name == "pow":
        return product([_size(x)] * y) if isinstance(y, int) and 0 <= y <= 8 else None
    if name in ("bitwise_left_shift", "bitwise_right_shift"):
        backend.require(sizes.le(0, _size(y)), ValueError, "negative shift count")
        if not isinstance(y, int) or y > 62:
            return None
        name, y = "multiply" if name == "bitwise_left_shift" else "floor_divide", 1 << y
    if name in _SIZE_COMPARISONS and any(getattr(z, "own_dtype", I64) == U64 for z in (x, y)):
        return None
    function = (_SIZE_ARITHMETIC | _SIZE_COMPARISONS).get(name)
    return function(_size(x), _size(y)) if function else None


def _size(x: Any) -> Size:
    return x.as_size() if isinstance(x, Number) else int(x)
