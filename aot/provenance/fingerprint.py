"""Describes all that an op's trace can depend on, without tracing it.

A walk starts at the op and follows what each of the project's functions reads. It gives each value
a label, such as `kernels.py:GAIN`, and a text. Neither depends on Python's version, its options or
the install's path, so the walk at a first call can be compared with the one at the build.
"""

from __future__ import annotations

import enum
import os
import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial, partialmethod
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    UnionType,
)
from typing import Any

import numpy as np

from . import digests
from .reads import Read, nested

#: The text of a dict that tracing fills. Of its entries, only those count that the build saw.
MEMO = "memo"
#: These begin the text of a dict that is only given keys. The first may gain entries.
OPEN, CLOSED = "at least the keys", "the keys"
#: Among an op's names: it may read any attribute, or it may catch a `KeyError`.
ANY, CATCHES = "*", "except"
CONSTRUCTORS = frozenset({"__new__", "__init__", "__post_init__"})
UNBOUND = object()
_relative = cache(os.path.relpath)
#: The attributes that hold the state of standard and NumPy types, by a base class's name.
_STATE = {
    "Namespace": ("__dict__",),
    "SimpleNamespace": ("__dict__",),
    "poly1d": ("coeffs",),
    "ABCPolyBase": ("coef", "domain", "window"),
    "vectorize": ("pyfunc",),
    "MaskedArray": ("mask",),
    "Pattern": ("pattern", "flags"),
    "Fraction": ("numerator", "denominator"),
    "finfo": ("dtype",),
    "iinfo": ("dtype",),
    "_local": ("__dict__",),
    "Event": ("_flag",),
}
#: The standard modules whose objects print as their value.
_PRINTED = ("array", "datetime", "decimal", "operator")

#: What a value is made of, each with the ending that its label gets.
_Parts = Iterable[tuple[str, Any]]


class _Keyed:
    """A dict whose order the code cannot see."""

    def __init__(self, entries: dict[Any, Any], use: str) -> None:
        self.entries, self.use = entries, use


