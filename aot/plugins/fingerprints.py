"""Records what a wheel's ops depend on, for the check at each one's first call."""

from __future__ import annotations

import os
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .. import digests
from ..fingerprint import UNBOUND, Walk, imported, root_of
from ..reads import Read, reads_of


class Recorder(Walk):
    """Tracing may fill caches, so each label has the texts from before it and from after it."""

    def __init__(self, module: ModuleType) -> None:
        super().__init__(os.path.dirname(str(module.__file__)), root_of(module))
        self._module = module
        self._reads: dict[str, list[Read]] = {}
        self._values: dict[str, list[str]] = {}
        self._modules: dict[str, CodeType] = {}

    def record(self) -> None:
        file = self.file_of(vars(self._module))
        for name, op in list(vars(self._module).items()):
            if hasattr(type(op), "__opkiln_definition__"):
                for label, text in self.facts(f"{file}:{name}", op):
                    if text not in (texts := self._values.setdefault(label, [])):
                        texts.append(text)

    def as_json(self) -> dict[str, Any]:
        return {"reads": self._reads, "values": self._values}

    def is_source(self, file: str) -> bool:
        path = Path(os.path.normpath(os.path.join(self.folder, file)))
        return path.is_relative_to(self.roots[0])

    def reads(self, key: str, function: FunctionType) -> list[Read]:
        """Of the imports within a function, only the project's own are followed."""

        def counts(kind: str, name: str, level: int = 0, member: str | None = None) -> bool:
            if kind != "import":
                return True
            top = Path(self.roots[0], name.partition(".")[0])
            is_ours = level or top.is_dir() or top.with_suffix(".py").is_file()
            return bool(is_ours) and imported(function, name, level, member) is not UNBOUND

        self._reads[key] = [read for read in reads_of(function.__code__) if counts(*read[0])]
        return self._reads[key]

    def is_memo(self, label: str, x: dict[Any, Any]) -> bool:
        return bool(x) and self._values.get(label, [""])[0] == digests.of_data({})

    def module_code(self, file: str, function: FunctionType) -> CodeType:
        if file not in self._modules:
            source = Path(self.folder, file).read_bytes()
            self._modules[file] = compile(source, file, "exec", dont_inherit=True)
        return self._modules[file]
