"""Decides, without running anything, which packages' `__init__.py` a build can leave unrun.

One is left unrun if no module that the build needs takes anything from it, and if nothing that it
would run can change what those modules see. Where the text does not show that, it runs.
"""

from __future__ import annotations

import ast
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

#: Code that names one of these may reach any module.
_REFLECTION = frozenset({"__import__", "import_module", "modules"})
#: A call to or through one of these changes shared state, even where its value is used.
_CHANGES = frozenset(
    {"delattr", "eval", "exec", "putenv", "seed", "setattr", "setdefault", "update", "pop"}
)
#: Packages whose settings no trace depends on.
_HARMLESS = frozenset({"atexit", "logging", "warnings"})


class Plan(NamedTuple):
    unrun: frozenset[str]
    #: Why any `__init__.py` has to run, for when one then fails.
    reasons: list[str]


def plan_imports(root: Path, modules: Collection[str]) -> Plan:
    """`root` is the folder that holds the top-level packages of `modules`."""
    project = _Project(root)
    if not all(map(project.file, modules)):  # Only the package can say where such a one is.
        return Plan(frozenset(), [])
    needed = _closure(modules, lambda name: project.imports(name, ast.walk))
    packages = {parent for name in needed for parent in _parents(name) if project.file(parent)}
    reasons = [
        f"{name} uses the package {package}"
        for name in sorted(needed)
        for package in sorted(packages)
        if package != name and package in project.imports(name, ast.walk)
    ]
    for name in sorted(needed):
        if any(_word(node) in _REFLECTION for node in ast.walk(project.tree(name))):
            return Plan(frozenset(), [f"{name} may look up any module by its name"])
    certain = _closure(modules, lambda name: project.imports(name, ast.iter_child_nodes))
    everything = _closure(
        needed, lambda name: [*_parents(name), *project.imports(name, _run_at_import)]
    )
    for name in sorted(everything - certain):
        if line := project.first_effect(name):
            return Plan(frozenset(), [f"line {line} of {name} may change what the ops read"])
    return Plan(frozenset(packages - needed), reasons)


def source_file(root: Path, module: str) -> Path | None:
    stem = root.joinpath(*module.split("."))
    files = (stem / "__init__.py", stem.with_name(f"{stem.name}.py"))
    return next((file for file in files if file.is_file()), None)


