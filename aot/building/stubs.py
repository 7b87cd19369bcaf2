"""The `.pyi` of a standalone extension module."""

from __future__ import annotations

import keyword
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, assert_never

from ...ir import dtypes
from ..arguments import number_types, returns_none
from ..structures import TENSOR
from .stub_overloads import (
    Array,
    Choice,
    Element,
    Number,
    Parameter,
    Signature,
    Type,
    merged,
)
from .summaries import (
    Entry,
    batched_names,
    declared_overloads,
    fitting_defaults,
    parameter_names,
    structure_of,
)

#: The NumPy scalars that pass for each kind of Python number.
_SCALARS = {"int": ["integer"], "float": ["floating", "integer"], "complex": ["number"]}
_FIRST_MATCH = [
    "# A call that fits two overloads runs the first, which is also the one that a checker picks.",
    '# mypy: disable-error-code="overload-overlap"',
]


def stub(manifest: Mapping[str, Any]) -> str:
    writer, lines, overlaps = _Writer(manifest["ops"]), list[str](), False
    for name, op in manifest["ops"].items():
        if not _is_name(name):
            continue
        signatures = merged(writer.signature(name, *x) for x in declared_overloads(op["overloads"]))
        overlaps |= len({x.returns for x in signatures}) > 1
        forms = [form for x in signatures for form in writer.forms(x)]
        for form in forms:
            lines += ["", f"@{writer.imported('typing', 'overload')}"] if forms[1:] else [""]
            lines += [f"def {name}{form}:", f"    {op['doc']!r}" if op["doc"] else "    ..."]
    return "\n".join([*_FIRST_MATCH * overlaps, *writer.preamble(), *lines, ""])


