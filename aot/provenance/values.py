"""Describes one value: by a text, and by the parts that it is made of."""

from __future__ import annotations

import enum
import os
import sys
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial, partialmethod
from types import (
    BuiltinMethodType,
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

#: Among an op's names: it may read any attribute, or it may catch a `KeyError`.
ANY, CATCHES = "*", "except"
CONSTRUCTORS = frozenset({"__new__", "__init__", "__post_init__"})
UNBOUND = object()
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


@cache
def relative(path: str, folder: str) -> str:
    """With slashes, as a wheel may be built on one system and run on another."""
    try:
        return os.path.relpath(path, folder).replace(os.sep, "/")
    except ValueError:  # It is on another drive.
        return path


class Describer:
    """A subclass says which files are the project's."""

    #: The attributes that the op's code can name. No others of the project's plain objects count.
    names: Collection[str] = (ANY, CATCHES)

    def __init__(self, folder: str, root: str) -> None:
        """Files are named from `folder`, the artifact's. `root` holds the top-level package."""
        self.folder, self.roots = folder, (root, os.path.realpath(root))

    def is_source(self, file: str) -> bool:
        raise NotImplementedError

    def file_of(self, namespace: Mapping[str, Any]) -> str | None:
        """The source of a module of the project. A frozen one may name its bytecode instead."""
        if isinstance(path := namespace.get("__file__"), str) and path.endswith((".py", ".pyc")):
            file = relative(path.removesuffix("c"), self.folder)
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
            return "module", members_of(vars(x))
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
        if callable(x) and not self._is_ours(kind) and type(attribute(x, "__name__")) is str:
            return self._foreign_function(x)
        if issubclass(kind, os.PathLike) and is_trusted(kind):
            return "path", [(".path", os.fspath(x))]
        package = "" if self._is_ours(kind) else _package(kind)
        return f"a {package}.{kind.__name__}", self._state(x)

    def _foreign_function(self, x: Any) -> tuple[str, _Parts]:
        """One that is not the project's counts by its name, and by what it wraps of the project."""
        wrapped = [part for _, part in _attributes(x, "__wrapped__", "pyfunc")]
        if registry := attribute(x, "dispatch") is not UNBOUND and attribute(x, "registry"):
            wrapped += registry.values() if isinstance(registry, Mapping) else []
        if wrapped and not is_trusted(wrapped[0]):
            return "wrapper", [(f".__wrapped__[{n}]", part) for n, part in enumerate(wrapped)]
        is_closure = type(x) is FunctionType and not is_trusted(x)
        names = x.__code__.co_freevars if is_closure else ()
        return f"function {_public_name(x)}", [(f".{n}", cell_value(x, n)) for n in names]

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
            members = sorted(
                x, key=lambda x: self._leaf(x) or str(attribute(x, "name", "__name__"))
            )
            yield from ((f"[{n}]", item) for n, item in enumerate(members))
        elif issubclass(kind, tuple | list | deque | bytearray):
            yield from ((f"[{n}]", item) for n, item in enumerate(x))
        elif number := next((base for base in (int, float, str) if issubclass(kind, base)), None):
            yield ".value", number(x)
        elif (kind.__name__, _package(kind)) == ("ContextVar", "contextvars"):
            with suppress(LookupError):
                yield ".get()", x.get()
        for base in kind.__mro__:
            yield from _attributes(x, *_STATE.get(base.__name__, ()) * is_trusted(base))
        if self._is_ours(kind):
            yield ".__class__", kind
        if not is_trusted(kind) and not issubclass(kind, enum.Enum):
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


def attribute(x: object, *names: str) -> Any:
    """The first that it has. A property may fail in any way, in a branch that is never taken."""
    for name in names:
        with suppress(Exception):
            return getattr(x, name)
    return UNBOUND


def _attributes(x: object, *names: str) -> _Parts:
    return [(f".{name}", part) for name in names if (part := attribute(x, name)) is not UNBOUND]


def members_of(namespace: Mapping[str, Any]) -> _Parts:
    """A package gains an attribute whenever one of its modules is imported, so none counts."""
    return [
        (f".{name}", x)
        for name, x in sorted(namespace.items())
        if not name.startswith("__") and not isinstance(x, ModuleType)
    ]


def cell_value(function: FunctionType, name: str) -> Any:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return attribute(cells.get(name), "cell_contents")


def _is_slot(name: str, member: object) -> bool:
    return type(member) is MemberDescriptorType and not name.startswith("__")


def _has_hidden_state(kind: type) -> bool:
    """An extension type shows its state only to `pickle`."""
    hooks = (vars(kind).get(name) for name in ("__reduce__", "__reduce_ex__", "__getstate__"))
    return not is_trusted(kind) and any(x and type(x) is not FunctionType for x in hooks)


def is_written(function: FunctionType) -> bool:
    """In its module's file, and not made by `exec`."""
    paths = function.__code__.co_filename, function.__globals__.get("__file__", "")
    return len({os.path.basename(path).removesuffix("c") for path in paths}) == 1


def _package(x: object) -> str:
    """Standard types move between a module and its private half, as `_operator` is."""
    name = x.__name__ if isinstance(x, ModuleType) else attribute(x, "__module__")
    return name.partition(".")[0].lstrip("_") if isinstance(name, str) else "builtins"


def _public_name(x: Any) -> str:
    """By the outermost package that exports it, as private modules move between versions."""
    module, name = attribute(x, "__module__"), x.__name__
    if type(module) is not str or _is_standard(x) or _package(x) == "opkiln":
        return f"{_package(x)}.{name}"
    parts = module.split(".")
    for end in range(1, len(parts)):
        if getattr(sys.modules.get(outer := ".".join(parts[:end])), "__dict__", {}).get(name) is x:
            return f"{outer}.{name}"
    return f"{module.partition('._')[0] if is_trusted(x) else module}.{name}"


def _is_standard(x: object) -> bool:
    return not sys.stdlib_module_names.isdisjoint([_package(x), f"_{_package(x)}"])


def is_trusted(x: object) -> bool:
    """Whether it belongs to Python, NumPy or opkiln, whose insides differ between versions."""
    return _is_standard(x) or _package(x) in ("numpy", "opkiln")