def parsed(file: Path) -> ast.Module:
    """Empty if it is not Python. Importing it will say why."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return ast.Module([], [])


class _Project:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._trees: dict[str, ast.Module] = {}

    def file(self, module: str) -> Path | None:
        return source_file(self._root, module) if module else None

    def tree(self, module: str) -> ast.Module:
        if module not in self._trees:
            file = self.file(module)
            self._trees[module] = parsed(file) if file else ast.Module([], [])
        return self._trees[module]

    def imports(self, module: str, walk: Callable[[ast.AST], Iterable[ast.AST]]) -> set[str]:
        """The project's modules whose contents `module` gets, by the statements in `walk`."""
        found: set[str] = set()
        for node in walk(self.tree(module)):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    found.update([alias.name], () if alias.asname else _parents(alias.name))
            elif isinstance(node, ast.ImportFrom):
                base = self._base(module, node)
                for alias in node.names:
                    member = f"{base}.{alias.name}"
                    found.add(member)
                    if not self.file(member) or self._rebinds(base, alias.name):
                        found.add(base)
        return set(filter(self.file, found))

    def first_effect(self, module: str) -> int | None:
        """The first line that, at import, may change something outside the module."""
        nodes = list(_run_at_import(self.tree(module)))
        #: For each name that may stand for code or shared data, the module that it comes from.
        origins: dict[str, str] = {}
        fresh: set[str] = set()
        for node in nodes:
            match node:
                case ast.Import(names):
                    origins |= {x.asname or x.name.partition(".")[0]: x.name for x in names}
                case ast.ImportFrom(names=names):
                    origins |= {x.asname or x.name: self._base(module, node) for x in names}
                case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                    origins[name] = module
                case ast.Assign([ast.Name(name)], ast.List() | ast.Dict() | ast.Set()):
                    fresh.add(name)

        def is_ours(name: str) -> bool:
            origin = origins.get(name) or origins.get("*", "")
            return bool(origin) and any(map(self._holds, [origin, *_parents(origin)]))

        def mentions_ours(node: ast.AST) -> bool:
            return any(isinstance(x, ast.Name) and is_ours(x.id) for x in ast.walk(node))

        for node in nodes:  # An alias is as good as the original.
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.For) and mentions_ours(node):
                stored = (x for x in ast.walk(node) if isinstance(x, ast.Name))
                origins |= {x.id: module for x in stored if isinstance(x.ctx, ast.Store)}

        def is_local(node: ast.expr) -> bool:
            owner = getattr(node, "value", None)
            return isinstance(owner, ast.Name) and owner.id in fresh and owner.id not in origins

        def is_effect(node: ast.AST) -> bool:
            match node:
                case ast.Attribute(ctx=ast.Store() | ast.Del()):
                    return node.attr not in ("__doc__", "__module__")
                case ast.Subscript(ctx=ast.Store() | ast.Del()):
                    return not is_local(node)
                case ast.Name("__path__", ast.Store()):
                    return True
                case ast.AugAssign(ast.Name(name)):
                    return name in origins
                case ast.Expr(ast.Call(function)):
                    package = origins.get(_root(function), "").partition(".")[0]
                    return not is_local(function) and package not in _HARMLESS
                case ast.Call(function):
                    words = set(map(_word, ast.walk(function)))
                    changes = bool(words & (_CHANGES | _REFLECTION)) and not is_local(function)
                    return changes or mentions_ours(function)
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    return any(map(mentions_ours, node.decorator_list))
                case ast.ClassDef():
                    hooks: list[ast.AST] = [*node.decorator_list, *node.keywords]
                    hooks += node.bases if self._has_class_hooks() else []
                    return any(map(mentions_ours, hooks))
            return False

        return min((getattr(x, "lineno", 1) for x in nodes if is_effect(x)), default=None)

    def _holds(self, module: str) -> bool:
        return bool(module) and (bool(self.file(module)) or (self._root / module).is_dir())

    def _has_class_hooks(self) -> bool:
        """Whether deriving from a class of the modules read so far may run their code."""
        return any(
            (isinstance(x, ast.FunctionDef) and x.name == "__init_subclass__")
            or (isinstance(x, ast.keyword) and x.arg == "metaclass")
            for tree in self._trees.values()
            for x in _run_at_import(tree)
        )

    def _base(self, module: str, node: ast.ImportFrom) -> str:
        file, parts = self.file(module), module.split(".")
        parts += ["__init__"] if file and file.stem == "__init__" else []
        return ".".join(filter(None, [*parts[: -node.level], node.module]))

    def _rebinds(self, package: str, name: str) -> bool:
        """Whether `package.name` may be something other than the submodule."""
        for node in _run_at_import(self.tree(package)):
            match node:
                case ast.ImportFrom(names=names) if self._base(package, node) != package:
                    base = self._base(package, node)
                    if any(name == (x.asname or x.name) for x in names):
                        return True
                    if names[0].name == "*" and name in _defined(self.tree(base)):
                        return True
                case ast.alias(asname=bound) if bound == name != node.name:
                    return True
        return name in _defined(self.tree(package))


def _defined(tree: ast.Module) -> Iterator[str]:
    for node in _run_at_import(tree):
        match node:
            case ast.Name(name, ast.Store()) | ast.FunctionDef(name) | ast.ClassDef(name):
                yield name


def _run_at_import(node: ast.AST) -> Iterator[ast.AST]:
    """All below `node` but the bodies of functions, and the blocks for scripts or type checkers."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        children = [*node.decorator_list, node.args]
    elif isinstance(node, ast.If) and (
        _word(node.test) == "TYPE_CHECKING" or ast.unparse(node.test) == "__name__ == '__main__'"
    ):
        children = list(node.orelse)
    for child in children:
        yield child
        yield from _run_at_import(child)


def _closure(start: Iterable[str], step: Callable[[str], Iterable[str]]) -> set[str]:
    found, waiting = set(), list(start)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += step(name)
    return found


def _parents(module: str) -> list[str]:
    return [module[:n] for n, letter in enumerate(module) if letter == "."]


def _word(node: ast.AST) -> str | None:
    match node:
        case ast.Name(word) | ast.Attribute(attr=word) | ast.alias(word):
            return word
    return None


def _root(node: ast.expr) -> str:
    """The name that a chain of attributes, items and calls starts from."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
