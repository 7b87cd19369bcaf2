"""From verified functions to an artifact, through the cache."""

from __future__ import annotations

import contextlib
import json
import tempfile
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ..ir.errors import BuildError
from ..ir.graph import Func
from ..ir.printer import print_ir
from . import artifact, cache, manifest, settings
from .targets import DEFAULT_ARCHITECTURES, Targets

if TYPE_CHECKING:
    from .loader import Library

_EVERY_CPU = Targets()
#: The newest GPU that the pinned toolkit knows. A later one runs the PTX.
_NEWEST_CAPABILITY = (12, 1)


class Job:
    """One artifact to be. Source locations are left out, so moving code does not rebuild it."""

    def __init__(
        self,
        name: str,
        funcs: Sequence[Func],
        targets: Targets = _EVERY_CPU,
        docs: Mapping[str, str] | None = None,
        in_place: bool = False,
    ) -> None:
        """`in_place` is for the eager library: each op writes to its first argument."""
        self.name, self._in_place = name, in_place
        self._symbols = manifest.symbols(name, funcs)
        self._manifest = manifest.describe(name, funcs, targets, docs or {})
        self._text = print_ir(funcs, locations=False)
        self.key = cache.key(self._text, json.dumps(self._manifest), str(in_place))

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

        if self._manifest["architectures"] and find_spec("numba_cuda") is None:
            raise BuildError(
                f"{self.name} is not prebuilt or cached for CUDA, and compiling it needs opkiln's "
                "`cuda` extra (opkiln[cuda]), which brings Numba CUDA"
            )
        data = compiler.run(
            self.name, "artifact", self._text, self._symbols, self._manifest, self._in_place
        )
        if path := cache.entry(self.key):
            with contextlib.suppress(OSError):
                cache.write_atomically(path, data)
        return data


def this_cpu() -> Targets:
    from .runtime import CPU_LEVEL

    return Targets((f"x86-64-v{CPU_LEVEL}",))


def these_gpus() -> Targets:
    from .cuda import driver

    capabilities = {driver.describe(n)[1] for n in range(driver.device_count())}
    usable = sorted(c for c in capabilities if driver.OLDEST_CAPABILITY <= c <= _NEWEST_CAPABILITY)
    return Targets(
        (), tuple(f"sm_{major}{minor}" for major, minor in usable) or DEFAULT_ARCHITECTURES
    )