class _Writer:
    """Spells types, and notes what they need. An op may have the name of anything that we use."""

    def __init__(self, ops: Collection[str]) -> None:
        self._taken = set(ops)
        self._imports: dict[tuple[str, str], str] = {}
        self._numpy = self._unused("np")
        #: The name of each class of results, by its maker, its natural name and its fields.
        self._classes: dict[tuple[str, str, str], str] = {}

    def imported(self, module: str, name: str) -> str:
        if (module, name) not in self._imports:
            self._imports[module, name] = self._unused(name)
        return self._imports[module, name]

    def preamble(self) -> Iterator[str]:
        imports = (x for x in self._imports.items() if x[0] != ("builtins", x[1]))
        yield f"import numpy as {self._numpy}"
        for module, group in groupby(sorted(imports), lambda x: x[0][0]):
            names = (name if name == ours else f"{name} as {ours}" for (_, name), ours in group)
            yield f"from {module} import {', '.join(names)}"
        yield from [""] * bool(self._classes)
        # As calls, since a key need not be a name, and a field may be `count` or `index`.
        for (maker, _, fields), name in self._classes.items():
            yield f"{name} = {maker}({name!r}, {fields})"

    def signature(self, op: str, entry: Entry, takes_axis: bool) -> Signature:
        arguments, defaults = {x["name"]: x for x in entry["arguments"]}, fitting_defaults(entry)
        names, parameters = parameter_names(entry), []
        for n, name in enumerate(names):
            spelt = name if _is_name(name) else f"arg{n}"
            while spelt != name and spelt in names:
                spelt += "_"
            default = _default(defaults[name]) if name in defaults else None
            written = bool(arguments.get(name, {}).get("written"))
            parameters.append(Parameter(spelt, _types(entry, name), default, written))
        tensors = [self._spelt(Array(_scalar_type(x["dtype"]))) for x in entry["results"]]
        returns = self._result(op, structure_of(entry), iter(tensors))
        is_one = len(tensors) == 1 and ("structure" in entry or not entry["returns_tuple"])
        takes_out = not ("out" in names or entry["sized_by_data"] or returns_none(entry))
        outs = (tensors[0] if is_one else self._tuple(tensors),) if takes_out else ()
        return Signature(tuple(parameters), (returns,), outs, takes_axis)

    def forms(self, signature: Signature) -> Iterator[str]:
        """Python has no optional parameter before a required one, so that takes several forms.

        In each, one run of optional parameters may be left out, and all after it go by name.
        """
        parameters, extras = signature.parameters, list[str]()
        required = [n for n, x in enumerate(parameters) if not x.default]
        if signature.takes_axis:
            extras.append(f"axis: {self._spelt(Number('int'))} = -1")
        if signature.outs:
            extras.append(f"out: {' | '.join(signature.outs)} | None = None")
        runs = zip([0, *(n + 1 for n in required)], [*required, len(parameters)], strict=True)
        for start, end in reversed(list(runs)):
            if start < end or end == len(parameters):
                texts = [self._parameter(x, n >= start) for n, x in enumerate(parameters)]
                named = [*texts[end:], *extras]
                listed = ", ".join([*texts[:end], *["*"] * bool(named), *named])
                yield f"({listed}) -> {' | '.join(signature.returns)}"

    def _parameter(self, x: Parameter, may_default: bool) -> str:
        choices = [y.value for y in x.types if isinstance(y, Choice)]
        spelt = (self._spelt(y) for y in x.types if not isinstance(y, Choice))
        types = [*dict.fromkeys(part for text in spelt for part in text.split(" | "))]
        if literals := [repr(value) for value in choices if value is not None]:
            types.append(f"{self.imported('typing', 'Literal')}[{', '.join(literals)}]")
        type = " | ".join([*types, *["None"] * (None in choices)])
        if x.written:
            type = f'{self.imported("typing", "Annotated")}[{type}, "written"]'
        return f"{x.name}: {type}" + (f" = {x.default}" if x.default and may_default else "")

    def _spelt(self, type: Array | Element | Number) -> str:
        match type:
            case Array(dtype):
                return f"{self.imported('numpy.typing', 'NDArray')}[{self._numpy}.{dtype}]"
            case Element(dtype):
                return f"{self._numpy}.{dtype}"
            case Number(kind, is_pythons=True):
                return self.imported("builtins", kind)
            case Number("bool"):
                return f"{self.imported('builtins', 'bool')} | {self._numpy}.bool"
            case Number(kind):
                bits = self.imported("typing", "Any")  # NumPy 2.1 has no default for it.
                scalars = (f"{self._numpy}.{x}[{bits}]" for x in _SCALARS[kind])
                return " | ".join([self.imported("builtins", kind), *scalars])
        assert_never(type)

    def _result(self, op: str, structure: Any, tensors: Iterator[str]) -> str:
        match structure:
            case {"tuple": parts}:
                return self._tuple([self._result(op, x, tensors) for x in parts])
            case {"dict": parts}:
                keys = (f"{key!r}: {self._result(op, x, tensors)}" for key, x in parts.items())
                name = f"{op.title().replace('_', '')}Result"
                return self._class("TypedDict", name, f"{{{', '.join(keys)}}}")
            case {"namedtuple": parts, "name": name}:
                types = {key: self._result(op, x, tensors) for key, x in parts.items()}
                if not all(_is_name(key) and key[0] != "_" for key in types):
                    return self._tuple([*types.values()])
                fields = ", ".join(f"({key!r}, {x})" for key, x in types.items())
                return self._class("NamedTuple", name.rpartition(".")[2], f"[{fields}]")
        return next(tensors) if structure == TENSOR else "None"

    def _tuple(self, types: Sequence[str]) -> str:
        return f"{self.imported('builtins', 'tuple')}[{', '.join(types) or '()'}]"

    def _class(self, maker: str, name: str, fields: str) -> str:
        """It is private, as the module itself has no such attribute."""
        key = self.imported("typing", maker), name, fields
        if key not in self._classes:
            self._classes[key] = self._unused(f"_{name if _is_name(name) else 'Result'}")
        return self._classes[key]

    def _unused(self, name: str) -> str:
        spellings = (f"{name}{n if n > 1 else ''}" for n in range(1, len(self._taken) + 2))
        self._taken.add(found := next(x for x in spellings if x not in self._taken))
        return found


def _types(entry: Entry, name: str) -> tuple[Type, ...]:
    if name in entry.get("fixed", {}):
        return (Choice(value := entry["fixed"][name], isinstance(value, bool)),)
    x = next(x for x in entry["arguments"] if x["name"] == name)
    kind = "float" if x["dtype"] == "bf16" else number_types(dtypes.parse(x["dtype"]))[-1].__name__
    if x["shape"] is None:
        return (Number(kind),)
    array = Array(_scalar_type(x["dtype"]))
    is_mapped_scalar = name in batched_names(entry) and len(x["shape"]) == 2
    if is_mapped_scalar and not x.get("written"):
        return array, Element(array.dtype), Number(kind, is_pythons=True)
    return (array,)


def _scalar_type(dtype: str) -> str:
    return "generic" if dtype == "bf16" else str(dtypes.parse(dtype).name)


def _default(value: Any) -> str:
    is_literal = value is None or type(value) in (bool, int, str)
    return repr(value) if is_literal or (type(value) is float and math.isfinite(value)) else "..."


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)