class Walk:
    """A subclass says which files are the project's, and what their functions read."""

    #: The attributes that the op's code can name. No others of the project's plain objects count.
    names: Collection[str] = (ANY, CATCHES)

    def __init__(self, folder: str, root: str) -> None:
        """Files are named from `folder`, the artifact's. `root` holds the top-level package."""
        self.folder, self.roots = folder, (root, os.path.realpath(root))

    def is_source(self, file: str) -> bool:
        raise NotImplementedError

    def reads(self, key: str, function: FunctionType) -> Iterable[Read]:
        """`key` names the function in the manifest."""
        raise NotImplementedError

    def is_memo(self, label: str, x: dict[Any, Any]) -> bool:
        raise NotImplementedError

    def counts(self, entry: str) -> bool:
        """Whether an entry of a memo is one that tracing used."""
        return True

    def module_code(self, file: str, function: FunctionType) -> CodeType | None:
        """That of `file` as it was built."""
        raise NotImplementedError

    def visit(self, label: str, x: object) -> None:
        """Hears of each value that the walk reaches."""

    def facts(self, label: str, op: object) -> Iterator[tuple[str, str]]:
        """Each label with its text. A value's parts are not looked at until it has been given."""
        labels: set[str] = set()
        seen: dict[int, tuple[str, object]] = {}
        queue: deque[tuple[str, Any]] = deque([(start := label, op)])
        while queue:
            label, x = queue.popleft()
            if type(x) is _Keyed:
                is_open = x.use == "memo" or (x.use == "index" and CATCHES not in self.names)
                found = list(self._entries(x.entries))
                queue += ((label + e, part) for e, part in found if self.counts(label + e))
                keys = sorted(digests.of_bytes(ending.encode()) for ending, _ in found)
                head = OPEN if is_open else CLOSED
                yield f"{label}@{head}", " ".join([head, *keys])
                continue
            if label in labels:
                continue
            labels.add(label)
            self.visit(label, x)
            if issubclass(type(x), dict) and self.is_memo(label, x):
                yield label, MEMO
                entries = ((label + ending, part) for ending, part in self._entries(x))
                queue += (entry for entry in entries if self.counts(entry[0]))
            elif text := self._leaf(x):
                yield label, text
            elif id(x) in seen:
                yield label, f"is {seen[id(x)][0]}"
            elif type(x) is FunctionType and self._is_ours(x):
                seen[id(x)], file = (label, x), self.file_of(x.__globals__)
                if file and (place := place_of(x.__code__, self.module_code(file, x))):
                    yield label, (key := f"{file}:{place}")
                else:  # Only its bytecode says what it does, and only to a like interpreter.
                    yield (key := label), f"generated {x.__code__.co_name}"
                    interpreter = f"{sys.implementation.cache_tag}-{sys.flags.optimize}"
                    yield f"{label}@{interpreter}", _of_bytecode(x.__code__)
                queue += self._inputs(label, file or label, x, self.reads(key, x))
            else:
                seen[id(x)] = label, x
                text, pieces = self._composite(x)
                parts = list(pieces)
                text += f" {digests.of_bytes(ascii([e for e, _ in parts]).encode())}"
                # Which of its attributes count depends on the op.
                is_ours = self._is_ours(x if issubclass(type(x), type) else type(x))
                yield label, f"{text} for {start}" if is_ours else text
                queue += ((label + ending, part) for ending, part in parts)

    def file_of(self, namespace: Mapping[str, Any]) -> str | None:
        """The source of a module of the project. A frozen one may name its bytecode instead."""
        if isinstance(path := namespace.get("__file__"), str) and path.endswith((".py", ".pyc")):
            file = _relative(path.removesuffix("c"), self.folder)
            return file if self.is_source(file) else None
        return None

    def _is_ours(self, x: object) -> bool:
        """Whether a function or a class is the project's. So is a function of no module."""
        if type(x) is FunctionType:
            return "__spec__" not in x.__globals__ or bool(self.file_of(x.__globals__))
        module = sys.modules.get(x.__module__) if isinstance(x, type) else None
        return bool(module and self.file_of(vars(module)))

    def is_plain(self, kind: type) -> bool:
        """Whether a class inherits no code but the project's."""
        bases = (base for base in kind.__mro__ if _package(base) not in ("abc", "typing"))
        return all(base is object or self._is_ours(base) for base in bases)

    def is_named(self, kind: type, name: str) -> bool:
        is_implicit = name.startswith("__") and name not in CONSTRUCTORS
        return is_implicit or name in self.names or ANY in self.names or not self.is_plain(kind)

    def _leaf(self, x: Any) -> str | None:
        """The text of a value that has no parts to follow."""
        kind = type(x)
        if x is UNBOUND:
            return "unbound"
        if text := digests.of_data(x, self.roots):
            return text
        if (
            kind in (np.ndarray, np.memmap) or issubclass(kind, np.generic)
        ) and not x.dtype.hasobject:
            return f"{kind.__name__} {digests.of_array(np.asarray(x))}"
        if issubclass(kind, np.dtype):
            return f"dtype {x}"
        if issubclass(kind, np.ufunc):
            return f"ufunc {'numpy.' * (vars(np).get(x.__name__) is x)}{x.__name__}"
        if issubclass(kind, ModuleType) and not self.file_of(vars(x)):
            return f"module {x.__name__}"
        if issubclass(kind, type) and not self._is_ours(x):
            return f"class {_public_name(x)}"
        if kind is UnionType or _package(kind) == "typing":
            return "annotation"
        if _package(kind) in _PRINTED:
            return digests.of_bytes(ascii(x).encode())
        return None

    def _composite(self, x: Any) -> tuple[str, _Parts]:
        kind = type(x)
        if definition := getattr(kind, "__opkiln_definition__", None):
            function, signatures = definition(x)
            return f"op {' | '.join(signatures)}", [(".__wrapped__", function)]
        if issubclass(kind, ModuleType):
            return "module", _members(vars(x))
        if issubclass(kind, type):
            return f"class {x.__name__}", self._class_parts(x)
        if kind in (partial, partialmethod):
            return "partial", _attributes(x, "func", "args", "keywords")
        if kind in (staticmethod, classmethod, MethodType):
            return kind.__name__, _attributes(x, "__func__", "__self__")
        if kind in (property, cached_property):
            return "property", _attributes(x, "fget", "func")
        if kind in (BuiltinMethodType, MethodWrapperType) and not isinstance(
            x.__self__, ModuleType | None
        ):
            only_adds = type(x.__self__) in (list, deque) and x.__name__ in ("append", "extend")
            return f"method {x.__name__}", [] if only_adds else _attributes(x, "__self__")
        if callable(x) and not self._is_ours(kind) and type(_get(x, "__name__")) is str:
            return self._foreign_function(x)
        if issubclass(kind, os.PathLike) and _is_given(kind):
            return "path", [(".path", os.fspath(x))]
        package = "" if self._is_ours(kind) else _package(kind)
        return f"a {package}.{kind.__name__}", self._state(x)

    def _foreign_function(self, x: Any) -> tuple[str, _Parts]:
        """One that is not the project's counts by its name, and by what it wraps of the project."""
        wrapped = [part for _, part in _attributes(x, "__wrapped__", "pyfunc")]
        if registry := _get(x, "dispatch") is not UNBOUND and _get(x, "registry"):
            wrapped += registry.values() if isinstance(registry, Mapping) else []
        if wrapped and not _is_given(wrapped[0]):
            return "wrapper", [(f".__wrapped__[{n}]", part) for n, part in enumerate(wrapped)]
        is_closure = type(x) is FunctionType and not _is_given(x)
        names = x.__code__.co_freevars if is_closure else ()
        return f"function {_public_name(x)}", [(f".{n}", _cell(x, n)) for n in names]

    def _class_parts(self, kind: type) -> _Parts:
        """Python adds private members of its own, and other ones in each version."""
        yield ".__bases__", [base for base in kind.__bases__ if self._is_ours(base)]
        is_enum = issubclass(kind, enum.Enum)
        for name, member in sorted(vars(kind).items()):
            inner = member.__func__ if type(member) in (staticmethod, classmethod) else member
            if type(inner) is FunctionType:
                counts = self._is_ours(inner) and is_written(inner) and "annotate" not in name
            else:
                is_pythons = name.startswith(("_abc_", "_is_")) or name[0] == "_" == name[-1]
                counts = not is_pythons and (not is_enum or type(member) is property)
            if counts and self.is_named(kind, name):
                yield f".{name}", member
        if issubclass(kind, enum.Enum):
            yield ".__members__", {name: x.value for name, x in kind.__members__.items()}

    def _state(self, x: Any) -> _Parts:
        kind = type(x)
        if issubclass(kind, enum.Enum):
            yield from _attributes(x, "name", "value")
        elif issubclass(kind, np.ndarray | np.generic):
            yield ".<elements>", x.tolist() if x.dtype.hasobject else np.asarray(x)
        elif _package(kind) == "opkiln" and hasattr(kind, "__dlpack__"):
            yield ".<elements>", np.asarray(x.to("cpu"))
        elif issubclass(kind, dict) or (_is_standard(kind) and isinstance(x, Mapping)):
            yield from self._entries(x) if x is not os.environ else ()
        elif issubclass(kind, set | frozenset):
            members = sorted(x, key=lambda x: self._leaf(x) or str(_get(x, "name", "__name__")))
            yield from ((f"[{n}]", item) for n, item in enumerate(members))
        elif issubclass(kind, tuple | list | deque | bytearray):
            yield from ((f"[{n}]", item) for n, item in enumerate(x))
        elif number := next((base for base in (int, float, str) if issubclass(kind, base)), None):
            yield ".value", number(x)
        elif (kind.__name__, _package(kind)) == ("ContextVar", "contextvars"):
            with suppress(LookupError):
                yield ".get()", x.get()
        for base in kind.__mro__:
            yield from _attributes(x, *_STATE.get(base.__name__, ()) * _is_given(base))
        if self._is_ours(kind):
            yield ".__class__", kind
        if not _is_given(kind) and not issubclass(kind, enum.Enum):
            slots = (n for b in kind.__mro__ for n, s in vars(b).items() if _is_slot(n, s))
            names = sorted({*getattr(x, "__dict__", ()), *slots})
            named = (n for n in names if not n.startswith("__") and self.is_named(kind, n))
            yield from _attributes(x, *named)
            if any(_has_hidden_state(base) and not self._is_ours(base) for base in kind.__mro__):
                with suppress(Exception):
                    yield ".__reduce__()", x.__reduce_ex__(2)[1:3]

    def _entries(self, x: Mapping[Any, Any]) -> _Parts:
        for n, (key, value) in enumerate(list(x.items())):
            text = digests.of_data(key, self.roots)
            yield from [] if text else [(f".keys()[{n}]", key)]
            is_name = type(key) is int or (type(key) is str and key.isidentifier())
            yield f"[{ascii(key) if is_name else text or f'#{n}'}]", value

    def _inputs(
        self, label: str, file: str, function: FunctionType, reads: Iterable[Read]
    ) -> Iterator[tuple[str, Any]]:
        yield f"{label}.__defaults__", (function.__defaults__, function.__kwdefaults__)
        yield f"{label}.__dict__", dict(_members(vars(function)))
        for (kind, name, *how), *path in reads:
            own = ["item", function.__globals__.get("__name__")]
            steps = [own if step[0] == "module" else step for step in path]
            if kind == "cell":
                yield _follow(f"{label}.<locals>.{name}", _cell(function, name), steps)
            elif kind == "environ":
                value = sorted(os.environ.items()) if name is None else os.getenv(name, UNBOUND)
                yield f"{file}:os.environ{'' if name is None else f'[{name!a}]'}", value
            elif kind == "import":
                spelled = ".".join(filter(None, [name, how[1]]))
                yield f"{file}:import {'.' * how[0]}{spelled}", imported(function, name, *how)
            elif name == "globals":
                yield f"{file}:globals()", dict(_members(function.__globals__))
            else:
                yield _follow(f"{file}:{name}", function.__globals__.get(name, UNBOUND), steps)


