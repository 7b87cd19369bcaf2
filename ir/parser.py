"""Reads IR text: what the printer writes, what people write, and what `mlir-opt` writes back."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

from . import blobs, dense, dtypes, shapes
from .definition import RETURN, YIELD, OpDefinition, Trait
from .errors import Location, blaming
from .expr import MAX_SIZE, Expr, Size, Symbol, bounds, symbol, within_limits
from .graph import Func, Operation, Region, Value, nested
from .lexer import Lexer
from .limits import MAX_NESTING, MAX_RESULTS, check_operations
from .ops import OPS
from .printer import VERSION, version_of
from .sizes import FUNCTIONS
from .types import UNSIZED, TensorType
from .verifier import verify

#: Of `min` and `max`, each pair of which is compared.
_MOST_ARGUMENTS = 256


def parse_ir(text: str, file: str = "<string>", folder: blobs.Folder | None = None) -> list[Func]:
    """The verified functions in `text`. An error starts with its file, line and column there.

    `folder` has the blobs that it names.
    """
    return _Parser(Lexer(text, file), folder).module()


class _Parser:
    def __init__(self, lexer: Lexer, folder: blobs.Folder | None) -> None:
        self.lexer, self.folder = lexer, folder
        self.blobs: dict[tuple[str, str], Any] = {}
        self.values: dict[str, Value] = {}
        self.symbols: dict[str, Symbol] = {}
        #: The sizes that operations have named, even those of bodies that have ended.
        self.names: set[str] = set()
        self.depth = self.operations = self.constant_bytes = 0
        #: Operations first carry their place in the text, which errors name, and then their `loc`.
        self.sources: dict[Location | None, Location] = {}

    def module(self) -> list[Func]:
        lexer = self.lexer
        self._skip_aliases()
        if wrapped := lexer.accept("module"):
            lexer.expect("{")
        funcs = [self._func()]
        while lexer.token == '"opkiln.func"':
            funcs.append(self._func())
        if wrapped:
            lexer.expect("}")
            self._location()
        self._skip_aliases()
        lexer.take("end", '"opkiln.func"')
        return funcs

    def _func(self) -> Func:
        lexer, start = self.lexer, self.lexer.location
        self.values, self.symbols, self.names = {}, {}, set()
        self.operations = self.constant_bytes = 0
        lexer.expect('"opkiln.func"', "(", ")", "(")
        arguments, operations = self._block(RETURN)
        lexer.expect(")")
        attributes = self._attributes()
        lexer.expect(":", "(", ")", "->", "(", ")")
        version = attributes.get("version", VERSION)
        with blaming(start):
            func = _func_from(attributes, arguments, operations)
        func.location = self._location() or start
        func = verify(func)
        if (needed := version_of(func)) > version:
            raise ValueError(f"{start}: these ops need `version = {needed}`, got {version}")
        for op in nested(func.operations):
            op.location = self.sources.get(op.location, op.location)
        return func

    def _block(self, end: OpDefinition) -> tuple[dict[str, Value], list[Operation]]:
        """The arguments of one block, and its operations up to `end`."""
        lexer, arguments = self.lexer, dict[str, Value]()
        lexer.expect("{")
        if lexer.token.startswith("^"):
            lexer.next()
            if lexer.token == "(":
                arguments.update(lexer.listed("(", self._argument, ")"))
            lexer.expect(":")
        operations = [self._operation(end)]
        while operations[-1].definition is not end:
            operations.append(self._operation(end))
        lexer.expect("}")
        return arguments, operations

    def _argument(self) -> tuple[str, Value]:
        at, name = self.lexer.location, self.lexer.take("value", "an argument such as %x")
        self.lexer.expect(":")
        type = self._type(defining=not self.depth)
        if not self.depth and any(not isinstance(size, int | Symbol) for size in type.shape):
            raise ValueError(f"{at}: the sizes of an argument must be names or numbers, got {type}")
        self._define(name, Value(type), at)
        self._location()
        return name, self.values[name]

    def _regions(self, op: Operation, at: Location) -> dict[str, Any]:
        """The attributes in `<{...}>`, and then the regions."""
        lexer, keys, symbols = self.lexer, op.definition.regions, len(self.symbols)
        if self.depth == MAX_NESTING:
            raise ValueError(f"{at}: loops nest more than {MAX_NESTING} deep")
        attributes = {}
        if lexer.accept("<"):
            attributes = self._attributes(op.definition.symbol)
            lexer.expect(">")
        self._name_size(op, attributes, at)
        if op.has(Trait.LOOP) and not op.has(Trait.MASKED):
            attributes.setdefault("axes", ())
        for n, key in enumerate(keys):
            if key in attributes:
                raise TypeError(f"{at}: {op.name} has no attribute {key!r}")
            lexer.expect("," if n else "(")
            attributes[key] = self._region()
        lexer.expect(")")
        while len(self.symbols) > symbols:
            self.symbols.popitem()
        return attributes

    def _region(self) -> Region:
        values, symbols = len(self.values), len(self.symbols)
        self.depth += 1
        arguments, (*operations, end) = self._block(YIELD)
        self.depth -= 1
        while len(self.values) > values:
            self.values.popitem()
        while len(self.symbols) > symbols:
            self.symbols.popitem()
        return Region(tuple(arguments.values()), operations, end.operands)

    def _name_size(self, op: Operation, attributes: dict[str, Any], at: Location) -> None:
        """Turn the new name among `attributes` into a symbol, whose range the others give."""
        key, new_size = op.definition.symbol, op.definition.new_size
        if not key or not new_size:
            return
        kinds = {k: x for k, x in op.definition.attributes.items() if x in ("size", "symbol")}
        sizes = {k: attributes.get(k) for k in kinds if k != key}
        if key not in attributes or not all(isinstance(x, int | Expr) for x in sizes.values()):
            listed = ", ".join(f"{k} = a {'new ' * (k == key)}size" for k in kinds)
            needed = f"<{{{listed}}}>" if op.definition.regions else f"{{{listed}}}"
            raise TypeError(f"{at}: {op.name} needs {needed}")
        with blaming(at):
            op.definition.check_operand_count(len(op.operands))
        name, types = attributes[key], (x.type for x in op.operands)
        attributes[key] = self.symbols[name] = new_size.make(name, *types, **sizes)

    def _definition(self, end: OpDefinition, at: Location) -> OpDefinition:
        lexer = self.lexer
        if not lexer.token.startswith('"opkiln.'):
            raise lexer.unexpected(f'an op such as "opkiln.map", or "opkiln.{end.name}"')
        name = lexer.next().strip('"').removeprefix("opkiln.")
        if name == end.name:
            return end
        if name in (RETURN.name, YIELD.name):
            raise ValueError(f"{at}: this block must end in opkiln.{end.name}, not opkiln.{name}")
        if name not in OPS:
            raise ValueError(
                f"{at}: unknown op opkiln.{name}; the ops are {', '.join(sorted(OPS))}"
            )
        return OPS[name]

    def _operation(self, end: OpDefinition) -> Operation:
        lexer, at = self.lexer, self.lexer.location
        names, definition = self._result_names(), self._definition(end, at)
        self.operations += definition is not end
        with blaming(at):
            check_operations(self.operations)
        operands = tuple(lexer.listed("(", self._operand, ")"))
        op = Operation(definition, operands, {}, at)
        if definition.regions:
            op.attributes = self._regions(op, at)
        else:
            op.attributes = attributes = self._attributes(definition.symbol)
            self._name_size(op, attributes, at)
        lexer.expect(":")
        takes = lexer.listed("(", self._type, ")")
        lexer.expect("->")
        op.give(lexer.listed("(", self._type, ")") if lexer.token == "(" else [self._type()])
        if takes != [x.type for x in operands]:
            actual, said = (", ".join(map(str, ts)) for ts in ((x.type for x in operands), takes))
            raise TypeError(f"{at}: the operands are ({actual}), but the op's type says ({said})")
        if definition is end and (op.attributes or op.results):
            raise TypeError(f"{at}: {end.name} has no attributes and no results")
        if len(names) != len(op.results):
            raise ValueError(f"{at}: {len(names)} names for {len(op.results)} results")
        for result_name, result in zip(names, op.results, strict=True):
            self._define(result_name, result, at)
        self.sources[at] = self._location() or at
        return op

    def _result_names(self) -> list[str]:
        """`%a, %b =`, or `%a:2 =`, which defines `%a#0` and `%a#1`."""
        lexer, names = self.lexer, list[str]()
        while lexer.kind == "value":
            name = lexer.next()
            number = min(self._integer(), MAX_RESULTS + 1) if lexer.accept(":") else None
            names += [name] if number is None else [f"{name}#{i}" for i in range(number)]
            if not lexer.accept(","):
                lexer.expect("=")
                break
        return names

    def _define(self, name: str, value: Value, at: Location) -> None:
        if self.values.setdefault(name, value) is not value:
            raise ValueError(f"{at}: {name} is already defined")

    def _operand(self) -> Value:
        at, name = self.lexer.location, self.lexer.take("value", "a value such as %0")
        if name not in self.values:
            raise ValueError(f"{at}: {name} is not defined")
        return self.values[name]

    # Types and sizes

    def _type(self, defining: bool = False) -> TensorType:
        lexer, at = self.lexer, self.lexer.location
        scalar = lexer.accept("!opkiln.scalar")
        if not scalar and not lexer.accept("!opkiln.tensor"):
            raise lexer.unexpected("a type such as !opkiln.tensor<f32[n, 3]>")
        lexer.expect("<")
        dtype = self._dtype()
        shape = () if scalar else tuple(lexer.listed("[", lambda: self._length(defining), "]"))
        lexer.expect(">")
        with blaming(at):
            if UNSIZED in shape and (defining or len(shape) > 1):
                raise ValueError("only a vector inside a function can have the size ?")
            if any(bounds(size)[0] > MAX_SIZE for size in shape):
                raise ValueError(f"a size is at most 2**60, got {shapes.show(shape)}")
            return TensorType(dtype, shapes.valid(shapes.require_now, shape), scalar)

    def _dtype(self) -> dtypes.DType:
        at, name = self.lexer.location, self.lexer.take("name", "a dtype")
        with blaming(at):
            return dtypes.parse(name)

    def _length(self, defining: bool) -> Size:
        return UNSIZED if self.lexer.accept("?") else self._size(defining)

    def _size(self, defining: bool = False) -> Size:
        size = self._product(defining)
        while self.lexer.token in ("+", "-"):
            at, sign = self.lexer.location, 1 if self.lexer.next() == "+" else -1
            size = _computed(at, operator.add, size, sign * self._product(defining))
        return size

    def _product(self, defining: bool) -> Size:
        size = self._factor(defining)
        while self.lexer.accept("*"):
            size = _computed(self.lexer.location, operator.mul, size, self._factor(defining))
        return size

    def _factor(self, defining: bool) -> Size:
        lexer, sign = self.lexer, -1 if self.lexer.accept("-") else 1
        if lexer.kind == "number":
            return sign * self._integer()
        if lexer.accept("("):
            size = self._size(defining)
            lexer.expect(")")
            return sign * size
        at, name = lexer.location, lexer.take("name", "a size")
        if lexer.token == "(":
            return sign * _apply(name, lexer.listed("(", self._size, ")"), at)
        if name not in self.symbols and not (defining and name.isidentifier()):
            raise ValueError(f"{at}: the size {name} is not defined")
        return sign * self.symbols.setdefault(name, symbol(name))

    def _integer(self) -> int:
        sign = -1 if self.lexer.accept("-") else 1
        if not self.lexer.token.isdigit() or len(self.lexer.token) > 100:
            raise self.lexer.unexpected("an integer")
        return sign * int(self.lexer.next())

    # Attributes

    def _attributes(self, naming: str | None = None) -> dict[str, Any]:
        """The one called `naming` holds a new name."""
        lexer, attributes = self.lexer, dict[str, Any]()

        def entry() -> None:
            at, key = lexer.location, lexer.take("name", "the name of an attribute")
            if key in attributes:
                raise ValueError(f"{at}: the attribute {key!r} is given twice")
            lexer.expect("=")
            attributes[key] = self._new_name() if key == naming else self._attribute()

        if lexer.token == "{":
            lexer.listed("{", entry, "}")
        return attributes

    def _new_name(self) -> str:
        self.lexer.expect("#opkiln.size", "<")
        at, name = self.lexer.location, self.lexer.take("name", "the name of a new size")
        self.lexer.expect(">")
        if not name.isidentifier():
            raise ValueError(f"{at}: {name} cannot be the name of a size")
        if name in self.symbols or name in self.names:
            raise ValueError(f"{at}: the size {name} is already defined")
        self.names.add(name)
        return name

    def _attribute(self) -> Any:
        lexer = self.lexer
        if lexer.token in ("true", "false"):
            return lexer.next() == "true"
        if lexer.kind == "string":
            return self._string()
        if lexer.token == "[":
            return tuple(lexer.listed("[", self._attribute, "]"))
        if lexer.token == "dense":
            return self._dense()
        if lexer.token == "dense_resource":
            return self._blob()
        if lexer.token in ("#opkiln.size", "#opkiln.dtype"):
            read = self._size if lexer.next() == "#opkiln.size" else self._dtype
            lexer.expect("<")
            value = read()
            lexer.expect(">")
            return value
        if lexer.kind != "number" and lexer.token != "-":
            raise lexer.unexpected("an attribute")
        number = self._integer()
        if lexer.accept(":"):
            lexer.take("name", "an integer type")
        return number

    def _dense(self) -> Any:
        lexer, at = self.lexer, self.lexer.location
        lexer.expect("dense", "<")
        literal = None if lexer.token == ">" else self._literal()
        lexer.expect(">")
        type = self._dense_type()
        with blaming(at):
            array = dense.parse(literal, type, self.constant_bytes)
        self.constant_bytes += array.nbytes
        return array

    def _blob(self) -> Any:
        lexer, at = self.lexer, self.lexer.location
        if not self.folder:
            raise ValueError(f"{at}: this text lacks the elements of a constant; op.ir() has them")
        lexer.expect("dense_resource", "<")
        name = lexer.take("name", "the name of a blob")
        lexer.expect(">")
        if (name, type := self._dense_type()) not in self.blobs:
            self.blobs[name, type] = self.folder.get(name, *dense.parse_type(type))
        return self.blobs[name, type]

    def _dense_type(self) -> str:
        self.lexer.expect(":")
        type = self.lexer.take("type", "a type such as tensor<2x3xf32>")
        return "".join(type.split()).removeprefix("tensor<").removesuffix(">")

    def _literal(self) -> dense.Literal:
        lexer = self.lexer
        if lexer.token == "[":
            return lexer.listed("[", self._literal, "]")
        if lexer.accept("("):
            real = self._number()
            lexer.expect(",")
            imag = self._number()
            lexer.expect(")")
            return f"{real},{imag}"
        if lexer.kind == "string" or lexer.token in ("true", "false"):
            return lexer.next()
        return self._number()

    def _number(self) -> str:
        sign = "-" if self.lexer.accept("-") else ""
        return sign + self.lexer.take("number", "an element")

    def _string(self) -> str:
        def unescape(match: re.Match[bytes]) -> bytes:
            if len(match[1]) == 2:
                return bytes([int(match[1], 16)])
            return {b"n": b"\n", b"t": b"\t"}.get(match[1], match[1])

        data = self.lexer.take("string", "a string")[1:-1].encode(errors="surrogateescape")
        return re.sub(rb"\\([0-9A-Fa-f]{2}|.)", unescape, data).decode(errors="surrogateescape")

    def _location(self) -> Location | None:
        """`loc("file":line:column)`. MLIR's other kinds of location are read and dropped."""
        lexer, location = self.lexer, None
        if not lexer.accept("loc"):
            return None
        lexer.expect("(")
        if lexer.kind == "string":
            file = self._string()
            if lexer.accept(":"):
                line = self._integer()
                lexer.expect(":")
                location = Location(file, line, self._integer())
        else:
            lexer.take("name", "a location")
        lexer.expect(")")
        return location

    def _skip_aliases(self) -> None:
        while self.lexer.token.startswith("#loc"):
            self.lexer.next()
            self.lexer.expect("=")
            self._location()


