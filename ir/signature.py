"""Signatures such as `"T[..., n], f64[n + 1] | None, 'sum' | 'max'"`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from . import dtypes
from .errors import located
from .expr import MAX_SIZE, Call, Size, Symbol, symbol, symbols_of, terms
from .shapes import require_now, valid
from .sizes import floordiv
from .types import TensorType

#: The most arguments that an op may take, and the most results that it may give.
MAX_OPERANDS = 256
#: The most overloads that one signature may stand for.
MAX_VARIANTS = 1024
_LONGEST_SIZE = 99

_LITERAL = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|(?:None|True|False|0|-?[1-9][0-9]{0,18})\b"""
_TYPE = r"(?:(?:np|numpy)\.)?(?P<dtype>[A-Za-z]\w*)\s*(?:\[(?P<sizes>[^\[\]]*)\])?"
_ALTERNATIVE = rf"\s*(?:(?P<literal>{_LITERAL})|{_TYPE})\s*(?P<end>,|\|(?!\s*$)|$)"


class Batched(NamedTuple):
    """A tensor with any number of axes before those of `core`."""

    core: TensorType


class Fixed(NamedTuple):
    """An argument whose value the function is traced with."""

    value: Any


Entry: TypeAlias = TensorType | Batched | Fixed


def type_of(entry: TensorType | Batched) -> TensorType:
    """What the function sees."""
    return entry.core if isinstance(entry, Batched) else entry


def entry_text(entry: Entry) -> str:
    """As a signature has it."""
    if isinstance(entry, Fixed):
        return repr(entry.value)
    type, dots = type_of(entry), ["..."] * isinstance(entry, Batched)
    sizes = "" if type.scalar else f"[{', '.join([*dots, *map(size_text, type.shape)])}]"
    return dtypes.name(type.dtype) + sizes


def size_text(size: Size) -> str:
    if isinstance(size, Call):
        dividend, divisor = map(size_text, size.arguments)
        return f"{dividend if dividend.isidentifier() else f'({dividend})'} // {divisor}"
    text = str(size)
    for call in sorted({x for atoms in terms(size) for x in atoms}, key=lambda x: -len(x.text)):
        text = text.replace(call.text, f"({size_text(call)})") if isinstance(call, Call) else text
    return text


def variants(text: str, variables: Mapping[str, Sequence[str]]) -> list[tuple[Entry, ...]]:
    """A signature for each value of its dtype variables and each alternative of its choices."""
    if not isinstance(text, str):
        raise TypeError(f'a signature is a string such as "f32[n, 3], f32", got {text!r}')
    try:
        choices = list(_choices(text))
        used = [name for name in variables if any(x["dtype"] == name for y in choices for x in y)]
        values = [variables[name] for name in used]
        if math.prod(map(len, [*values, *choices])) > MAX_VARIANTS:
            raise ValueError(f"it stands for more than {MAX_VARIANTS} overloads")
        found = [
            tuple(_entry(x, dict(zip(used, named, strict=True))) for x in alternatives)
            for named in product(*values)
            for alternatives in product(*choices)
        ]
        for entries in found:
            _check_sizes(entries)
    except (TypeError, ValueError) as error:
        raise located(error, f"in the signature {text!r}") from None
    return found


def parse_signature(text: str) -> tuple[Entry, ...]:
    """One that has no variables and no choices."""
    first, *others = variants(text, {})
    if others:
        raise ValueError(f"the signature {text!r} stands for several")
    return first


def dtype_variables(given: Mapping[str, Any], signatures: Sequence[Any]) -> dict[str, list[str]]:
    """The names of each one's dtypes, from such as `T="f32 f64"`."""
    variables = {}
    for name, text in given.items():
        if not name[0].isupper():
            raise TypeError(f"pt.op has no option {name}; a dtype variable starts with a capital")
        if not isinstance(text, str) or not (names := text.replace(",", " ").split()):
            raise TypeError(f'{name} must list dtypes, as in {name}="f32 f64", got {text!r}')
        if not any(re.search(rf"\b{re.escape(name)}\b", str(x)) for x in signatures):
            raise ValueError(f"no signature uses the dtype variable {name}")
        variables[name] = [re.sub(r"^(np|numpy)\.", "", x) for x in names]
    return variables


