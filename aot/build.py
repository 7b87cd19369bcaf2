"""From verified functions to an artifact, through the cache."""

from __future__ import annotations

import contextlib
import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..ir.errors import BuildError
from ..ir.graph import Func
from ..ir.printer import print_ir
from . import artifact, cache, manifest, settings

if TYPE_CHECKING:
    from .loader import Library


class Job:
    """One artifact to be. Source locations are left out, so moving code does not rebuild it."""

    def __init__(
        self,
        name: str,
        funcs: Sequence[Func],
        levels: Sequence[str] = tuple(settings.LEVELS),
        docs: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self._symbols = manifest.symbols(name, funcs)
        self._manifest = manifest.describe(name, funcs, levels, docs or {})
        self._text = print_ir(funcs, locations=False)
        self.key = cache.key(self._text, json.dumps(self._manifest))

    def build(self) -> bytes:
        """The artifact, from the cache if it is intact there."""
        if path := cache.entry(self.key):
            with contextlib.suppress(OSError):
                artifact.verify(data := path.read_bytes(), str(path))
                return data
        return self._compile()

    def load(self) -> Library:
        """The artifact, loaded. A cache that cannot be written or loaded from is no obstacle."""
        from .loader import Library

        if path := cache.entry(self.key):
            with contextlib.suppress(OSError):
                return Library(str(path))
        if not settings.may_compile():
            raise BuildError(
                f"{self.name} is not prebuilt or cached, and OPKILN_JIT=0 forbids compiling"
            )
        data = self._compile()
        if path:
            with contextlib.suppress(OSError):
                return Library(str(path))
        with tempfile.TemporaryDirectory(prefix="opkiln-") as folder:
            path = Path(folder, self.key + artifact.SUFFIX)
            path.write_bytes(data)
            return Library(str(path))

    def _compile(self) -> bytes:
        from . import compiler

        data = compiler.run(self.name, "artifact", self._text, self._symbols, self._manifest)
        if path := cache.entry(self.key):
            with contextlib.suppress(OSError):
                cache.write_atomically(path, data)
        return data


def load_for_this_cpu(name: str, funcs: Sequence[Func]) -> Library:
    from .runtime import CPU_LEVEL

    return Job(name, funcs, [f"x86-64-v{CPU_LEVEL}"]).load()
