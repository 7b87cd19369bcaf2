"""Size and index expressions as LLVM instructions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Set
from functools import reduce
from typing import TypeGuard

from ...ir.expr import Call, Expr, Size, Symbol, bounds, terms
from ..llvm import BOOL, I64, U64, VOID, Function, Value


class Integers:
    """Evaluates expressions, as scalars or as vectors, given values for their symbols.

    `symbols` lists inner loops last. Sums and products are taken in that order, so that the part
    that an inner loop does not change is a subexpression which LLVM can hoist.
    """

    def __init__(
        self,
        b: Function,
        symbols: Mapping[Symbol, Value],
        hoisted: Mapping[Call, Value] | None = None,
    ) -> None:
        self.b = b
        self._known = dict[Expr, Value]([*symbols.items(), *(hoisted or {}).items()])
        self._depth = {symbol: depth for depth, symbol in enumerate(symbols)}

    def __call__(self, x: Size) -> Value:
        if isinstance(x, int):
            return self._constant(x)
        if x not in self._known:
            if isinstance(x, Symbol):
                raise KeyError(f"{x} has no value here")
            self._known[x] = self._call(x) if isinstance(x, Call) else self._polynomial(x)
        return self._known[x]

    def _constant(self, number: int) -> Value:
        return self.b.const(I64, number)

    def _arithmetic(self, operation: str, x: Value, y: Value) -> Value:
        return x + y if operation == "add" else x * y

    def _polynomial(self, x: Expr) -> Value:
        summands = []
        for monomial, factor in sorted(terms(x).items(), key=lambda t: self._deepest(*t[0])):
            factors = [self(factor)] if factor != 1 or not monomial else []
            factors += [self(atom) for atom in sorted(monomial, key=self._deepest)]
            summands.append(reduce(lambda x, y: self._arithmetic("mul", x, y), factors))
        return reduce(lambda x, y: self._arithmetic("add", x, y), summands)

    def _deepest(self, *atoms: Expr) -> int:
        return max((self._depth[s] for atom in atoms for s in atom.symbols), default=-1)

    def _call(self, call: Call) -> Value:
        b, values = self.b, [self(argument) for argument in call.arguments]
        x, y = values[:2]
        match call.function:
            case "min":
                return reduce(b.min, values)
            case "max":
                return reduce(b.max, values)
            case "select":
                return b.select(x.ne(0), y, values[2])
            case "lt" | "le" | "eq":
                return {"lt": x.__lt__, "le": x.__le__, "eq": x.eq}[call.function](y).to(I64)
        if _is_shift(n := call.arguments[1]):
            return x >> (n.bit_length() - 1) if call.function == "floordiv" else x & (n - 1)
        if all(bounds(argument)[0] >= 0 for argument in call.arguments):
            x, y = x.to(U64), b.max(y, 1).to(U64)
            return (x // y if call.function == "floordiv" else x % y).to(I64)
        return floor_divmod(x, y)[call.function == "mod"]


class CheckedIntegers(Integers):
    """Also notes whether anything overflowed, for the host, whose sizes nobody has vouched for."""

    def __init__(self, b: Function, symbols: Mapping[Symbol, Value]) -> None:
        super().__init__(b, symbols)
        self.overflowed = b.const(BOOL, False)

    def _constant(self, number: int) -> Value:
        if not -(2**63) <= number < 2**63:
            self.overflowed = self.b.const(BOOL, True)
        return super()._constant(number)

    def _call(self, call: Call) -> Value:
        if call.function == "floordiv":
            x, y = map(self, call.arguments)
            self.overflowed |= x.eq(-(2**63)) & y.eq(-1)
        return super()._call(call)

    def _arithmetic(self, operation: str, x: Value, y: Value) -> Value:
        b, name = self.b, f"llvm.s{operation}.with.overflow.i64"
        b.module.declare(name, f"declare {{i64, i1}} @{name}(i64, i64)")
        pair = b.assign(VOID, f"call {{i64, i1}} @{name}({x}, {y})").text
        self.overflowed |= b.assign(BOOL, f"extractvalue {{i64, i1}} {pair}, 1")
        return b.assign(I64, f"extractvalue {{i64, i1}} {pair}, 0")


def floor_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Python's `divmod`, with no traps: the least integer over -1 wraps, and over 0 is 0, 0."""
    b = x.b
    x, y = b.unify(x, y)
    if x.type.kind == "uint":
        divisor = b.max(y, 1)
        return b.select(y.eq(0), 0, x // divisor), x % divisor
    special = y.eq(0) | y.eq(-1)
    divisor = b.select(special, 1, y)
    quotient, remainder = x // divisor, x % divisor
    rounded_up = remainder.ne(0) & ((remainder ^ y) < 0)
    quotient = b.select(special, x * y, quotient - rounded_up.to(x.type.scalar))
    return quotient, b.select(rounded_up, remainder + y, remainder)


def divisions(sizes: Iterable[Size], known: Set[Symbol]) -> Iterator[Call]:
    """The outermost ones in `sizes` that have only `known` symbols, and are not just shifts."""
    for atom in (x for size in sizes for monomial in terms(size) for x in monomial):
        if isinstance(atom, Call):
            divides = atom.function in ("floordiv", "mod") and not _is_shift(atom.arguments[1])
            if divides and atom.symbols <= known:
                yield atom
            else:
                yield from divisions(atom.arguments, known)


def _is_shift(divisor: Size) -> TypeGuard[int]:
    return isinstance(divisor, int) and 0 < divisor < 2**63 and divisor.bit_count() == 1
