"""Records what a wheel's ops depend on, for the check at each one's first call."""

from __future__ import annotations

import os
import sys
from functools import cache
from itertools import dropwhile
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ..provenance import digests
from ..provenance.fingerprint import ANY, CATCHES, CONSTRUCTORS, UNBOUND, Walk, imported, root_of
from ..provenance.reads import Read, catches, names_in, nested, reads_of
from .watch import Watch, identity

#: Code that uses one of these may read any attribute, and no `Watch` sees which.
_REFLECTION = frozenset(
    {"__dict__", "__getattribute__", "__getstate__", "__reduce_ex__", "dir", "eval", "exec", "vars"}
)
_CACHED = type(cache(abs))


class Recorder(Walk):
    """Tracing may fill caches, so each label has the texts from before it and from after it."""

    def __init__(self, module: ModuleType, watch: Watch) -> None:
        super().__init__(os.path.dirname(str(module.__file__)), root_of(module))
        self._module, self._watch = module, watch
        #: The plain classes that the ops reach.
        self.classes: set[type] = set()
        self._names: dict[str, set[str]] = {}
        self._named: set[str] = set()
        self._skipped: dict[str, set[str]] = {}
        self._unnamed: set[str] = set()
        self._reads: dict[str, list[Read]] = {}
        self._values: dict[str, list[str]] = {}
        self._modules: dict[str, CodeType] = {}

    def record(self) -> None:
        file = self.file_of(vars(self._module))
        for name, op in list(vars(self._module).items()):
            if hasattr(type(op), "__opkiln_definition__"):
                for label, text in self._named_facts(f"{file}:{name}", name, op):
                    if text not in (texts := self._values.setdefault(label, [])):
                        texts.append(text)

    def _named_facts(self, label: str, name: str, op: object) -> list[tuple[str, str]]:
        """A name may reach a method, which has more names, so this walks until none is new."""
        is_unwatched = name not in self._names and vars(op).get("_cores")  # It ran at import.
        self._named = self._names.setdefault(name, {ANY} if is_unwatched else set())
        while True:
            self.names, self._unnamed = frozenset(self._named), set()
            facts = list(self.facts(label, op))
            if self._named >= CONSTRUCTORS and self._named & {"getattr", "hasattr", "attrgetter"}:
                self._named.add(ANY)  # It may have a class in hand, and only instances are watched.
            if self.names == self._named:
                break
        if self._skipped.get(name, set()) - self._unnamed:  # The earlier texts left out too much.
            for texts in self._values.values():
                texts[:] = [text for text in texts if not text.endswith(f" for {label}")]
        self._skipped[name] = self._unnamed
        return facts

    def as_json(self) -> dict[str, Any]:
        names = {op: sorted(names) for op, names in self._names.items()}
        return {"reads": self._reads, "values": self._values, "names": names}

    def visit(self, label: str, x: object) -> None:
        if type(x) is classmethod:
            self._named |= CONSTRUCTORS
        elif type(x) is _CACHED and x.cache_info().currsize and label not in self._values:
            self._named.add(ANY)  # Nor did anyone watch what filled it.
        elif isinstance(x, type) and x is not object and self.is_plain(x) and self._is_ours(x):
            self.classes.add(x)
            if not label.rstrip("[0123456789]").endswith((".__class__", ".__bases__")):
                self._named.update(*map(vars, x.__mro__))
        elif isinstance(x, type) and self._is_ours(x):  # Its foreign base may call any of these.
            self._named.update(*(vars(base) for base in x.__mro__ if self._is_ours(base)))

    def is_named(self, kind: type, name: str) -> bool:
        if not (is_named := super().is_named(kind, name)):
            self._unnamed.add(name)
        return is_named

    def is_source(self, file: str) -> bool:
        path = Path(os.path.normpath(os.path.join(self.folder, file)))
        return path.is_relative_to(self.roots[0])

    def reads(self, key: str, function: FunctionType) -> list[Read]:
        """Of the imports within a function, only the project's own are followed."""

        def is_ours(module: object) -> bool:
            top = Path(self.roots[0], str(module).partition(".")[0])
            return top.is_dir() or top.with_suffix(".py").is_file()

        def counts(kind: str, name: str, level: int = 0, member: str | None = None) -> bool:
            if kind != "import":
                return True
            is_own = level > 0 or is_ours(name)
            return is_own and imported(function, name, level, member) is not UNBOUND

        codes = list(nested(function.__code__))
        watched = list(map(identity, codes))
        names = names_in(codes[0]).union(*(self._watch.attributes[x] for x in watched))
        self._named |= names | ({ANY} if names & _REFLECTION else set())
        self._named |= CONSTRUCTORS if names & {"type", "super", "__class__"} else set()
        self._named |= {CATCHES} if any(map(catches, codes)) else set()
        reads = [read for read in reads_of(codes[0]) if counts(*read[0])]
        variables = {name for x in watched for name in self._watch.variables[x]}
        # The build's whole environment has one digest, so that a wheel does not list it.
        listed = [None] if None in variables else sorted(filter(None, variables))
        reads += [[["environ", name]] for name in listed]
        is_sys = function.__globals__.get("modules") is sys.modules or any(
            "sys" in code.co_names for code in codes
        )
        if is_sys and "modules" in names:
            keys = [_module_key(read) for read in reads]
            reads = [r for r, k in zip(reads, keys, strict=True) if k[0] != "item" or is_ours(k[1])]
            kinds = {kind if kind != "keyed" else how for kind, how in keys} - {""}
            if not kinds or kinds - {"item", "module", "probe"}:  # It may find its own module.
                reads.append([["global", "globals"]])
        self._reads[key] = reads
        return self._reads[key]

    def is_memo(self, label: str, x: dict[Any, Any]) -> bool:
        return bool(x) and self._values.get(label, [])[:1] == [digests.of_data({})]

    def module_code(self, file: str, function: FunctionType) -> CodeType:
        if file not in self._modules:
            source = Path(self.folder, file).read_bytes()
            self._modules[file] = compile(source, file, "exec", dont_inherit=True)
        return self._modules[file]


def _module_key(read: Read) -> list[Any]:
    """The step that follows `sys.modules`. Its kind is empty for any other read."""
    rest = list(dropwhile(lambda step: step[1] != "modules", read))
    if not rest or read[0][1] not in ("sys", "modules"):
        return ["", ""]
    # `.get(name)` gives a module, where `name in` does not.
    return rest[-1] if rest[-1] == ["attribute", "get"] else [*rest, ["whole", ""]][1]
