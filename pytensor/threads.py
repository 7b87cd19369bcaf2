"""How many threads kernels use, as set by hand or through threadpoolctl."""

from __future__ import annotations

import operator
import sys
from typing import TYPE_CHECKING, Any

from ..aot import VERSION

if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_THREADPOOLCTL = "threadpoolctl"


def get_num_threads() -> int:
    """The most threads that one call uses on the CPU, the calling thread included."""
    from ..aot.runtime import native

    return native.set_threads(0)


def set_num_threads(n: int, /) -> None:
    """Let calls on the CPU use up to `n` threads, in the whole process. Results stay the same."""
    from ..aot.runtime import native
    from ..aot.settings import MAX_THREADS

    if not 1 <= (count := operator.index(n)) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, got {count}")
    native.set_threads(count)


def _register(threadpoolctl: ModuleType) -> None:
    try:
        from ..aot import runtime, settings  # noqa: F401 (it sees only loaded libraries)
    except (ImportError, ValueError):
        return  # The first call reports why the runtime cannot start. An import is not the place.
    if not hasattr(threadpoolctl, "register"):  # before 3.2
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[name-defined, misc]
        user_api = internal_api = "opkiln"
        filename_prefixes = ("libopkiln",)

        def get_num_threads(self) -> int:
            return get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            set_num_threads(min(max(num_threads, 1), settings.MAX_THREADS))

        def get_version(self) -> str:
            return VERSION

    threadpoolctl.register(Controller)


class _RegisterOnImport:
    """threadpoolctl has no plugin mechanism, and importing it here would slow every start.

    So this finder waits for the application to import it, and leaves the work to the others.
    """

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != _THREADPOOLCTL:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                spec.loader = _Registering(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Registering:
    """Stands in for threadpoolctl's loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register(module)


if _loaded := sys.modules.get(_THREADPOOLCTL):
    _register(_loaded)
else:
    sys.meta_path.insert(0, _RegisterOnImport())