def _apply(name: str, arguments: list[Size], at: Location) -> Size:
    if name not in FUNCTIONS:
        raise ValueError(f"{at}: unknown function {name}; sizes have {', '.join(FUNCTIONS)}")
    function, arity = FUNCTIONS[name]
    if len(arguments) != (arity or max(len(arguments), 2)):
        raise ValueError(f"{at}: {name} takes {arity or '2 or more'} sizes, got {len(arguments)}")
    if len(arguments) > _MOST_ARGUMENTS:
        raise ValueError(f"{at}: {name} takes at most {_MOST_ARGUMENTS} sizes")
    return _computed(at, function, *arguments)


def _computed(at: Location, function: Callable[..., Size], *arguments: Size) -> Size:
    with blaming(at):
        return within_limits(function(*arguments))


def _func_from(
    attributes: dict[str, Any], arguments: dict[str, Value], operations: list[Operation]
) -> Func:
    name = attributes.pop("sym_name" if "sym_name" in attributes else "overload_of", None)
    version = attributes.pop("version", None)
    names = attributes.pop("arg_names", tuple(map(_argument_name, arguments)))
    *body, end = operations
    if not isinstance(written := attributes.pop("writes", ()), tuple):
        raise ValueError(f"`writes` must list the names of arguments, got {written!r}")
    returns_nothing = len(end.operands) == len(written)
    returns_tuple = attributes.pop("returns_tuple", returns_nothing)
    if type(version) is not int or not 1 <= version <= VERSION:
        raise ValueError(f"this opkiln reads IR up to `version = {VERSION}`, got {version}")
    if not isinstance(name, str) or not name:
        raise ValueError("a function needs a `sym_name`")
    if not isinstance(returns_tuple, bool):
        raise ValueError(f"`returns_tuple` must be true or false, got {returns_tuple!r}")
    if attributes:
        raise ValueError(f"a function has no attribute {next(iter(attributes))!r}")
    valid = isinstance(names, tuple) and all(isinstance(n, str) and n for n in names)
    if not valid or not len(set(names)) == len(names) == len(arguments):
        raise ValueError(f"`arg_names` must list {len(arguments)} different names, got {names!r}")
    named = dict(zip(names, arguments.values(), strict=True))
    return Func(
        name,
        named,
        body,
        end.operands,
        returns_tuple or (returns_nothing and version < 3),
        written=written,
    )


def _argument_name(value_name: str) -> str:
    name = value_name.removeprefix("%")
    return name if name.isidentifier() else f"arg{name}"