def root_of(module: ModuleType) -> str:
    """The folder that holds a module's top-level package."""
    path = os.path.abspath(str(module.__file__))
    for _ in range(module.__package__.count(".") + 2 if module.__package__ else 1):
        path = os.path.dirname(path)
    return path


def place_of(code: CodeType, module: CodeType | None) -> str | None:
    """Its line, its name, and its number among that line's lambdas. None if it is not there."""
    line, name = code.co_firstlineno, code.co_name
    found = [x for x in nested(module or code) if (x.co_firstlineno, x.co_name) == (line, name)]
    return f"{line}:{name}:{found.index(code) + 1}/{len(found)}" if code in found else None


def _follow(label: str, x: Any, steps: Iterable[list[Any]]) -> tuple[str, Any]:
    """As far along `steps` as is safe. Python, NumPy and opkiln are taken as given."""
    for kind, key in steps:
        if x is os and key in ("environ", "getenv"):
            label, x = f"{label}.environ", os.environ
        elif x is sys.modules and kind != "item":
            break
        elif x is sys and key == "modules":
            label, x = f"{label}.modules", sys.modules
        elif kind == "keyed":
            if type(x) is dict:
                return label, _Keyed(x, key)
        elif isinstance(x, np.ndarray) or (isinstance(x, ModuleType) and _is_given(x)):
            break
        elif kind == "attribute" and x is not UNBOUND:
            label, x = f"{label}.{key}", _get(x, key)
        elif type(x) is dict or (x is os.environ and type(key) is str):
            label, x = f"{label}[{key!a}]", x.get(key, UNBOUND)
        else:
            break
    return label, "sys.modules" if x is sys.modules else x


