"""From verified functions to an artifact, through the cache."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ...ir.errors import BuildError
from ...ir.graph import Func, with_passes
from ...ir.printer import print_ir
from .. import settings
from ..format import files
from ..format.elf import Data
from . import cache, manifest
from .targets import Targets

if TYPE_CHECKING:
    from ..loader import Library

#: What goes in beside the ops: nothing, an allocator and a pool for C, or a module's runtime.
Runtime = Literal["none", "c", "python"]


class Job:
    """One artifact to be. Source locations are left out, so moving code does not rebuild it."""

    def __init__(
        self,
        name: str,
        funcs: Sequence[Func],
        targets: Targets,
        docs: Mapping[str, str] | None = None,
        *,
        runtime: Runtime = "none",
        sources: Mapping[str, str] | None = None,
        fingerprints: Mapping[str, object] | None = None,
        in_place: bool = False,
        any_layout: bool = True,
    ) -> None:
        """The last two are for the eager library. With `in_place`, each op writes to its first
        argument. Without `any_layout`, one whose last axis is not dense is always copied.
        """
        self.name, self._targets, self._runtime = name, targets, runtime
        self._funcs, self._options = with_passes(funcs), (in_place, any_layout)
        self.manifest = manifest.describe(name, funcs, targets, docs or {}, sources or {})
        self.manifest |= {"fingerprints": fingerprints} if fingerprints else {}
        texts = (print_ir([func], locations=False, names_blobs=True) for func in self._funcs)
        self._texts = dict(zip(manifest.symbols(name, self._funcs), texts, strict=True))
        recipe = json.dumps([self.manifest, runtime, *self._options])
        self.key = cache.key(recipe, *self._texts.values())

    def build(self, parallel: bool = False) -> Data:
        """The artifact, from the cache if it is intact there."""
        found = cache.fetch(self.key)
        return found.data if found else self._compile(parallel)

    def load(self) -> Library:
        """The artifact, loaded. A cache that cannot be written or loaded from is no obstacle."""
        from ..loader import Library

        if not (found := cache.fetch(self.key)):
            if not settings.may_compile():
                raise BuildError(
                    f"{self.name} is not prebuilt or cached, and OPKILN_JIT=0 forbids compiling"
                )
            data = self._compile(parallel=False)
            if not (found := cache.fetch(self.key)):
                return Library.from_bytes(data, self.name)
        if path := cache.trusted_path(self.key):
            with contextlib.suppress(OSError):
                return Library(str(path), found)
        return Library.from_bytes(found.data, self.name)

    def _compile(self, parallel: bool) -> Data:
        """In parallel, each overload is an object file of its own, however many cores there are."""
        from . import compiler, progress

        if self._targets.architectures and find_spec("numba_cuda") is None:
            raise BuildError(
                f"{self.name} is not prebuilt or cached for CUDA, and compiling it needs opkiln's "
                "`cuda` extra (opkiln[cuda]), which brings Numba CUDA"
            )
        with compiler.sharing_blobs(self.name, self._funcs) as folder:

            def compile_part(texts: Mapping[str, str]) -> bytes:
                job = texts, self._targets, *self._options, folder
                return bytes(compiler.run(self.name, "object", *job))

            if parallel:
                parts = [dict([item]) for item in self._texts.items()]
                objects = progress.in_parallel(self.name, compile_part, parts)
            else:
                objects = [compile_part(self._texts)]
            keyed = self.manifest | {"key": self.key}
            data: Data | Path = compiler.run(
                self.name, "artifact", objects, keyed, self._runtime, folder
            )
            if isinstance(data, Path):
                data = files.temporary_content(data)
        cache.store(self.key, data)
        return data
