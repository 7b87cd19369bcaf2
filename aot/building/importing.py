"""Imports a project's modules from their text, and as little else of the project as is safe."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from .import_plan import plan_imports, source_file


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Only for a while, or a user's `signal.py` would stand in for Python's in the compiler."""
    before = list(sys.path)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path[:] = before


@contextmanager
def importing_only(root: Path, modules: Collection[str]) -> Iterator[None]:
    """Within it, importing `modules` leaves unrun each `__init__.py` that they can do without."""
    plan = plan_imports(root, modules)
    finder = _Finder(root, modules, plan.unrun)
    sys.meta_path.insert(0, finder)
    try:
        yield
    except ImportError as error:
        for reason in plan.reasons:
            error.add_note(f"opkiln ran the package's __init__.py, as {reason}")
        raise
    finally:
        sys.meta_path.remove(finder)


def is_unrun(module: ModuleType) -> bool:
    loader = vars(module).get("__loader__")
    return isinstance(loader, _Deferred) and not loader.has_run


class _Finder:
    def __init__(self, root: Path, modules: Collection[str], unrun: Collection[str]) -> None:
        self._root, self._modules, self._unrun = root, modules, unrun

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._modules and name not in self._unrun:
            return None
        if not (file := source_file(self._root, name)):
            return None
        loader = (_Deferred if name in self._unrun else _Text)(name, str(file))
        return spec_from_file_location(name, file, loader=loader)


class _Text(SourceFileLoader):
    """Cached bytecode misses an edit made in the second in which it was written."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class _Deferred(_Text):
    """A package whose `__init__.py` runs only if something does ask for one of its names."""

    has_run = False

    def exec_module(self, module: ModuleType) -> None:
        def attribute(name: str) -> object:
            folder = Path(self.path).parent
            is_probe = name.startswith("__") and name != "__version__"
            if is_probe or source_file(folder, name) or (folder / name).is_dir():
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            del vars(module)["__getattr__"]
            self.has_run = True
            exec(self.get_code(self.name), vars(module))
            return getattr(module, name)

        vars(module)["__getattr__"] = attribute
