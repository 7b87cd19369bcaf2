"""Python numbers whose values are not known until run time: symbolic sizes and scalar arguments."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn

from ...ir import dtypes, sizes
from ...ir.dtypes import BOOL, C128, F64, I64, U64, DType
from ...ir.expr import Expr, Size
from .array import Array
from .backend import Backend, spelled

#: Each use that has needed a value of this trace, for whoever could trace it another way.
refusals: ContextVar[list[str]] = ContextVar("refusals")
#: Each text that has been given for a number, where the plain function has its digits.
spellings: ContextVar[list[str]] = ContextVar("spellings")


def unknown_value(what: str, use: str, instead: str) -> TypeError:
    refusals.get([]).append(use)
    return TypeError(
        f"{use} needs the value of {what}, which is not known until run time; use {instead}"
    )


class _Unspelled(str):
    """What stands for the digits of a run-time value. It can be printed, but not inspected."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise unknown_value(str.__str__(self), "a use of its text", "arithmetic")

    def __eq__(self, other: object) -> bool:
        return (isinstance(other, str) and str.__eq__(self, other)) or self._refuse()

    __hash__ = str.__hash__
    __ne__ = __len__ = __iter__ = __getitem__ = __contains__ = __int__ = count = _refuse


class Symbolic:
    """A value of a trace. It refuses what needs a concrete one, and says what to do instead."""

    __slots__ = ()

    def _refuse(self, use: str, instead: str) -> NoReturn:
        raise unknown_value(repr(self), use, instead)

    def __format__(self, _: str = "") -> str:
        return _Unspelled(repr(self))

    __str__ = __format__

    def __bool__(self) -> NoReturn:
        self._refuse(
            "if, while, and, or, min() or max()", "pt.where, &, |, pt.minimum or pt.maximum"
        )

    def __index__(self) -> NoReturn:
        self._refuse(
            "int(), range() or NumPy",
            "it as it is in slices, shapes and arithmetic, or pt.arange, pt.zeros and the like",
        )

    def __hash__(self) -> NoReturn:
        self._refuse("a key of a dict or an item of a set", "an array or a list")

    def __float__(self) -> NoReturn:
        self._refuse("float() or the math module", "it as it is in arithmetic, or pt's functions")

    def __round__(self, ndigits: Any = None) -> NoReturn:
        self._refuse("round() or math.trunc()", "pt.round or pt.trunc")

    __trunc__ = __round__

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        self._refuse(
            "making, indexing or writing to an ndarray",
            "the function of the same name in pt, np.stack for a list, or pt.asarray(table)[i]",
        )

    def tolist(self) -> NoReturn:
        self._refuse("tolist()", "it as it is")


class SymbolicList(Symbolic, ABC):
    """A Python list whose length is not known until run time."""

    __slots__ = ()

    @property
    @abstractmethod
    def _backend(self) -> Backend: ...

    @abstractmethod
    def _as_tensor(self, dtype: DType | None = None) -> Array:
        """As `np.array` gives it."""


class Number(Symbolic):
    """Acts as a Python number of type `kind` does. Its `value` is a size, or a 0-d tensor."""

    __slots__ = ("_backend", "kind", "value")
    __hash__ = Symbolic.__hash__
    #: Whether it is a variable that a loop only updates, as by `+=`.
    accumulates = False

    def __init__(self, backend: Backend, kind: type, value: Size | Array) -> None:
        self._backend, self.kind, self.value = backend, kind, value

    def __repr__(self) -> str:
        text = f"<traced {self.kind.__name__}>"
        text = spelled(self.value, text) if isinstance(self.value, int | Expr) else text
        spellings.get([]).append(text)
        return text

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
        zero = self == 0
        return zero.as_size() if isinstance(zero, Number) else int(zero)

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

    if TYPE_CHECKING:  # `methods` defines these.

        @property
        def real(self) -> Any: ...
        @property
        def imag(self) -> Any: ...

        def conjugate(self) -> Any: ...
        def is_integer(self) -> Any: ...
        def bit_length(self) -> Number: ...
        def bit_count(self) -> Number: ...
        def __neg__(self) -> Any: ...
        def __add__(self, other: Any) -> Any: ...
        def __pow__(self, exponent: Any, modulus: Any = None) -> Any: ...
        def __eq__(self, other: Any) -> Any: ...

        __pos__ = __abs__ = __invert__ = __neg__
        __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __divmod__ = __add__
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __add__
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __add__
        __rdivmod__ = __rpow__ = __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __ne__ = __add__