def _get(x: object, *names: str) -> Any:
    """The first that it has. A property may fail in any way, in a branch that is never taken."""
    for name in names:
        with suppress(Exception):
            return getattr(x, name)
    return UNBOUND


def _attributes(x: object, *names: str) -> _Parts:
    return [(f".{name}", part) for name in names if (part := _get(x, name)) is not UNBOUND]


def _members(namespace: Mapping[str, Any]) -> _Parts:
    """A package gains an attribute whenever one of its modules is imported, so none counts."""
    return [
        (f".{name}", x)
        for name, x in sorted(namespace.items())
        if not name.startswith("__") and not isinstance(x, ModuleType)
    ]


def _cell(function: FunctionType, name: str) -> Any:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return _get(cells.get(name), "cell_contents")


def imported(function: FunctionType, module: str, level: int, name: str | None) -> Any:
    with suppress(Exception):
        found = __import__(module, function.__globals__, None, [name or "__name__"], level)
        return getattr(found, name) if name else found
    return UNBOUND


def _is_slot(name: str, member: object) -> bool:
    return type(member) is MemberDescriptorType and not name.startswith("__")


def _has_hidden_state(kind: type) -> bool:
    """An extension type shows its state only to `pickle`."""
    hooks = (vars(kind).get(name) for name in ("__reduce__", "__reduce_ex__", "__getstate__"))
    return not _is_given(kind) and any(x and type(x) is not FunctionType for x in hooks)


def is_written(function: FunctionType) -> bool:
    """In its module's file, and not made by `exec`."""
    paths = function.__code__.co_filename, function.__globals__.get("__file__", "")
    return len({os.path.basename(path).removesuffix("c") for path in paths}) == 1


def _of_bytecode(code: CodeType) -> str:
    constants = [
        _of_bytecode(x) if isinstance(x, CodeType) else digests.of_data(x) for x in code.co_consts
    ]
    return digests.of_bytes(ascii([code.co_code, code.co_names, constants]).encode())


def _package(x: object) -> str:
    """Standard types move between a module and its private half, as `_operator` is."""
    name = x.__name__ if isinstance(x, ModuleType) else _get(x, "__module__")
    return name.partition(".")[0].lstrip("_") if isinstance(name, str) else "builtins"


def _public_name(x: Any) -> str:
    """By the outermost package that exports it, as private modules move between versions."""
    module, name = _get(x, "__module__"), x.__name__
    if type(module) is not str or _is_standard(x) or _package(x) == "opkiln":
        return f"{_package(x)}.{name}"
    parts = module.split(".")
    for end in range(1, len(parts)):
        if getattr(sys.modules.get(outer := ".".join(parts[:end])), "__dict__", {}).get(name) is x:
            return f"{outer}.{name}"
    return f"{module.partition('._')[0] if _is_given(x) else module}.{name}"


def _is_standard(x: object) -> bool:
    return not sys.stdlib_module_names.isdisjoint([_package(x), f"_{_package(x)}"])


def _is_given(x: object) -> bool:
    """Whether it belongs to Python, NumPy or opkiln, whose insides differ between versions."""
    return _is_standard(x) or _package(x) in ("numpy", "opkiln")