def _choices(text: str) -> Iterator[list[re.Match[str]]]:
    """The alternatives of each entry."""
    rest, alternatives = text.replace("\ufeff", " ").strip(), []
    while rest:
        if not (match := re.match(_ALTERNATIVE, rest)):
            raise ValueError(f"expected a type such as f32[n, 3] or f32 at {rest!r}")
        alternatives.append(match)
        if match["end"] != "|":
            yield alternatives
            alternatives = []
        rest = rest[match.end() :].lstrip()


def _entry(match: re.Match[str], variables: Mapping[str, str]) -> Entry:
    if text := match["literal"]:
        import ast

        try:
            return Fixed(ast.literal_eval(text))
        except SyntaxError as error:
            raise ValueError(f"{text} is not a string: {error.msg}") from None
    name, sizes = variables.get(match["dtype"], match["dtype"]), match["sizes"]
    if len(name) == 1 and name.isupper():
        raise TypeError(f'give the dtype variable {name} its dtypes, as in {name}="f32 f64"')
    dtype, texts = dtypes.parse(name), (sizes or "").strip().removesuffix(",").split(",")
    texts = [x.strip() for x in texts] if sizes and sizes.strip() else []
    is_batched = texts[:1] == ["..."]
    shape = tuple(map(_size, texts[is_batched:]))
    valid(require_now, tuple(x if isinstance(x, int) else symbol("n") for x in shape))
    type = TensorType(dtype, shape, scalar=sizes is None)
    return Batched(type) if is_batched else type


def _size(text: str) -> Size:
    if text == "...":
        raise ValueError("batch axes come first, as in f32[..., n]")
    if text.isascii() and text.isidentifier():
        return symbol(text)
    if text.isascii() and len(text) <= _LONGEST_SIZE:
        size = int(text) if text.isdigit() else _expression(text)
        is_spelt = size is not None and not re.search(r"(min|max|select|mod)\(", str(size))
        if size is not None and is_spelt and (not isinstance(size, int) or 0 <= size <= MAX_SIZE):
            return size
    raise ValueError(
        "a size is an ASCII name, a whole number up to 2**60, or such as `2 * n + 1` or `n // 2`, "
        f"got {text!r}"
    )


def _expression(text: str) -> Size | None:
    import ast

    def value(node: ast.expr) -> Size:
        match node:
            case ast.Name(name):
                return symbol(name)
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(ast.USub(), x):
                return -value(x)
            case ast.BinOp(x, ast.Add() | ast.Sub() as sign, y):
                return value(x) + value(y) * (1 if isinstance(sign, ast.Add) else -1)
            case ast.BinOp(x, ast.Mult(), y):
                return value(x) * value(y)
            case ast.BinOp(x, ast.FloorDiv(), ast.Constant(int(divisor))) if divisor:
                return floordiv(value(x), divisor)
        raise SyntaxError

    try:
        is_plain = re.fullmatch(r"[\w\s()*/+-]+", text) and not re.search(r"\b\d+[^\W\d]", text)
        return value(ast.parse(text, mode="eval").body) if is_plain else None
    except SyntaxError:
        return None


def _check_sizes(entries: Sequence[Entry]) -> None:
    sizes = [n for x in entries if not isinstance(x, Fixed) for n in type_of(x).shape]
    for size in sizes:
        for name in sorted(symbols_of(size) - {x for x in sizes if isinstance(x, Symbol)}, key=str):
            raise ValueError(
                f"a size is {size_text(size)}, so {name} must be the size of some axis"
            )
